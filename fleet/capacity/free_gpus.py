"""The one test of whether a GPU is free. A card that is in doubt is not free."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fleet.capacity.hardware import held_mib, unusable
from fleet.errors import BadInput
from fleet.host.gpus import Gpu, GpuSurvey
from fleet.quantities import format_mib
from fleet.values import updated

_IDLE_MIB = 1024
"""An idle MI300X holds 283 MiB, and a card with a desktop up to 800."""
_IDLE_UNLISTED_MIB = 400
"""The limit if a card's processes cannot be listed. One context took 524 MiB of an H200."""
_WORKLOAD_MIB = 64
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
    """The GPUs and processes of the service that is being replaced."""

    free_before: Mapping[int, float | None] = field(default_factory=dict)
    """By card, the MiB that were free before it started."""
    pids: Collection[int] = ()


def why_busy(gpu: Gpu, own_pids: Collection[int] = ()) -> str | None:
    """Returns how others than `own_pids` are using the card, or None if nobody is."""
    if reason := _other_workload(gpu, own_pids):
        return reason
    if gpu.used_mib is None:
        return "its memory is unknown"
    # A GB10 reports only the whole host's use of memory.
    if gpu.unified and gpu.gtt_used_mib is None:
        return "its processes cannot be listed" if gpu.processes is None else None
    others_mib = gpu.used_mib - held_mib(gpu, own_pids)
    limit_mib = _IDLE_UNLISTED_MIB if gpu.processes is None else _IDLE_MIB
    return f"{format_mib(others_mib)} of it is in use" if others_mib > limit_mib else None


def is_unused(gpu: Gpu) -> bool:
    """Not busy, and known to have no process at all. An arm may fill a card until it fails."""
    return gpu.processes == () and not why_busy(gpu)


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
    # The driver may not attribute a service's memory to its processes, as in a container.
    return (_other_workload if gpu.index in own.free_before else why_busy)(gpu, own.pids)


def _other_workload(gpu: Gpu, own_pids: Collection[int]) -> str | None:
    for process in gpu.processes or ():
        small = process.used_mib is not None and process.used_mib < _WORKLOAD_MIB
        if not small and process.pid not in own_pids:
            return f"in use by {process.name or 'a process'} (pid {process.pid})"
    return None


def _once_stopped(gpu: Gpu, own: HeldGpus) -> Gpu:
    if (free := own.free_before.get(gpu.index)) is None:
        return gpu
    usable = (gpu.used_mib or 0) + (gpu.free_mib or 0)
    return updated(gpu, free_mib=min(free, usable), used_mib=max(usable - free, 0))
