"""The kernel's topology of AMD GPUs, whose order is HIP's."""

import re
from collections import Counter, defaultdict

from fleet.host.gpus import fields
from fleet.host.gpus.values import Gpu
from fleet.values import updated

_LINE = re.compile(
    r"^nodes/(\d{1,6})/(?:properties|drm|mem_banks/0/properties):(\w+) (\d{1,20})$", re.MULTILINE
)


def read_kfd(output: str) -> list[Gpu]:
    """From lines of nodes/N/FILE:KEY VALUE."""
    found: defaultdict[int, dict[str, int]] = defaultdict(dict)
    for node, key, value in _LINE.findall(output):
        found[int(node)][key] = int(value)
    nodes = [node for _, node in sorted(found.items()) if node.get("simd_count")]
    cards = Counter(node["unique_id"] for node in nodes if node.get("unique_id"))
    return [
        _gpu(ordinal, node, partitioned=cards[node.get("unique_id", 0)] > 1)
        for ordinal, node in enumerate(nodes)
    ]


def with_topology(gpus: list[Gpu], nodes: list[Gpu]) -> list[Gpu]:
    """Fill in what a tool left out, joining on the PCI address: its index is not HIP's."""
    by_bus = {node.bus: node for node in nodes if node.bus}
    uuids = Counter(gpu.uuid for gpu in gpus if gpu.uuid)
    joined = []
    for gpu in gpus:
        node = by_bus.get(gpu.bus or "")
        known: dict[str, object] = {
            key: getattr(node, key)
            for key in ("architecture", "runtime_index", "runtime_uuid")
            if node and getattr(gpu, key) is None
        }
        if len(gpus) == 1 and len(nodes) <= 1:
            known["runtime_index"] = 0
        siblings = any(g.partitioned and g.bus and g.bus[:-1] == (gpu.bus or "")[:-1] for g in gpus)
        if siblings or uuids[gpu.uuid or ""] > 1 or (node and node.partitioned):
            known["partitioned"] = True
        joined.append(updated(gpu, **known))
    return joined


def _gpu(ordinal: int, node: dict[str, int], *, partitioned: bool) -> Gpu:
    version, place = node.get("gfx_target_version"), node.get("location_id")
    gfx = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None
    # The topology gives an integrated GPU the size of its pool, and not of its carve-out.
    total = fields.mib(node.get("vram_total") or node.get("size_in_bytes"), "B")
    used = fields.mib(node.get("vram_used"), "B")
    uuid = f"GPU-{node['unique_id']:016x}" if node.get("unique_id") else None
    return Gpu(
        index=ordinal,
        vendor="amd",
        name=f"AMD {gfx or 'GPU'}",
        uuid=uuid,
        bus=None if place is None else _bus(node.get("domain", 0), place),
        architecture=gfx,
        total_mib=total,
        used_mib=used,
        free_mib=fields.difference(total, used),
        gtt_total_mib=fields.mib(node.get("gtt_total"), "B"),
        gtt_used_mib=fields.mib(node.get("gtt_used"), "B"),
        partitioned=partitioned,
        runtime_index=ordinal,
        runtime_uuid=uuid,
    )


def _bus(domain: int, place: int) -> str:
    return f"{domain:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"
