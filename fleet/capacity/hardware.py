"""The devices that a plan is made for."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.capacity.cards import CARDS, card_named
from fleet.engines.memory import Device, PlannedShape
from fleet.errors import BadInput
from fleet.quantities import MIB, MOST_DEVICES, format_mib, parse_mib

if TYPE_CHECKING:
    from fleet.host.gpus import Gpu

_COUNTED = re.compile(r"(\d{1,6})\s*[x×*]\s*(.+)", re.IGNORECASE | re.ASCII)
_SIZE = re.compile(r"[\d.,_ ]+[kmgt]i?b?", re.IGNORECASE)


def devices_of(gpus: Iterable[Gpu], freeing: Collection[int] = ()) -> tuple[Device, ...]:
    """The usable ones, in order. What the processes in `freeing` hold counts as free."""
    return tuple(_device(gpu, freeing) for gpu in gpus if unusable(gpu) is None)


def unusable(gpu: Gpu) -> str | None:
    if gpu.fault:
        return f"it reads `{gpu.fault}`"
    if gpu.free_mib is None or gpu.used_mib is None:
        return "its memory is unknown"
    if gpu.partitioned:
        return "it is partitioned"
    return None if gpu.visible else "a *_VISIBLE_DEVICES mask may hide it"


def held_mib(gpu: Gpu, pids: Collection[int]) -> float:
    return sum(process.used_mib or 0 for process in gpu.processes or () if process.pid in pids)


def main_memory(total_mib: float, free_mib: float) -> Device:
    return Device("RAM", total_mib, min(free_mib, total_mib), "cpu")


def limited(ram: Device, limit_mib: float, source: str) -> Device:
    if limit_mib >= ram.free_mib:
        return ram
    return replace(ram, total_mib=limit_mib, free_mib=limit_mib, limited_by=source)


def beside(devices: Iterable[Device], ram: Device | None) -> tuple[Device, ...]:
    """These GPUs, on a host with this main memory."""
    return tuple(replace(device, host=ram) for device in devices)


def own_memory() -> Device:
    """This machine's RAM. If the kernel does not report what is available, count all of it."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / MIB
    try:
        found = re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
    except OSError:
        found = None
    ram = main_memory(total, int(found[1]) / 1024 if found else total)
    # Only in a container does the topmost cgroup have a limit.
    with suppress(OSError, ValueError):
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text()) / MIB
        ram = limited(ram, limit, "this container's memory limit")
    return ram


def parse_hardware(text: str) -> tuple[Device, ...]:
    """`8xMI300X`, `2x24GiB`, `H100`, or unlike cards joined by `+`."""
    devices: list[Device] = []
    for part in text.split("+"):
        counted = _COUNTED.fullmatch(part.strip())
        count, name = (int(counted[1]), counted[2]) if counted else (1, part.strip())
        if not 0 < count <= MOST_DEVICES - len(devices):
            raise BadInput(f"--hardware: give from 1 to {MOST_DEVICES} cards.")
        devices += [_named(name)] * count
    return tuple(replace(device, index=index) for index, device in enumerate(devices))


def on_nodes(devices: Iterable[Device], nodes: int) -> tuple[Device, ...]:
    """Each once for every host, so that the first ones are the same cards on all of them."""
    return tuple(device for device in devices for _ in range(nodes))


def over_nodes(shape: PlannedShape, own: Sequence[Device], *, stages: int | None) -> PlannedShape:
    """Tensor parallelism within a host and a stage on each, unless told otherwise.

    `own` are one host's devices.
    """
    nodes, ranks = shape.nodes, shape.tensor_parallel
    if nodes == 1:
        return shape
    if stages is None:
        stages = nodes if (ranks or 1) <= len(own) else max(nodes * len(own) // (ranks or 1), 1)
    elif ranks is None and stages % nodes:
        ranks = max(nodes * len(own) // stages, 1)
    if ranks and ranks * stages % nodes:
        raise BadInput(
            f"{ranks} × {stages} ranks do not divide among {nodes} hosts.",
            "Make --tensor-parallel × --pipeline-parallel a multiple of the hosts.",
        )
    return shape.having(tensor_parallel=ranks, pipeline_parallel=stages)


def _named(name: str) -> Device:
    if card := card_named(name):
        return card.device
    if _SIZE.fullmatch(name) and (size := parse_mib(name, "--hardware")) >= 1:
        return Device(f"{format_mib(size)} GPU", size, size)
    names = {card.name.upper(): card.name for card in CARDS}
    nearest = [f"Did you mean {names[n]}? " for n in get_close_matches(name.upper(), names, n=1)]
    raise BadInput(
        f"--hardware: fleet does not know the card {name[:60]!r}.",
        f"{''.join(nearest)}Give any card by its size, as 2x24GiB, or one of: "
        f"{', '.join(names.values())}.",
    )


def _device(gpu: Gpu, freeing: Collection[int]) -> Device:
    used, free = gpu.used_mib or 0, gpu.free_mib or 0
    free_then = free + min(held_mib(gpu, freeing), used)
    return Device(
        gpu.name, used + free, free_then, gpu.vendor, gpu.architecture, gpu.index, gpu.unified
    )
