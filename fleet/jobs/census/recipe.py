"""How an arm's keys and flags become a launch of the operator's own command."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from posixpath import basename, join
from string import Template

from fleet.engines import Engine, flags
from fleet.engines.commandline import FlagEdit, Role
from fleet.host.command import Command
from fleet.inventory.names import is_flag
from fleet.inventory.schema import Service
from fleet.service.capture import LaunchEdits
from fleet.service.facts import ServiceFacts, variables
from fleet.service.http import is_loopback

LOOPBACK = "127.0.0.1"

_WRAPPERS = ("taskset", "numactl", "nice", "ionice", "chrt", "stdbuf", "env")
_SETTINGS: tuple[Role, ...] = ("model", "context", "slots", "kv_type")


@dataclass(frozen=True)
class Changes:
    """An arm's overrides, sorted by the way in which each takes effect."""

    variables: Mapping[str, str]
    edits: tuple[FlagEdit, ...]
    binary: str | None


@dataclass(frozen=True)
class Recipe:
    engine: Engine
    service: Service
    facts: ServiceFacts

    @property
    def direct(self) -> bool:
        """The unit starts the server itself, with no script between."""
        words = self._exec_start[self.wrapper :]
        return not self.service.script and self.engine.commandline.recognises(words)

    @property
    def wrapper(self) -> int:
        """How many words of the unit's command come before the server, as `taskset -c 0-7`."""
        words, recognises = self._exec_start, self.engine.commandline.recognises
        if self.service.script or not words or basename(words[0]) not in _WRAPPERS:
            return 0
        return next((place for place in range(len(words)) if recognises(words[place:])), 0)

    @property
    def log(self) -> str | None:
        """Production's log file."""
        named = self.running and self.engine.commandline.read(self.running).log
        return self.facts.log or (join(self._folder, named) if named else None)

    def unwrapped(self, command: Command) -> Command:
        before = variables(word for word in command.argv[: self.wrapper] if not is_flag(word))
        return Command(command.argv[self.wrapper :], {**command.env, **before}, command.cwd)

    @property
    def running(self) -> Command | None:
        return self.facts.server(self.engine.commandline.recognises)

    def changes(self, overrides: Mapping[str, str]) -> Changes:
        """Where a unit has literal flags, the usual keys stand for those flags."""
        line, keys = self.engine.commandline, self.service.keys
        roles = {getattr(keys, role): role for role in _SETTINGS}
        plain, binary = {}, None
        edits: list[FlagEdit] = []
        for key, value in overrides.items():
            literal = self.direct and key not in self.facts.names_read
            if is_flag(key):
                edits.append(line.set_flag(key, value))
            elif literal and key == keys.binary:
                binary = value
            elif literal and key in roles and (found := self._set_role(roles[key], value)):
                edits += found
            else:
                plain[key] = value
        return Changes(plain, tuple(edits), binary)

    def in_place(self, overrides: Mapping[str, str]) -> LaunchEdits:
        """As production would run with these overrides: on its own port, with its own log."""
        return self._launch(self.changes(overrides))

    def aside(self, overrides: Mapping[str, str], port: int, bind: str | None) -> LaunchEdits:
        """As an arm runs: on a spare loopback port, with a log of its own."""
        return replace(
            self._launch(self._moved(self.changes(overrides), port, bind)),
            log_key=None if self.direct else self.service.keys.log,
        )

    def without_capture(self, overrides: Mapping[str, str], port: int | None) -> Command | None:
        """The best guess at the command, where the script cannot be run in isolation."""
        keys, running = self.service.keys, self.running
        changes = self.changes(overrides)
        values = {**self.facts.values, **changes.variables}
        if port is not None:
            values[keys.port] = str(port)
        program = values.get(keys.binary) or (running.argv[0] if running else None)
        if self.service.flags is not None and program:
            argv = (program, *(Template(w).safe_substitute(values) for w in self.service.flags))
        elif running and program:
            given = {role: changes.variables.get(getattr(keys, role)) for role in _SETTINGS}
            wanted: dict[Role, str | None] = {**given, "port": str(port) if port else None}
            argv = flags.edited((program, *running.argv[1:]), self._role_edits(wanted))
        else:
            return None
        return Command(flags.edited(argv, changes.edits), values, self._folder)

    @property
    def _folder(self) -> str:
        """Where the server runs. A script may have changed to it."""
        return (self.running and self.running.cwd) or self.facts.folder

    @property
    def _exec_start(self) -> list[str]:
        return [Template(word).safe_substitute(self.facts.values) for word in self.facts.exec_start]

    def _moved(self, changes: Changes, port: int, bind: str | None) -> Changes:
        if self.direct:
            unlogged = self.engine.commandline.set_role("log", "-")
            edits = self._role_edits({"port": str(port), "bind": LOOPBACK})
            edits += [replace(edit, add=()) for edit in unlogged]
            return replace(changes, edits=(*changes.edits, *edits))
        exposed = bind is not None and not is_loopback(bind)
        binds = {name: LOOPBACK for name, v in self.facts.values.items() if exposed and v == bind}
        moved = {**binds, **changes.variables, self.service.keys.port: str(port)}
        return replace(changes, variables=moved)

    def _role_edits(self, wanted: Mapping[Role, str | None]) -> list[FlagEdit]:
        return [e for role, value in wanted.items() if value for e in self._set_role(role, value)]

    def _set_role(self, role: Role, value: str) -> tuple[FlagEdit, ...]:
        return self.engine.commandline.set_role(role, value, self._exec_start)

    def _launch(self, changes: Changes) -> LaunchEdits:
        before_values = {word for word, after in pairwise(self._exec_start) if not is_flag(after)}
        anchored = [edit for edit in changes.edits if edit.after in before_values]
        return LaunchEdits(
            variables=changes.variables,
            binary=changes.binary,
            wrapper=self.wrapper,
            drop={flag: edit.values for edit in changes.edits for flag in edit.spellings},
            add=flags.edited((), (edit for edit in changes.edits if edit not in anchored)),
            after={edit.after or "": edit.add[-1] for edit in anchored},
            cover=tuple(
                dict.fromkeys(
                    join(self._folder, p) if "/" in p else p
                    for p in self._programs(changes.variables)
                )
            ),
        )

    def _programs(self, changed: Mapping[str, str]) -> Iterable[str]:
        """Whatever the script might start as its server."""
        key, recognises = self.service.keys.binary, self.engine.commandline.recognises
        for name, value in (*changed.items(), *self.facts.values.items()):
            if value and (name == key or recognises([value])):
                yield value
        for command in self.facts.processes.values():
            if recognises(command.argv):
                first, *rest = command.argv
                script = basename(first).startswith("python") and rest and not is_flag(rest[0])
                yield rest[0] if script else first
