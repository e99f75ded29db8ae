"""How an arm's keys and flags become a launch of the operator's own command."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from posixpath import basename
from string import Template

from fleet.engines import Engine, flags
from fleet.engines.commandline import FlagEdit, Role
from fleet.host.command import Command
from fleet.host.http import is_loopback
from fleet.host.launch import Launch
from fleet.host.service import ServiceFacts
from fleet.inventory.names import is_flag
from fleet.inventory.schema import Service

LOOPBACK = "127.0.0.1"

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
        return not self.service.script and self.engine.commandline.recognises(self._exec_start)

    @property
    def running(self) -> Command | None:
        return self.facts.server(self.engine.commandline.recognises)

    def changes(self, overrides: Mapping[str, str]) -> Changes:
        """Where a unit has literal flags, the usual keys stand for those flags."""
        line, keys = self.engine.commandline, self.service.keys
        roles = {getattr(keys, role): role for role in _SETTINGS}
        variables, binary = {}, None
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
                variables[key] = value
        return Changes(variables, tuple(edits), binary)

    def in_place(self, overrides: Mapping[str, str]) -> Launch:
        """As production would run with these overrides: on its own port, with its own log."""
        return self._launch(self.changes(overrides))

    def aside(self, overrides: Mapping[str, str], port: int, bind: str | None) -> Launch:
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
        return Command(flags.edited(argv, changes.edits), values, self.facts.folder)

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

    def _launch(self, changes: Changes) -> Launch:
        before_values = {word for word, after in pairwise(self._exec_start) if not is_flag(after)}
        anchored = [edit for edit in changes.edits if edit.after in before_values]
        return Launch(
            variables=changes.variables,
            binary=changes.binary,
            drop={flag: edit.values for edit in changes.edits for flag in edit.spellings},
            add=flags.edited((), (edit for edit in changes.edits if edit not in anchored)),
            after={edit.after or "": edit.add[-1] for edit in anchored},
            cover=tuple(dict.fromkeys(self._programs(changes.variables))),
        )

    def _programs(self, variables: Mapping[str, str]) -> Iterable[str]:
        """Whatever the script might start as its server."""
        key, recognises = self.service.keys.binary, self.engine.commandline.recognises
        for name, value in (*variables.items(), *self.facts.values.items()):
            if value and (name == key or recognises([value])):
                yield value
        for command in self.facts.processes.values():
            if recognises(command.argv):
                first, *rest = command.argv
                script = basename(first).startswith("python") and rest and not is_flag(rest[0])
                yield rest[0] if script else first
