"""The host around its services, from templates/service/host.sh."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fleet.host.gpus import GpuSurvey, read_gpus
from fleet.host.scripts import Section, Sections
from fleet.records.identity import Hardware

_SAMPLE_S = 0.5
_ABSENT = Section(1, b"")


@dataclass(frozen=True)
class Busy:
    pid: int
    name: str
    cores: float


@dataclass(frozen=True)
class HostFacts:
    gpus: GpuSurvey = field(default_factory=GpuSurvey)
    gpus_listed: bool = True
    """False where the time ran out first."""
    ports: frozenset[int] = frozenset()
    """Those on which something listens."""
    free_space: Mapping[str, int] = field(default_factory=dict)
    """MiB by mount point. The rest is known only before a window."""
    state_free_mib: int | None = None
    """Where windows are kept."""
    cpus: int | None = None
    cores: int | None = None
    """Physical ones."""
    usable_cpus: int | None = None
    """Those that the account's affinity or cpuset leaves."""
    busy: tuple[Busy, ...] = ()
    pausable: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """For each name under `pause`, its processes: `may`, `denied` or `ours`."""

    def hardware(self, gpus: Collection[int]) -> Hardware:
        survey = self.gpus
        names = tuple(gpu.name for gpu in survey.gpus if gpu.index in gpus)
        return Hardware(
            gpus=names, driver=survey.driver, ram_mib=survey.ram_total_mib, cpus=self.cpus
        )


def read_host(sections: Sections, pause: Sequence[str] = ()) -> HostFacts:
    cpus, busy = _cpu_load(sections.get("cpu", _ABSENT))
    counts = re.fullmatch(r"\s*(\d+)\s+(\d+)\s*", sections.get("cores", _ABSENT).text)
    listed = "gpu-end" in sections
    return HostFacts(
        gpus=read_gpus(sections) if listed else GpuSurvey(),
        gpus_listed=listed,
        ports=listening_ports(sections["listening"]),
        free_space=read_free_space(sections["disk"]),
        state_free_mib=min(read_free_space(sections.get("state-disk")).values(), default=None),
        cpus=cpus,
        cores=(int(counts[1]) or None) if counts else None,
        usable_cpus=int(counts[2]) if counts else None,
        busy=busy,
        pausable={
            name: {int(row[0]): row[1] for row in _rows(sections[f"pause {number}"], 2)}
            for number, name in enumerate(pause)
        },
    )


def read_free_space(section: Section | None) -> dict[str, int]:
    rows = re.findall(r"(?m)^ *(\d+) (/.*)", section.text if section else "")
    return {mount: int(mib) for mib, mount in rows}


def listening_ports(section: Section) -> frozenset[int]:
    return frozenset(int(row[1], 16) for row in _rows(section, 3))


def _rows(section: Section, width: int) -> list[list[str]]:
    rows = (line.split(" ", width - 1) for line in section.text.splitlines())
    return [row for row in rows if len(row) == width and row[0].isalnum()]


def _cpu_load(section: Section) -> tuple[int | None, tuple[Busy, ...]]:
    head = section.text.split()[:2]
    if len(head) < 2 or not all(word.isdigit() for word in head):
        return None, ()
    cpus, ticks_per_s = map(int, head)
    return cpus, tuple(
        Busy(int(pid), name, int(ticks) / ticks_per_s / _SAMPLE_S)
        for pid, ticks, name in _rows(section, 3)
    )
