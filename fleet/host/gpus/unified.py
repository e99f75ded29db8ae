"""GPUs whose memory is the host's RAM. The sampler in templates/lib/gpus.sh has the same rules."""

import re

from fleet.host.gpus import fields
from fleet.host.gpus.values import Gpu
from fleet.values import updated

_STRIX_HALO = "gfx1151"
_INTEGRATED = re.compile(r"gfx(115\d|1103|103[3567]|90c)")


def with_pools(gpus: list[Gpu], ram_mib: float | None, available_mib: float | None) -> list[Gpu]:
    return [_pooled(gpu, ram_mib, available_mib, alone=len(gpus) == 1) for gpu in gpus]


def _pooled(gpu: Gpu, ram: float | None, available: float | None, *, alone: bool) -> Gpu:
    if gpu.unified:
        used = fields.difference(ram, available)
        return updated(gpu, total_mib=ram, used_mib=used, free_mib=available)
    # A desktop's small integrated GPU must not outrank the card beside it.
    serves = gpu.architecture == _STRIX_HALO or (
        alone and _INTEGRATED.fullmatch(gpu.architecture or "")
    )
    total, used = gpu.gtt_total_mib, gpu.gtt_used_mib
    # ROCm uses the larger of the two: the firmware's carve-out, or the RAM that it may map.
    if not serves or total is None or total <= (gpu.total_mib or 0):
        return gpu
    free = fields.difference(total, used)
    # Far less RAM than that is a container's view, which does not bound the driver.
    if ram and available is not None and total < 2 * ram:
        total, free = min(total, ram), free and min(free, available)
    pool = {"total_mib": total, "used_mib": used, "free_mib": free}
    return updated(gpu, unified=True, **pool)
