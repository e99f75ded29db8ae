"""An arm that was measured beside production, judged as it would be in production's place."""

from collections.abc import Sequence

from fleet.measure.memory import total_of
from fleet.records.census import Arm, DeviceMemory, MemoryUse
from fleet.records.manifest import Sharing


def rate_flags(sharing: Sharing | None, gpus: Sequence[int]) -> tuple[str, ...]:
    where = "a shared card" if gpus else "shared CPUs"
    shared = sharing is not None and sharing.same_device
    return (f"contention with production: it ran on {where}",) if shared else ()


def without_production(memory: MemoryUse, sharing: Sharing) -> MemoryUse:
    devices = [_alone(device, sharing) for device in memory.devices]
    return total_of(memory.kind, devices) if memory.kind else memory


def explained(arm: Arm, sharing: Sharing) -> Arm:
    if not sharing.same_device:
        return arm
    if arm.verdict == "no_fit":
        reason = f"{arm.reason}. That was beside production, and shows nothing of it alone"
        return arm.model_copy(update={"verdict": "skipped", "reason": reason})
    if arm.verdict in ("fits", "tight") and arm.memory.kind:
        return arm.model_copy(update={"reason": f"once production has left, {arm.reason}"})
    return arm


def _alone(device: DeviceMemory, sharing: Sharing) -> DeviceMemory:
    if device.device == "RAM":
        held, used = sharing.production_ram_mib, []
    elif device.device in sharing.others_mib and device.idle_mib is not None:
        held = max(0, device.idle_mib - sharing.others_mib[device.device])
        used = ["idle_mib", "used_mib", "peak_mib"]
    else:
        return device
    moves = dict.fromkeys(used, -held) | dict.fromkeys(("free_mib", "free_at_peak_mib"), held)
    known = {name: value for name in moves if (value := getattr(device, name)) is not None}
    moved = {name: round(value + moves[name], 2) for name, value in known.items()}
    return device.model_copy(update={**moved, "production_mib": round(held, 2)})


def is_contention(cores: float, cpus: int | None) -> bool:
    return cpus is not None and cores > max(0.6, cpus / 4)
