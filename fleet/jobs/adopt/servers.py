"""Which processes are model servers, and which unit or supervisord stands for each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from posixpath import basename
from typing import Literal

from fleet.engines import ENGINES, Engine
from fleet.host.command import Command
from fleet.host.scripts import Section, Sections
from fleet.service.container import is_client
from fleet.service.editing.programs import only_launches, passes_flags_on
from fleet.service.launch import parse_launch

_CONTAINER = re.compile(r"(?:docker|libpod)[-/](?:payload-)?([0-9a-f]{64})")
_SUPERVISORD = re.compile(r"(\S*python\S* (-\S+ )*)?(supervisor\.)?supervisord( |$)")


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    cgroups: tuple[str, ...]
    argv: tuple[str, ...]


@dataclass(frozen=True)
class Unit:
    name: str
    scope: Literal["system", "user"]
    cgroup: str
    main_pid: int


@dataclass(frozen=True)
class Supervised:
    daemon: Process
    program: Process
    """The daemon's own child: the server, or what launched it."""


@dataclass(frozen=True)
class FoundServer:
    engine: Engine
    process: Process
    unit: Unit | None
    """None where stopping a unit would not mean stopping just this server."""
    why_not: str = ""
    supervised: Supervised | None = None

    @property
    def container(self) -> str | None:
        """The id of the one that it is in."""
        found = _CONTAINER.search(" ".join(self.process.cgroups))
        return found[1] if found else None


def read_units(sections: Sections) -> list[Unit]:
    scopes: tuple[Literal["system", "user"], ...] = ("system", "user")
    blocks = (
        (scope, Section(0, block).fields)
        for scope in scopes
        if scope in sections
        for block in sections[scope].data.split(b"\n\n")
    )
    return [
        Unit(unit["Id"].removesuffix(".service"), scope, unit["ControlGroup"], int(unit["MainPID"]))
        for scope, unit in blocks
        if unit.get("ControlGroup") and unit.get("MainPID", "").isdigit()
    ]


def read_processes(sections: Sections) -> dict[int, Process]:
    found = {}
    for pid, section in sections.items():
        if section.ok and len(words := section.words) > 2 and words[0].isdigit():
            cgroups = re.findall(r"(?m)^\d+:(?:|name=systemd):(.*)$", words[1])
            found[int(pid)] = Process(int(pid), int(words[0]), tuple(cgroups), tuple(words[2:]))
    return found


def find_servers(processes: Mapping[int, Process], units: Sequence[Unit]) -> list[FoundServer]:
    """A server's own workers are not listed. A container's client and its server both are."""
    engines = {
        pid: engine
        for pid, process in sorted(processes.items())
        for engine in ENGINES
        if (launch := parse_launch(engine, Command(process.argv))) and not launch.wrappers
    }
    placed = [
        _place(engine, processes[pid], processes, units)
        for pid, engine in engines.items()
        if not any(parent.pid in engines for parent in _ancestors(processes[pid], processes))
    ]
    # Podman may keep a container in the unit whose client runs it.
    clients = {each.unit for each in placed if is_client(each.process.argv[0])} - {None}
    placed = [each for each in placed if not (each.container and each.unit in clients)]
    return [_unless_shared(server, placed) for server in placed]


def _place(
    engine: Engine, process: Process, processes: Mapping[int, Process], units: Sequence[Unit]
) -> FoundServer:
    if supervised := _under_supervisord(process, processes):
        return FoundServer(engine, process, None, supervised=supervised)
    holding = (
        unit
        for unit in units
        if any(f"{cgroup}/".startswith(f"{unit.cgroup}/") for cgroup in process.cgroups)
    )
    unit = max(holding, key=lambda unit: len(unit.cgroup), default=None)
    if unit is None:
        return FoundServer(engine, process, None, "no systemd service runs it")
    if unit.name.startswith("user@"):
        why = "it runs under a user's manager, as no service that this account can see"
        return FoundServer(engine, process, None, why)
    main = processes.get(unit.main_pid)
    if main and not (
        main is process or only_launches(main.argv) or passes_flags_on(main.argv, process.argv)
    ):
        why = f"its unit {unit.name} is really {basename(main.argv[0])}, which may run other things"
        return FoundServer(engine, process, None, why)
    return FoundServer(engine, process, unit)


def _under_supervisord(process: Process, processes: Mapping[int, Process]) -> Supervised | None:
    """A container is its runtime's, whatever runs inside it."""
    if _CONTAINER.search(" ".join(process.cgroups)) or is_client(process.argv[0]):
        return None
    for parent in _ancestors(process, processes):
        if _SUPERVISORD.match(" ".join(map(basename, parent.argv[:4]))):
            return Supervised(parent, process)
        if not only_launches(parent.argv):
            break
        process = parent
    return None


def _unless_shared(server: FoundServer, everyone: Sequence[FoundServer]) -> FoundServer:
    if server.supervised and sum(other.supervised == server.supervised for other in everyone) > 1:
        why = "its program of supervisord runs several servers"
        return FoundServer(server.engine, server.process, None, why)
    if server.unit and sum(other.unit == server.unit for other in everyone) > 1:
        why = f"its unit {server.unit.name} runs several servers"
        return FoundServer(server.engine, server.process, None, why)
    return server


def _ancestors(process: Process, processes: Mapping[int, Process]) -> Iterator[Process]:
    seen = {process.pid}
    while process.parent in processes and process.parent not in seen:
        process = processes[process.parent]
        seen.add(process.pid)
        yield process
