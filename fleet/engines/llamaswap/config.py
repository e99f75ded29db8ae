"""Reading llama-swap's configuration: each model's command, once its macros are filled in."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from fleet.engines.model_commands import ModelsFile
from fleet.errors import BadInput
from fleet.host.command import parse_variables

MACRO = re.compile(r"\$\{([\w-]+)\}", re.ASCII)
ENV_MACRO = re.compile(r"\$\{env\.([A-Za-z_]\w*)\}", re.ASCII)
MAX_COMMAND = 64 * 1024

_FIRST_PORT = 5800
_USUAL_PROXY = "http://localhost:${PORT}"


@dataclass(frozen=True)
class SwapModel:
    argv: tuple[str, ...]
    env: Mapping[str, str]
    aliases: tuple[str, ...]
    macros: Mapping[str, str]
    """Those in its scope, in the order in which they are declared."""


def read_models(file: ModelsFile) -> dict[str, SwapModel]:
    """Members of a group that is not exclusive come last, since loading the others unloads them."""
    data = _load(file)
    shared = _macros(data, "macros")
    port = expanded(_text(data.get("startPort", _FIRST_PORT)), shared)
    if not re.fullmatch(r"[0-9]{1,5}", port):
        raise BadInput(f"startPort is {port[:40]!r}, which is no port")
    models, next_port = {}, int(port)
    for name, entry in sorted(_mapping(data.get("models"), "models").items()):
        entry = _mapping(entry, f"model {name}")
        macros = {"MODEL_ID": name, **shared, **_macros(entry, f"the macros of {name}")}
        models[name], takes_a_port = _model(name, entry, macros, next_port)
        next_port += takes_a_port
    for alias, count in Counter(a for model in models.values() for a in model.aliases).items():
        if count > 1:
            raise BadInput(f"the alias {alias} is given twice")
    last = _in_shared_groups(data, shared)
    return dict(sorted(models.items(), key=lambda pair: pair[0] in last))


def private_copy(file: ModelsFile, model: str, variables: Mapping[str, str]) -> str:
    """As JSON, which is YAML. It logs each boot, and neither preloads nor unloads by itself."""
    data = {key: value for key, value in _load(file).items() if key not in ("hooks", "store")}
    entries = _mapping(data.get("models"), "models")
    models = {name: {**_mapping(entry, name), "ttl": 0} for name, entry in entries.items()}
    added = (f"{name}={value}" for name, value in variables.items())
    models[model]["env"] = [*_list(models[model].get("env"), "env"), *added]
    data |= {"models": models, "logToStdout": "both", "logLevel": "info"}
    return json.dumps(data, ensure_ascii=False, indent=1, default=str) + "\n"


def split_command(command: str) -> tuple[str, ...]:
    lines = (re.sub(r"\\\s*$", " ", line) for line in without_comments(command).split("\n"))
    lexer = shlex.shlex("\n".join(lines), posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    words: list[str] = []
    try:
        words.extend(lexer)
    except ValueError:
        # llama-swap lets a quote run to the end.
        words.append(lexer.token)
    return tuple(words)


def without_comments(command: str) -> str:
    return "\n".join(line for line in command.split("\n") if not line.strip().startswith("#"))


def expanded(text: str, macros: Mapping[str, str]) -> str:
    """The last macro goes first, so each may use those that are declared before it."""
    for name, value in reversed(list(macros.items())):
        slug = f"${{{name}}}"
        if len(text) + text.count(slug) * len(value) > MAX_COMMAND:
            raise BadInput(f"the macro {name} makes a value longer than {MAX_COMMAND:,} characters")
        text = text.replace(slug, value)
    return text


def _model(
    name: str, entry: Mapping[str, Any], macros: Mapping[str, str], port: int
) -> tuple[SwapModel, bool]:
    """And whether it takes that port."""
    command = expanded(without_comments(_text(entry.get("cmd"))), macros)
    takes_a_port = "${PORT}" in command
    if not takes_a_port and "${PORT}" in expanded(
        _text(entry.get("proxy") or _USUAL_PROXY), macros
    ):
        lack = "a cmd without ${PORT}" if command.strip() else "no cmd"
        raise BadInput(f"{name} has {lack}, and names no `proxy` of its own")

    def filled(text: str) -> str:
        text = text.replace("${PORT}", str(port)) if takes_a_port else text
        if unknown := MACRO.search(text):
            raise BadInput(f"{name} uses {unknown[0]}, which is no macro")
        return text

    def items(key: str) -> list[str]:
        given = _list(entry.get(key), f"the {key} of {name}")
        return [filled(expanded(_text(item), macros)) for item in given]

    argv, env = split_command(filled(command)), parse_variables(items("env"))
    return SwapModel(argv, env, tuple(items("aliases")), macros), takes_a_port


def _in_shared_groups(data: Mapping[str, Any], macros: Mapping[str, str]) -> set[str]:
    settings: Mapping[str, Any] = data
    for key in () if data.get("groups") else ("routing", "router", "settings"):
        settings = _mapping(settings.get(key), key)
    shared = set()
    for name, group in _mapping(settings.get("groups"), "groups").items():
        group = _mapping(group, f"group {name}")
        members = _list(group.get("members"), f"the members of {name}")
        if group.get("exclusive") is False:
            shared |= {expanded(_text(member), macros) for member in members}
    return shared


def _load(file: ModelsFile) -> dict[str, Any]:
    """llama-swap fills variables in before it parses, and asks for none that a comment names."""

    def value(found: re.Match[str]) -> str:
        given = file.env.get(found[1])
        return f"<unset:{found[1]}>" if given is None else re.sub(r'["\\]', r"\\\g<0>", given)

    try:
        data = YAML(typ="safe", pure=True).load(ENV_MACRO.sub(value, file.text))
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        why = str(getattr(error, "problem", None) or error).partition("\n")[0]
        where = f"line {mark.line + 1}: " if mark else ""
        raise BadInput(f"{where}{why.partition(' with value')[0][:200]}") from error
    if unset := _unset_in(data):
        raise BadInput(f"it uses ${{env.{unset}}}, and the service has no such variable")
    return _mapping(data, "the file")


def _unset_in(data: Any) -> str | None:
    pending, seen = [data], set()
    while pending:
        if isinstance(item := pending.pop(), str):
            if found := re.search(r"<unset:(\w+)>", item):
                return found[1]
        elif isinstance(item, (dict, list)) and id(item) not in seen:
            seen.add(id(item))
            pending += item.values() if isinstance(item, dict) else item
    return None


def _macros(holder: Mapping[str, Any], what: str) -> dict[str, str]:
    macros = {name: _text(value) for name, value in _mapping(holder.get("macros"), what).items()}
    for name in macros.keys() & {"PID", "PORT", "MODEL_ID"}:
        raise BadInput(f"no macro may be named {name}")
    return macros


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, (dict, type(None))):
        raise BadInput(f"{what} must be a mapping")
    return {_text(key): item for key, item in (value or {}).items()}


def _list(value: Any, what: str) -> list[Any]:
    if not isinstance(value, (list, type(None))):
        raise BadInput(f"{what} must be a list")
    return value or []


def _text(value: Any) -> str:
    """As Go prints a scalar."""
    if isinstance(value, (dict, list)):
        raise BadInput("a list or a mapping stands where one value must")
    if isinstance(value, (bool, float)):
        return str(value).lower().removesuffix(".0")
    return "" if value is None else str(value)
