"""`ollama serve`, which takes no flags: every setting is a variable."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from posixpath import basename

from fleet.engines import flags
from fleet.engines.commandline import CommandLine, Role
from fleet.engines.flags import FlagEdit, Gate, Option
from fleet.host.command import Command, Outcome
from fleet.records.shape import Settings, Shape

_HOST = "OLLAMA_HOST"
_CONTEXT = "OLLAMA_CONTEXT_LENGTH"
_SLOTS = "OLLAMA_NUM_PARALLEL"
_KV_TYPE = "OLLAMA_KV_CACHE_TYPE"
_FLASH_ATTENTION = "OLLAMA_FLASH_ATTENTION"
_KV_TYPES = ("f16", "q8_0", "q4_0")
_PORTS = {None: 11434, "http": 80, "https": 443}
_ADDRESS = re.compile(r"(?:(\w+)://)?(\[[^]]*]|[^:/]*|[0-9a-fA-F:]+)(?::(\d{1,5}))?(?:/.*)?")
_NO_SERVER = "127.0.0.1:0"
"""`--version` asks whatever server it finds for its version, and nothing can listen here."""


class OllamaCommandLine(CommandLine):
    roles: Mapping[Role, Option] = {}
    placing_flags = ()
    full_kv_type = "f16"
    # From 0.30 on, it passes its environment to llama-server.
    variable_prefixes = ("OLLAMA_", "GGML_", "LLAMA_ARG_")

    def entrypoint(self, image: str) -> tuple[str, ...]:
        return ("/bin/ollama",) if "ollama" in image else ()

    def image_arguments(self, image: str) -> tuple[str, ...]:
        return ("serve",) if re.fullmatch(r"(.*/)?ollama([:@][^/]*)?", image) else ()

    def recognises(self, argv: Sequence[str]) -> bool:
        return len(argv) > 1 and basename(argv[0]) == "ollama" and argv[1] in ("serve", "start")

    def read(self, command: Command) -> Settings:
        env = _unquoted(command.env)
        bind, port = _address(env.get(_HOST, ""))
        return Settings(
            port=port,
            bind=bind,
            shape=Shape(
                slots=_positive(env.get(_SLOTS)),
                context_per_slot=_positive(env.get(_CONTEXT)),
                shared_pool=False,
                kv_type=env.get(_KV_TYPE, "").lower() or self.full_kv_type,
            ),
            problems=tuple(_ignored(env)),
            many_models=True,
        )

    def set_flag(self, flag: str, value: str) -> FlagEdit:
        return flags.replacement(flag, value, ())

    def role_variables(self, role: Role, value: str) -> Mapping[str, str]:
        if role == "kv_type":
            # Without flash attention, Ollama keeps a full-precision cache.
            flash = {} if value == self.full_kv_type else {_FLASH_ATTENTION: "1"}
            return {_KV_TYPE: value, **flash}
        if role == "port":
            # A second server would delete the blobs of a pull that is under way.
            return {_HOST: f"127.0.0.1:{value}", "OLLAMA_NOPRUNE": "1"}
        name = {"context": _CONTEXT, "slots": _SLOTS}.get(role)
        return {name: value} if name else {}

    def checks(self, command: Command) -> Mapping[str, Command]:
        env = {**command.env, _HOST: _NO_SERVER}
        return {"version": replace(command, argv=(command.argv[0], "--version"), env=env)}

    def gate(self, command: Command, outcomes: Mapping[str, Outcome]) -> Gate:
        if problem := flags.cannot_run(command.argv[0], outcomes.get("version")):
            return Gate("none", (problem,))
        version = re.search(r"version is (\S+)", outcomes["version"].output)
        problems = list(self.read(command).problems)
        if words := command.argv[2:]:
            names = f"{_CONTEXT}, {_SLOTS} or {_KV_TYPE}"
            problems.append(f"`ollama serve` takes no {words[0]}: set a variable, such as {names}")
        return Gate("parsed", tuple(problems), version[1] if version else None)


def _unquoted(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value.strip().strip("\"'") for name, value in env.items()}


def _address(text: str) -> tuple[str, int | None]:
    if not (found := _ADDRESS.fullmatch(text)):
        return text, None
    scheme, host, port = found.groups()
    everywhere = not host and port
    bind = host or ("0.0.0.0" if everywhere else "127.0.0.1")
    return bind, int(port) if port else _PORTS.get(scheme, _PORTS[None])


def _positive(text: str | None) -> int | None:
    return int(text) or None if text and re.fullmatch(r"[0-9]{1,18}", text) else None


def _ignored(env: Mapping[str, str]) -> Iterator[str]:
    """Ollama starts all the same, with its default."""
    for name in (_CONTEXT, _SLOTS):
        if not re.fullmatch(r"[0-9]{0,18}", env.get(name, "")):
            yield f"{name}={env[name]} would be ignored: write a plain whole number"
    if env.get(_KV_TYPE, "").lower() not in ("", *_KV_TYPES):
        yield f"{_KV_TYPE}={env[_KV_TYPE]} would be ignored: use {', '.join(_KV_TYPES)}"


COMMANDLINE = OllamaCommandLine()
