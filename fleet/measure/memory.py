"""An arm's memory, from the samples that the host took."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from fleet.host.gpus import read_sample
from fleet.records.census import Arm, DeviceMemory, MemoryUse

_RAM = re.compile(r"^ram (\d+) (\d+)$", re.MULTILINE)
_NOTICEABLE_MIB = 16
_ROSE_MIB = 256
"""A card whose use rose by this much while the arm booted is taken to be the arm's too."""

_Reading = tuple[float | None, float | None]


def read_memory(files: Mapping[str, str], gpus: Collection[int]) -> MemoryUse:
    """`gpus` are those that it is known to use. A card that filled up is counted too."""
    idle, settle, later = (files.get(name, "") for name in ("idle", "settle", "samples"))
    before, first, rest = map(_by_card, (idle, settle, later))
    cards = {
        index: _device(
            f"GPU {index}", before.get(index, []), first.get(index, []), rest.get(index, [])
        )
        for index in sorted({*gpus, *first})
    }
    own = [card for index, card in cards.items() if index in gpus or _rose(card)]
    if own:
        return total_of("gpu", own) if first or rest else MemoryUse()
    settled, sampled = ([(float(u), float(f)) for u, f in _RAM.findall(t)] for t in (settle, later))
    return total_of("ram", [_device("RAM", [], settled, sampled)]) if settled else MemoryUse()


def within_limit(memory: MemoryUse, limit_mib: float | None) -> MemoryUse:
    """Main memory is free for a server only up to its unit's or its container's limit."""
    if memory.kind != "ram" or limit_mib is None:
        return memory
    [ram] = memory.devices
    left = {
        name: max(0, min(free, limit_mib - used))
        for name, used in (("free_mib", ram.used_mib), ("free_at_peak_mib", ram.peak_mib))
        if used is not None and (free := getattr(ram, name)) is not None
    }
    return total_of("ram", [ram.model_copy(update=left)])


def tightest(memory: MemoryUse) -> DeviceMemory | None:
    known = [device for device in memory.devices if device.free_at_peak_mib is not None]
    return min(known, key=lambda device: device.free_at_peak_mib or 0, default=None)


def _by_card(text: str) -> dict[int, list[_Reading]]:
    found: dict[int, list[_Reading]] = {}
    for sample in read_sample(text):
        found.setdefault(sample.index, []).append((sample.used_mib, sample.free_mib))
    return found


def _device(
    name: str, idle: Sequence[_Reading], settle: Sequence[_Reading], later: Sequence[_Reading]
) -> DeviceMemory:
    used, free = settle[0] if settle else (None, None)
    readings = (*settle, *later)
    return DeviceMemory(
        device=name,
        idle_mib=idle[0][0] if idle else None,
        used_mib=used,
        free_mib=free,
        peak_mib=max((used for used, _ in readings if used is not None), default=None),
        free_at_peak_mib=min((free for _, free in readings if free is not None), default=None),
    )


def _rose(card: DeviceMemory) -> bool:
    return (
        card.used_mib is not None
        and card.idle_mib is not None
        and card.used_mib > card.idle_mib + _ROSE_MIB
    )


def total_of(kind: str, devices: Sequence[DeviceMemory]) -> MemoryUse:
    figures = ("used_mib", "free_mib", "peak_mib", "free_at_peak_mib")
    sums = {name: _sum(getattr(device, name) for device in devices) for name in figures}
    return MemoryUse.model_validate({"kind": kind, "devices": devices, **sums})


def _sum(values: Iterable[float | None]) -> float | None:
    listed = list(values)
    return None if None in listed else sum(value or 0 for value in listed)


def unexercised_mib(arm: Arm) -> float:
    """The MiB that each GPU will still lose as the slots fill, beyond what the probes reached."""
    plan, memory = arm.predicted, arm.memory
    if not (plan and plan.growth_mib and memory.kind == "gpu" and memory.devices):
        return 0
    # A build that reserves it at boot shows that in its compute buffer.
    reserved = max((arm.ledger.compute_mib or 0) - (plan.compute_mib or 0), 0)
    seen = max((memory.peak_mib or 0) - (memory.used_mib or 0), 0)
    left = min(plan.growth_mib - reserved - seen, plan.growth_mib * (1 - _filled(arm)))
    return left / len(memory.devices) if left >= _NOTICEABLE_MIB else 0


def _filled(arm: Arm) -> float:
    """The share of the cache that the fill probe reached."""
    fill, shape = arm.probes.get("fill"), arm.served
    if not (fill and fill.depth_tokens and shape.context_per_slot):
        return 0
    slots, together = shape.slots or 1, fill.filled_every_slot
    tokens = shape.context_per_slot * (1 if shape.shared_pool else slots)
    return min(fill.depth_tokens * (slots if together else 1) / tokens, 1)
