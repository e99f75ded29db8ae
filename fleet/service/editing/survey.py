"""What a definition refers to: files, variables, programs, and the server itself."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from fleet.engines import Engine
from fleet.engines.flags import is_flag
from fleet.host.command import Command
from fleet.service.container import is_client
from fleet.service.definition import Definition
from fleet.service.editing.programs import INERT, is_shell, program_at, shebang
from fleet.service.editing.shell import NAME, statements, tokens
from fleet.service.editing.text import UNKNOWN, Argument
from fleet.service.editing.tracing import Call, Trace
from fleet.service.launch import Launch, parse_launch

_NOT_SERVING = {"--version", "--help", "-h", "--list-devices"}
_CALLED = re.compile(
    r"(?:\S*/)?(?:(pkill|killall|fuser|pgrep|pidof)(?!\S)"
    r"|(docker|podman)(?:-compose|(?: \S+){0,3}? (?:run|start|compose))(?!\S)"
    r"|(tmux)(?: \S+){0,4}? (?:new|send))"
)


class Start(NamedTuple):
    """A statement that starts the server."""

    call: Call
    launch: Launch | None
    """None where only running the script would name its program."""

    @property
    def program(self) -> int:
        """The place of the engine's first word, or of a container's client."""
        return len(self.launch.wrappers) if self.launch else program_at(self.call.values)

    @property
    def image(self) -> int | None:
        container = self.launch and self.launch.container
        return self.program + len(container.words) - 1 if container else None

    @property
    def arguments(self) -> list[Argument]:
        """The server's own, without those of its wrappers or of a container's client."""
        return self.call.arguments[(self.image or self.program) + 1 :]


def wanted_files(definition: Definition) -> list[str]:
    """Those that it may run or source, and that are not yet known."""
    paths = dict.fromkeys((definition.env_file, *Trace(definition).missing))
    # A container's client may be a script too, as Podman's `docker` is, but not the service's.
    return [p for p in paths if p and p not in definition.files and not is_client(p)]


def whole_code(definition: Definition) -> str:
    """Its scripts and its words, without comments."""
    words = (word.replace("$$", "$") for word in definition.words)
    return " ".join((*map(code_of, _scripts(definition)), *words))


def names_read(definition: Definition) -> frozenset[str]:
    return names_in(whole_code(definition))


def names_in(code: str) -> frozenset[str]:
    sums = " ".join(re.findall(r"\(\((.*?)\)\)", code, re.DOTALL))
    return frozenset(re.findall(rf"\$(?:\{{[#!]?)?({NAME})", code) + re.findall(rf"\b{NAME}", sums))


def programs_called(definition: Definition) -> frozenset[str]:
    """Those that find processes by name, or start one outside the script's own tree."""
    lines = (" ".join(words[program_at(words) :]) for words in commands_in(definition))
    found = (_CALLED.match(re.sub(r"^xargs( -\S+)* ", "", line)) for line in lines)
    return frozenset(match[match.lastindex or 0] for match in found if match)


def commands_in(definition: Definition, *, outermost: bool = False) -> list[tuple[str, ...]]:
    """Those in its scripts, traps and substitutions; with `outermost`, its own words too."""
    calls = [call for call in Trace(definition).calls if call.parent or outermost]
    texts = _scripts(definition)
    code = " ".join([*map(code_of, texts), *(a.written for call in calls for a in call.arguments)])
    texts += re.findall(r"(?:\$\(|`)(?=([^`)]{1,200}))", code)
    texts += [word for call in calls if call.program == "trap" for word in call.values[1:2]]
    commands = [call.values for call in calls]
    commands += [tuple(w.text for w in found.words) for text in texts for found in statements(text)]
    return commands


def code_of(text: str) -> str:
    """A script without its comments."""
    return " ".join(word.text for _, word in tokens(text))


def _scripts(definition: Definition) -> list[str]:
    unread = set(definition.runtime_files)
    unread -= Trace(definition).sourced if unread else set()
    unread |= {path for path in definition.files if path.endswith((".yaml", ".yml", ".ini"))}
    return [
        text
        for path, text in definition.files.items()
        if any(map(is_shell, shebang(text, path))) and path not in unread
    ]


def starts(trace: Trace, engines: Iterable[Engine]) -> list[Start]:
    """Failing any that names a server, those that give flags to a program that is not known."""
    calls = [
        call
        for call in trace.calls
        if call.program and not INERT.fullmatch(call.program)
        if not _NOT_SERVING & set(call.values)
    ]
    found = [
        Start(call, launch)
        for engine in engines
        for call in calls
        if (launch := parse_launch(engine, Command(call.values, _environment(call))))
    ]
    # Such as `setcap ... llama-server`, which only names it.
    found = [
        start
        for start in found
        if start.program == program_at(start.call.values)
        or start.call.values[start.program + 1 :][:1] not in ((), ("]]",))
    ] or found
    outer = {call for start in found for call in start.call.lineage[1:]}
    return [start for start in found if start.call not in outer] or [
        Start(call, None)
        for call in calls
        if UNKNOWN in call.program and any(map(is_flag, call.values))
    ]


def _environment(call: Call) -> dict[str, str]:
    shell = call.shell
    return {name: text.value for name, text in shell.variables.items() if name in shell.exported}
