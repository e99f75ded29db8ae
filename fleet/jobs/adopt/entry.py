"""The inventory entry for what a unit or a container runs."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fleet.engines.commandline import CommandLine, Role
from fleet.host.command import PLACEHOLDER, Command, parse_variables
from fleet.inventory.schema import ComposeService, Keys, Service
from fleet.records.shape import Settings
from fleet.service.container import USUAL_PORT
from fleet.service.editing.programs import INERT, command_string, is_shell, program_at
from fleet.service.editing.survey import Start, code_of, starts
from fleet.service.editing.text import UNKNOWN, Argument
from fleet.service.editing.tracing import Call, Trace
from fleet.service.launch import Launch, parse_launch
from fleet.service.state import ServiceState
from fleet.values import updated

_ROLES: tuple[Role, ...] = ("model", "port", "context", "slots", "kv_type")


@dataclass(frozen=True)
class Invocation:
    """How a unit launches its server: itself, through a script, or through `sh -c`."""

    direct: bool = False
    arguments: tuple[str, ...] = ()
    """The script's path, then its own arguments."""
    inline: str | None = None

    @property
    def script(self) -> str | None:
        return self.arguments[0] if self.arguments else None


class Reading:
    """What the trace of a service's scripts shows, if arms set their variables in `env_file`."""

    def __init__(self, state: ServiceState, env_file: str | None = None) -> None:
        definition, start = state.definition, start_of(state)
        environment = {**definition.environment, **state.values}
        self.trace = Trace(replace(definition, environment=environment, env_file=env_file))
        servers = starts(self.trace, [state.engine])
        self.shell = (servers[-1].call if servers else self.trace.calls[-1]).shell
        """As it is when the server starts."""
        variables = self.shell.variables.items()
        self.values = {name: v.value for name, v in variables if UNKNOWN not in v.value}
        text = start.inline or definition.files.get(start.script or "")
        others = _flags_of_other_programs(self.trace, servers)
        code = _blanked(text or "\0".join(definition.words), others)
        self.code = code_of(code) if text else code.replace("\0", " ")
        """Of every branch, and so with flags that the server gets only once a variable is set."""


def _flags_of_other_programs(trace: Trace, servers: Sequence[Start]) -> set[Argument]:
    """Such as the `-c` of `taskset`. Where no server is known, any unknown program may be it."""
    own = {word for server in servers for word in server.arguments}
    words = set()
    for call in trace.calls:
        known = servers or INERT.fullmatch(call.program)
        words |= set(call.arguments if known else call.arguments[: program_at(call.values)])
    return {word for word in words - own if re.fullmatch(r"-[\w-]+", word.value)}


def _blanked(text: str, words: set[Argument]) -> str:
    chars = list(text)
    for word in words:
        if word.holder.value == text and word.written.strip("\"'") == word.value:
            chars[word.start : word.end] = "_" * len(word.written)
    return "".join(chars)


def _path(call: Call, word: Argument) -> str | None:
    path = call.shell.path(word.value)
    return path if word.value and UNKNOWN not in path else None


def start_of(state: ServiceState) -> Invocation:
    definition = state.definition
    words = list(definition.command.argv)
    scripts = definition.files.keys() - set(state.environment_files)
    if not words or (parse_launch(state.engine, definition.command) and not scripts):
        return Invocation(direct=True)
    if (shell := next((n for n, word in enumerate(words) if is_shell(word)), None)) is not None:
        operand, inline = command_string(words, shell)
        if inline:
            return Invocation(inline=words[operand])
        words = words[operand:]
    paths = (posixpath.normpath(posixpath.join(definition.folder, word)) for word in words)
    place = next((n for n, path in enumerate(paths) if path in definition.files), 0)
    script = [posixpath.join(definition.folder, word) for word in words[place : place + 1]]
    return Invocation(arguments=(*map(posixpath.normpath, script), *words[place + 1 :]))


def entry_for(state: ServiceState, command: Command, port: int) -> tuple[Service, list[str]]:
    """The entry of the server that runs `command`, and a sentence for each thing left unknown."""
    line, files, start = state.engine.commandline, state.definition.files, start_of(state)
    script = start.script if start.script in files else None
    env_file, env_file_var = _env_file(line, Reading(state), files)
    reading, settings = Reading(state, env_file), line.read(command)
    log, log_key = _log(settings, reading, state)
    keys: dict[str, str | None] = {role: _key(line, role, reading, command) for role in _ROLES}
    keys |= {"binary": _binary_key(reading, command), "log": log_key}
    read = [path for path in state.environment_files if path in files] or state.environment_files
    found = {
        "port": port,
        "script": script,
        "env_file": env_file or next(reversed(read), None),
        "env_file_var": env_file_var,
        "keys": Keys.model_validate({role: key for role, key in keys.items() if key}),
        "log": None if log_key else log,
        "model": None if PLACEHOLDER.search(settings.model or "") else settings.model,
        "gpus": tuple(gpu.index for gpu in state.gpus_held) or None,
    }
    entry = updated(state.service, **found)
    return entry, list(_unknown(entry, reading, state))


def _env_file(
    line: CommandLine, reading: Reading, files: Mapping[str, str]
) -> tuple[str | None, str | None]:
    """The sourced file that gives the script the most settings, and the variable that names it."""
    used = set(re.findall(r"\$\{?(\w+)", reading.code)) - {"PATH"}

    def settings(call: Call) -> int:
        code = code_of(files.get(_path(call, call.arguments[1]) or "", ""))
        names = set(re.findall(r"(?:^|\s|\$\{)(\w+):?=", code))
        return sum(name in used or name.startswith(line.variable_prefixes) for name in names)

    best = max(reversed(reading.trace.sourcings), key=settings, default=None)
    if best is None or not settings(best):
        return None, None
    return _path(best, best.arguments[1]), best.shell.origin(best.arguments[1].written)


def _key(line: CommandLine, role: Role, reading: Reading, command: Command) -> str | None:
    """The variable after the setting's flag, else the engine's own, else one with its value."""
    for edit in line.set_role(role, "1"):
        for flag in (*edit.spellings, *filter(None, [edit.after])):
            pattern = rf"(?<![\w-]){re.escape(flag)}[\"']?[= ]\"?\$\{{?(\w+)(?![\w/.]|\}}[\w/.])"
            for name in reversed(re.findall(pattern, reading.code)):
                if key := reading.shell.origin(f"${name}"):
                    return key
    bare = replace(command, env={})
    plain = line.read(bare)
    for name in reading.values:
        if name.startswith(line.variable_prefixes):
            changed = line.read(replace(bare, env={name: "4096" if role == "context" else "7"}))
            if _setting(changed, role) != _setting(plain, role) and _is_only(role, changed, plain):
                return reading.shell.origin(f"${name}")
    known = {name: value for name, value in reading.values.items() if value}
    running = _setting(line.read(replace(bare, env=known)), role)
    return _only_key_for(str(running), reading) if role in ("model", "port") and running else None


def _setting(settings: Settings, role: Role) -> object:
    shape = {"context": settings.shape.context_per_slot, "slots": settings.shape.slots}
    return shape[role] if role in shape else getattr(settings, role)


def _is_only(role: Role, changed: Settings, plain: Settings) -> bool:
    """A change of slots moves the context of each too, and is not the context's variable."""
    return role != "context" or changed.shape.slots == plain.shape.slots


def _only_key_for(value: str, reading: Reading) -> str | None:
    keys = {
        reading.shell.origin(f"${name}")
        for name in re.findall(r"\$\{?(\w+)", reading.code)
        if reading.values.get(name) == value
    } - {None}
    return keys.pop() if len(keys) == 1 else None


def _binary_key(reading: Reading, command: Command) -> str | None:
    interpreted = posixpath.basename(command.argv[0]).startswith("python")
    found = (_only_key_for(program, reading) for program in command.argv[: 1 + interpreted])
    return next(filter(None, found), None)


def _log(
    settings: Settings, reading: Reading, state: ServiceState
) -> tuple[str | None, str | None]:
    """The file, and the variable that names it."""
    if state.container:
        return None, None
    outputs = state.processes[state.pid].outputs if state.pid else ()
    files = (path for path in outputs if re.match(r"/(?!dev/|proc/)(?!.*\(deleted\)$)", path))
    written = [
        (_path(call, word), call.shell, word.written)
        for call in reading.trace.calls
        for word in call.written_files
    ]
    if path := settings.log or next(files, None):
        named = (shell.origin(word) for to, shell, word in written if to == path)
        key = next(filter(None, named), None) or _only_key_for(path, reading)
        return state.located(path), key
    for path, shell, word in reversed(written):
        if path and "log" in f"{word} {path}".lower():
            return path, shell.origin(word)
    return None, None


def _unknown_model_and_gpus(entry: Service, state: ServiceState) -> Iterator[str]:
    survey = state.host.gpus
    if not (entry.model or state.many_models):
        yield "model: its command names none."
    if not entry.gpus and (survey.gpus or survey.problem):
        yield "gpus: none of the host's cards lists its processes."


def _unknown(entry: Service, reading: Reading, state: ServiceState) -> Iterator[str]:
    yield from _unknown_model_and_gpus(entry, state)
    start = start_of(state)
    if not (start.direct or entry.script or start.inline is not None):
        yield f"script: the unit runs {start.script}, which is no script that can be read."
    for call in reading.trace.sourcings if not entry.env_file else ():
        if (path := _path(call, call.arguments[1])) not in state.definition.files:
            yield f"env_file: could not read {path or call.arguments[1].written}."


def container_entry(state: ServiceState, server: Launch) -> tuple[Service, list[str]] | str:
    """With a sentence for each thing left unknown; or why it has no entry.

    `server` is the process as the host sees it.
    """
    facts = state.container
    if not facts:
        return "it is in a container that this account's Docker and Podman do not show"
    # An entry point may have set more of them.
    exported = state.running.command.env if state.running else {}
    variables = {**parse_variables(facts.all("env")), **exported}
    settings = server.engine.commandline.read(
        Command(server.command.argv, variables, config=state.config)
    )
    inside = settings.port or USUAL_PORT
    published = (mapping.split(":")[-2:] for mapping in facts.all("publish"))
    ports = [int(port) for port, own in published if own == f"{inside}/tcp" and port.isdigit()]
    port = inside if facts["network"] == "host" else next(iter(ports), None)
    if port is None and not facts.has_own_address(inside):
        return f"its container {facts.name} has no address, and does not publish port {inside}"
    port = port or inside
    found = {"engine": server.engine.name, "port": port, **_identity(state)}
    model = None if PLACEHOLDER.search(settings.model or "") else settings.model
    gpus = tuple(gpu.index for gpu in state.gpus_held) or None
    entry = updated(Service.model_validate(found), model=model, gpus=gpus)
    return entry, list(_unknown_model_and_gpus(entry, state))


def _identity(state: ServiceState) -> dict[str, object]:
    facts = state.container
    # An image that Compose built has the service's label, but not the folder's.
    if (folder := facts["compose.project.working_dir"]) and facts["compose.service"]:
        return {"compose": ComposeService(folder=folder, service=facts["compose.service"])}
    return {"container": facts.name}
