"""What templates/audit sent back about one service, as values."""

import ipaddress
import posixpath
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from fleet.engines import Engine, engine_named
from fleet.engines.api import Served
from fleet.host.command import Command
from fleet.host.exchange import Reply
from fleet.host.scripts import Section, Sections
from fleet.inventory.schema import Service
from fleet.records.shape import Settings
from fleet.service.capture import Captured, read_capture
from fleet.service.facts import ServiceFacts, read_service
from fleet.service.http import read_reply

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_ABSENT = Section(1, b"")
_DELETED = " (deleted)"
_SCRATCH = ("/dev/", "/memfd:", "/SYSV", "/tmp/", "/run/")


@dataclass(frozen=True)
class Times:
    """Seconds since 1970 at which a file's content, and anything about it, last changed."""

    modified: float
    changed: float


@dataclass(frozen=True)
class Evidence:
    service: Service
    facts: ServiceFacts
    sections: Sections
    quick: bool

    @property
    def engine(self) -> Engine:
        return engine_named(self.service.engine)

    @property
    def complete(self) -> bool:
        return "end" in self.sections

    @cached_property
    def standing(self) -> Mapping[str, str]:
        return self._section("standing").fields

    @property
    def sees_all(self) -> bool:
        """The account could read whatever the service starts from."""
        return "sees_all" in self.standing

    @cached_property
    def pid(self) -> int | None:
        """The server's own, where one of the service's processes is recognised as that."""
        recognises = self.engine.commandline.recognises
        return next((pid for pid, c in self.facts.processes.items() if recognises(c.argv)), None)

    @property
    def running(self) -> Command | None:
        return None if self.pid is None else self.facts.processes[self.pid]

    @cached_property
    def settings(self) -> Settings:
        return self.engine.commandline.read(self.running) if self.running else Settings()

    @cached_property
    def captured(self) -> Captured | None:
        return read_capture(self.sections["launch"]) if "launch" in self.sections else None

    @property
    def uptime(self) -> float | None:
        ticks = self._starts.get(self.pid or 0) or min(self._starts.values(), default=None)
        return None if ticks is None else max(0, self._clock[1] - ticks) / 100

    @property
    def started(self) -> float | None:
        return None if self.uptime is None else self._clock[0] - self.uptime

    @property
    def boot(self) -> str | None:
        """Names this run of the service, as `report_files` does."""
        return next((f"{pid}.{ticks}" for pid, ticks in self._starts.items()), None)

    @property
    def log(self) -> str | None:
        """None where the last audit has read this boot's log already."""
        return self.sections["log"].text if "log" in self.sections else None

    @property
    def addresses(self) -> list[Address]:
        """Where the service's port listens, whoever holds it."""
        words = re.findall(r"(?m)^(?:[0-9A-F]{8}|[0-9A-F]{32})$", self._section("listening").text)
        return list(map(_address, words))

    @cached_property
    def replies(self) -> Mapping[str, Reply]:
        """A reply that passed the limit on size has status 0."""
        return {name: read_reply(text) or Reply(0, "") for name, (_, text) in self._asked.items()}

    def patience(self, request: str) -> float:
        """The seconds that a request was given."""
        return float(self._asked[request][0])

    @cached_property
    def served(self) -> Served:
        return self.engine.api.served(self.replies)

    @property
    def same_program(self) -> bool | None:
        """Whether the server's first word still names the file that it runs."""
        said = self._section(f"program {self.pid}")
        return said.text.strip() == "same" if said.ok else None

    @property
    def deleted(self) -> list[str]:
        """Programs, libraries and models that it has mapped, and that are no longer on disk."""
        lines = self._section("maps").text.splitlines()
        gone = (line.removesuffix(_DELETED) for line in lines if line.endswith(_DELETED))
        return [path for path in gone if not path.startswith(_SCRATCH)]

    @property
    def maps_a_gpu(self) -> bool:
        return any(line.startswith("/dev/") for line in self._section("maps").text.splitlines())

    def located(self, path: str) -> str:
        folder = self.running.cwd if self.running else None
        return posixpath.join(folder or self.facts.folder, path)

    def times(self, path: str, kind: str = "file") -> Times | None:
        """None where it is missing, or the script did not take it for a file's name."""
        return self._times.get((kind, path))

    @property
    def free_space(self) -> dict[str, int]:
        return read_free_space(self._section("disk"))

    def _section(self, name: str) -> Section:
        return self.sections.get(name, _ABSENT)

    @cached_property
    def _asked(self) -> dict[str, list[str]]:
        return {
            name.removeprefix("reply "): section.words
            for name, section in self.sections.items()
            if name.startswith("reply ")
        }

    @cached_property
    def _clock(self) -> tuple[float, int]:
        now, ticks = self.sections["ages"].text.split()[:2]
        return float(now), int(ticks)

    @cached_property
    def _starts(self) -> dict[int, int]:
        rows = re.findall(r"(?m)^(\d+) (\d+)$", self._section("ages").text)
        return {int(pid): int(ticks) for pid, ticks in rows}

    @cached_property
    def _times(self) -> dict[tuple[str, str], Times]:
        pattern = re.compile(r"(file|link) (-?[\d.]+) (-?[\d.]+) (.*)", re.DOTALL)
        found = filter(None, map(pattern.fullmatch, self._section("times").words))
        return {(m[1], m[4]): Times(float(m[2]), float(m[3])) for m in found}


def read_evidence(
    number: int, service: Service, sections: Sections, *, quick: bool
) -> Evidence | None:
    """None where the time ran out before even the service's state and processes were known."""
    prefix = f"service {number} "
    own = {n.removeprefix(prefix): s for n, s in sections.items() if n.startswith(prefix)}
    return Evidence(service, read_service(service, own), own, quick) if "ages" in own else None


def read_free_space(section: Section) -> dict[str, int]:
    """MiB by mount point."""
    return {mount: int(mib) for mib, mount in re.findall(r"(?m)^ *(\d+) (/.*)", section.text)}


def _address(word: str) -> Address:
    parts = [int(word[start : start + 8], 16) for start in range(0, len(word), 8)]
    address = ipaddress.ip_address(struct.pack(f"<{len(parts)}I", *parts))
    return getattr(address, "ipv4_mapped", None) or address
