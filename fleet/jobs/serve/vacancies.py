"""Which GPUs and ports a new server may take. A card that is in doubt is not free."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from fleet.capacity.hardware import unusable
from fleet.errors import BadInput, Refused
from fleet.host.gpus import Gpu, GpuSurvey
from fleet.host.gpus.values import IDLE_MIB
from fleet.quantities import format_mib
from fleet.values import updated

FIRST_PORT = 8000
WORKLOAD_MIB = 64
"""A compositor or a monitoring agent holds less, and a compute context more."""


@dataclass(frozen=True)
class FreeGpus:
    free: tuple[Gpu, ...] = ()
    taken: Mapping[int, str] = field(default_factory=dict)
    """Why each other card is not to be used."""

    def describe_taken(self) -> str:
        groups: dict[str, list[str]] = {}
        for index, reason in self.taken.items():
            groups.setdefault(reason, []).append(str(index))
        return "; ".join(f"GPU {', '.join(group)}: {reason}" for reason, group in groups.items())


@dataclass(frozen=True)
class HeldGpus:
    """What the service that is to be replaced has."""

    free_before: Mapping[int, float | None] = field(default_factory=dict)
    """By card, the MiB that were free before it started."""
    pids: Collection[int] = ()


@dataclass(frozen=True)
class Ports:
    own: tuple[int, ...]
    """Those of the service that is to be replaced."""
    listening: Collection[int]
    claimed: Mapping[int, str]

    def choose(self, asked: int | None) -> tuple[int, int]:
        """The server's port, and a spare one for its own use."""
        if asked and asked in self.claimed:
            raise Refused(
                f"Port {asked} belongs to the service {self.claimed[asked]}.",
                "Choose another --port. To replace a model that `fleet serve` started, "
                "give its --name.",
            )
        if asked in self.listening and asked not in self.own:
            raise Refused(f"Something listens on port {asked} already.", "Choose another --port.")
        port = asked or next(self._free(self.own[:1], FIRST_PORT))
        near = port + 1000 if port < 60000 else port - 1000
        return port, next(p for p in self._free(self.own[1:], near) if p != port)

    def _free(self, kept: tuple[int, ...], start: int) -> Iterator[int]:
        yield from kept
        yield from (p for p in count(start) if p not in self.listening and p not in self.claimed)


def sort_cards(
    survey: GpuSurvey, claims: Mapping[int, str], own: HeldGpus, wanted: Sequence[int] = ()
) -> FreeGpus:
    """`claims` names the service that each card is meant for, whether it runs now or not."""
    known = [gpu.index for gpu in survey.gpus]
    if not survey.problem and (missing := [index for index in wanted if index not in known]):
        known_gpus = f"It has {', '.join(map(str, known))}." if known else "It has none."
        raise BadInput(f"--gpus: the host has no GPU {missing[0]}.", known_gpus)
    free, taken = [], {}
    for gpu in survey.gpus:
        reason = survey.problem or _unusable(gpu) or _occupied(gpu, claims, own)
        if wanted and gpu.index not in wanted:
            reason = "not in --gpus"
        if reason:
            taken[gpu.index] = reason
        else:
            free.append(_once_stopped(gpu, own))
    # A replacement stays on its own cards where it can.
    return FreeGpus(tuple(sorted(free, key=lambda gpu: gpu.index not in own.free_before)), taken)


def _unusable(gpu: Gpu) -> str | None:
    if gpu.compute_mode == "Prohibited":
        return "its compute mode is Prohibited"
    if gpu.visible is False:
        return "hidden by a *_VISIBLE_DEVICES mask"
    unplaced = "its place in a mask is unknown" if gpu.runtime_index is None else None
    return unusable(gpu) or unplaced


def _occupied(gpu: Gpu, claims: Mapping[int, str], own: HeldGpus) -> str | None:
    if gpu.index in claims:
        return f"it belongs to the service {claims[gpu.index]}"
    for process in gpu.processes or ():
        small = process.used_mib is not None and process.used_mib < WORKLOAD_MIB
        if not small and process.pid not in own.pids:
            return f"in use by {process.name or 'a process'} (pid {process.pid})"
    # Of a GB10, only the whole host's use is known.
    whole_host = gpu.unified and gpu.gtt_used_mib is None
    if not whole_host and gpu.index not in own.free_before and (gpu.used_mib or 0) > IDLE_MIB:
        return f"{format_mib(gpu.used_mib)} of it is in use"
    return None


def _once_stopped(gpu: Gpu, own: HeldGpus) -> Gpu:
    if (free := own.free_before.get(gpu.index)) is None:
        return gpu
    usable = (gpu.used_mib or 0) + (gpu.free_mib or 0)
    return updated(gpu, free_mib=min(free, usable), used_mib=max(usable - free, 0))
