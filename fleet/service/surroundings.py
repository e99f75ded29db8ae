"""A service together with the host around it, from templates/service/facts.sh."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleet.host.gpus import Gpu, GpuSurvey, read_gpus
from fleet.host.gpus.masks import apply_masks
from fleet.host.scripts import Section
from fleet.service.facts import ServiceFacts, read_service
from fleet.service.target import Target

_SAMPLE_S = 0.5


@dataclass(frozen=True)
class Busy:
    pid: int
    name: str
    cores: float


@dataclass(frozen=True)
class Surroundings:
    service: ServiceFacts
    gpus: GpuSurvey
    ports: frozenset[int]
    """Those on which something listens."""
    disk_free_mib: int | None
    """Where windows are kept."""
    cpus: int | None
    busy: tuple[Busy, ...]
    pausable: Mapping[str, Mapping[int, str]]
    """For each name under `pause`, its processes: `may`, `denied` or `ours`."""

    def production_gpus(
        self, declared: tuple[int, ...] | None, env: Mapping[str, str] | None = None
    ) -> tuple[Gpu, ...]:
        """Those that the inventory names, else those that hold its processes.

        A container hides its processes' numbers. Then it is every card that the masks in `env`
        leave, or none without `env`.
        """
        cards, pids = self.gpus.gpus, set(self.service.pids)
        if declared is not None:
            return tuple(gpu for gpu in cards if gpu.index in declared)
        holding = tuple(g for g in cards if any(p.pid in pids for p in g.processes or ()))
        if holding or env is None:
            return holding
        return tuple(gpu for gpu in apply_masks(cards, env) if gpu.visible is not False)


def look_around(target: Target) -> Surroundings:
    pause = target.service.pause
    sections = target.run("service/facts.sh", {"STATE": target.state, "PAUSE": pause}, timeout=180)
    disk = sections["disk"].text.strip()
    cpus, busy = _cpu_load(sections["cpu"])
    return Surroundings(
        service=read_service(target.service, sections),
        gpus=read_gpus(sections),
        ports=listening_ports(sections["listening"]),
        disk_free_mib=int(disk) if disk.isdigit() else None,
        cpus=cpus,
        busy=busy,
        pausable={
            name: {int(row[0]): row[1] for row in _rows(sections[f"pause {number}"], 2)}
            for number, name in enumerate(pause)
        },
    )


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
