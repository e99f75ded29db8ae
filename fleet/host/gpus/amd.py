"""The JSON of amd-smi, in its 6.0, 6.1 and 7 shapes, and of rocm-smi."""

import re
from typing import Any

from fleet.host.gpus import fields
from fleet.host.gpus.fields import dig
from fleet.host.gpus.values import Gpu, GpuProcess


def read_amd_smi(
    static: str, listing: str = "", memory: str = "", health: str = "", processes: str = ""
) -> tuple[list[Gpu], str | None]:
    """The cards and the driver's version."""
    cards = _by_index(static)
    others = [_by_index(output) for output in (listing, memory, health, processes)]
    gpus = [
        _amd_gpu(index, card, *(other.get(index) for other in others))
        for index, card in cards.items()
    ]
    return gpus, _driver(dig(next(iter(cards.values()), None), "driver"))


def read_rocm_smi(output: str) -> tuple[list[Gpu], str | None]:
    found = fields.document(output)
    gpus = [
        _rocm_gpu(int(name[1]), {key.lower(): value for key, value in card.items()})
        for key, card in (found.items() if isinstance(found, dict) else ())
        if (name := re.fullmatch(r"card(\d{1,4})", key)) and isinstance(card, dict)
    ]
    return gpus, _driver(dig(found, "system"))


def _by_index(output: str) -> dict[int, Any]:
    found = fields.document(output)
    cards = found.get("gpu_data", [found]) if isinstance(found, dict) else found
    return {
        index: card
        for card in (cards if isinstance(cards, list) else ())
        if (index := fields.whole(dig(card, "gpu"))) is not None
    }


def _driver(section: Any) -> str | None:
    pairs = section.items() if isinstance(section, dict) else ()
    return next((fields.text(value) for key, value in pairs if "version" in key.lower()), None)


def _amd_gpu(index: int, card: Any, listed: Any, memory: Any, health: Any, running: Any) -> Gpu:
    total = (
        fields.mib(dig(memory, "mem_usage", "total_vram"))
        or fields.mib(dig(card, "vram", "size"))
        or fields.mib(dig(card, "vram", "vram_size_mb"))
    )
    used = fields.mib(dig(memory, "mem_usage", "used_vram"))
    return Gpu(
        index=index,
        vendor="amd",
        name=fields.text(dig(card, "asic", "market_name")) or "AMD GPU",
        uuid=fields.text(dig(listed, "uuid")),
        bus=fields.bus(dig(card, "bus", "bdf")) or fields.bus(dig(listed, "bdf")),
        architecture=_gfx(dig(card, "asic", "target_graphics_version")),
        total_mib=total,
        used_mib=used,
        free_mib=fields.difference(total, used),
        gtt_total_mib=fields.mib(dig(memory, "mem_usage", "total_gtt")),
        gtt_used_mib=fields.mib(dig(memory, "mem_usage", "used_gtt")),
        partitioned=bool(fields.whole(dig(listed, "partition_id"))),
        runtime_index=fields.whole(dig(listed, "hip_id")),
        runtime_uuid=fields.text(dig(listed, "hip_uuid")),
        processes=_processes(dig(running, "process_list")),
        temperature_c=fields.number(dig(health, "temperature", "edge"))
        or fields.number(dig(health, "temperature", "hotspot")),
        errors=fields.whole(dig(health, "ecc", "total_uncorrectable_count")),
    )


def _processes(listed: Any) -> tuple[GpuProcess, ...] | None:
    if not isinstance(listed, list):
        return None
    return tuple(
        GpuProcess(
            pid=pid,
            name=fields.text(dig(info, "name")),
            used_mib=fields.mib(dig(info, "memory_usage", "vram_mem"), "B"),
        )
        for info in (dig(item, "process_info") for item in listed)
        if (pid := fields.whole(dig(info, "pid"))) is not None
    )


def _rocm_gpu(index: int, card: dict[str, Any]) -> Gpu:
    total = fields.mib(card.get("vram total memory (b)"), "B")
    used = fields.mib(card.get("vram total used memory (b)"), "B")
    return Gpu(
        index=index,
        vendor="amd",
        name=fields.text(card.get("card series")) or "AMD GPU",
        uuid=fields.text(card.get("unique id")),
        bus=fields.bus(card.get("pci bus")),
        architecture=_gfx(card.get("gfx version")),
        total_mib=total,
        used_mib=used,
        free_mib=fields.difference(total, used),
        gtt_total_mib=fields.mib(card.get("gtt total memory (b)"), "B"),
        gtt_used_mib=fields.mib(card.get("gtt total used memory (b)"), "B"),
        temperature_c=fields.number(card.get("temperature (sensor edge) (c)"))
        or fields.number(card.get("temperature (sensor junction) (c)")),
    )


def _gfx(value: object) -> str | None:
    return str(value) if re.fullmatch(r"gfx[0-9a-f]+", str(value)) else None
