"""The launch that a definition comes to: read from its words, or seen in the host's sandbox."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from string import Template

from fleet.engines import flags
from fleet.engines.commandline import Role
from fleet.engines.logtext import lines_of
from fleet.host.command import Command
from fleet.host.scripts import ScriptRunner, Section
from fleet.rendering import Setting
from fleet.service.config_file import config_path, configured
from fleet.service.container import is_client
from fleet.service.definition import Definition
from fleet.service.editing.programs import is_wrapper
from fleet.service.editing.survey import wanted_files
from fleet.service.launch import Changes, Launch, parse_launch
from fleet.service.report import read_command
from fleet.service.runtimes import arm_runner, runtime_of
from fleet.service.state import NextLaunch, ServiceState

SANDBOX_FOLDER = "/sys/fs/cgroup/own"
"""Where a private copy's files are while it is captured."""

_ROLES: tuple[Role, ...] = ("model", "context", "slots", "kv_type", "port")
_NO_ISOLATION = 3
_CAPTURE_S = 45
MAX_FILES = 32


def with_files(runner: ScriptRunner, state: ServiceState, *more: str) -> ServiceState:
    """With the text of its scripts and env files, each of which may name more."""
    asked: list[str] = []
    while True:
        wanted = dict.fromkeys((*state.environment_files, *wanted_files(state.definition), *more))
        paths = [path for path in wanted if path not in asked][: MAX_FILES - len(asked)]
        if not paths:
            return state
        asked += paths
        files = state.definition.files
        texts, state = _read(runner, state, paths, [*files, *paths])
        state = replace(state, definition=replace(state.definition, files={**files, **texts}))


def with_sources(runner: ScriptRunner, state: ServiceState) -> ServiceState:
    """With the text of the files that only its runtime understands, such as Compose's."""
    asked: list[str] = []
    while True:
        wanted = dict.fromkeys(runtime_of(state.service).source_paths(state))
        paths = [path for path in wanted if path not in asked][: MAX_FILES - len(asked)]
        if not paths:
            return state
        asked += paths
        texts, state = _read(runner, state, paths, asked)
        state = replace(state, sources={**state.sources, **texts})


def _read(
    runner: ScriptRunner, state: ServiceState, paths: Sequence[str], secrets_from: Sequence[str]
) -> tuple[dict[str, str], ServiceState]:
    """The text of each file that can be read, and the state with their digests."""
    sections = runner.run("service/read.sh", {"FILES": paths, "SOURCES": secrets_from}, timeout=120)
    texts, digests = {}, dict(state.digests)
    for number, path in enumerate(paths):
        if (said := sections[f"file {number}"]).ok:
            text = said.data.decode(errors="surrogateescape")
            digests[path], _, texts[path] = text.partition("\n")
    return texts, replace(state, digests=digests)


def with_next_launch(runner: ScriptRunner, state: ServiceState) -> ServiceState:
    if _literal(state, state.definition) is None and not any(_programs(state, Changes())):
        state = with_files(runner, state)
    [found] = _launches(runner, state, [(replace(state.definition, files={}), Changes())])
    state = _with_configs(runner, state, [found])
    return replace(state, next=configured(state, found))


def follow(
    runner: ScriptRunner, state: ServiceState, copies: Sequence[tuple[Definition, Changes]]
) -> list[NextLaunch]:
    """Each is a private copy in SANDBOX_FOLDER, with the changes that were made to it."""
    found = _launches(runner, state, copies)
    state = _with_configs(runner, state, found)
    return [configured(state, one) for one in found]


def _with_configs(
    runner: ScriptRunner, state: ServiceState, launches: Sequence[NextLaunch]
) -> ServiceState:
    files, named = state.definition.files, (config_path(state, one.launch) for one in launches)
    if not (paths := [path for path in dict.fromkeys(named) if path and path not in files]):
        return state
    texts, state = _read(runner, state, paths, [*files, *paths])
    return replace(state, definition=replace(state.definition, files={**files, **texts}))


def _launches(
    runner: ScriptRunner, state: ServiceState, copies: Sequence[tuple[Definition, Changes]]
) -> list[NextLaunch]:
    found = [NextLaunch(_literal(state, copy), exact=True) for copy, _ in copies]
    unknown = [number for number, one in enumerate(found) if one.launch is None]
    settings: dict[str, Setting] = {"LAUNCHES": len(unknown)}
    for place, number in enumerate(unknown):
        copy, changes = copies[number]
        cover = list(dict.fromkeys(_programs(state, changes)))
        settings |= launch_settings(place, copy, {"COVER": cover})
    sections = {}
    if unknown and state.definition.words:
        timeout = 60 + _CAPTURE_S * len(unknown)
        sections = dict(runner.run("service/capture.sh", settings, timeout=timeout))
    for place, number in enumerate(unknown):
        said = sections.get(f"launch {place}", Section(_NO_ISOLATION, b""))
        found[number] = _captured(state, said, *copies[number])
    return arm_runner(state).followed(runner, found)


def launch_settings(
    number: int, copy: Definition, more: Mapping[str, Setting]
) -> dict[str, Setting]:
    parts: dict[str, Setting] = {
        "ARGV": copy.command.argv,
        "ENVIRONMENT": [f"{name}={value}" for name, value in copy.environment.items()],
        "FILES": [word for file in copy.files.items() for word in file],
        **more,
    }
    return {f"LAUNCH_{number}_{name}": value for name, value in parts.items()}


def _literal(state: ServiceState, definition: Definition) -> Launch | None:
    """Where nothing but a well-known wrapper stands before the server."""
    launch = None if state.service.script else parse_launch(state.engine, definition.command)
    if launch and state.starts_a_script and not launch.container:
        return None
    if launch and launch.wrappers:
        return launch if is_wrapper(launch.wrappers[0]) else None
    return launch


def _captured(state: ServiceState, said: Section, copy: Definition, changes: Changes) -> NextLaunch:
    if command := read_command(said):
        launch = parse_launch(state.engine, command) or Launch(state.engine, command)
        return NextLaunch(launch, exact=True, isolated=True)
    written = None if state.service.script else parse_launch(state.engine, copy.command)
    why_not = " ".join(lines_of(said.text))
    return NextLaunch(
        written or _guess(state, changes), False, why_not, said.status != _NO_ISOLATION
    )


def _guess(state: ServiceState, changes: Changes) -> Launch | None:
    """From the inventory's `flags`, or from the running server and the usual keys."""
    service, running, line = state.service, state.running, state.engine.commandline
    stale = running is None or state.configuration_touched
    if running and not stale and changes == Changes() and service.flags is None:
        return running
    values = {**state.values, **changes.variables}
    program = values.get(service.keys.binary) or (running.program if running else None)
    if not program:
        return None
    if running is None or service.flags is not None:
        words = (Template(word).safe_substitute(values) for word in service.flags or ())
        running = Launch(state.engine, Command((program, *words), values, state.located("")))
    elif program != running.program:
        running = running.with_changes(Changes(binary=program))
    for role in _ROLES if service.flags is None else ():
        if value := (values if stale else changes.variables).get(getattr(service.keys, role)):
            edited = running.with_changes(Changes(edits=line.set_role(role, value, running.argv)))
            # Only where it matters: the same setting under another spelling is no difference.
            running = running if edited.settings == running.settings else edited
    return running.with_changes(changes)


def _programs(state: ServiceState, changes: Changes) -> Iterator[str]:
    """Whatever a script might start as its server."""
    key, line = state.service.keys.binary, state.engine.commandline
    named = (*changes.variables.items(), *state.values.items())
    found = [value for name, value in named if value and (name == key or line.recognises([value]))]
    found += filter(None, [changes.binary, state.running.program if state.running else None])
    if state.running and not state.running.container:
        # A script may extend PATH, as a virtual environment's `activate` does.
        folders = state.running.command.env.get("PATH", "").split(":")
        found += [f"{at}/{name}" for name in found if "/" not in name for at in folders if at]
    if state.running is None:
        code = " ".join((*state.definition.words, *state.definition.files.values()))
        words = re.findall(r"[\w./+-]+", code)
        found += [word for word in words if line.recognises([word, "serve"]) or is_client(word)]
        told = re.compile(rf"[ =]{state.service.port}\b")
        argvs = (process.command.argv for process in state.processes.values())
        found += [a[0] for a in argvs if told.search(" ".join(a)) and not a[0].endswith("sh")]
    return (state.located(p) if "/" in p else p for p in found if not flags.is_flag(p))
