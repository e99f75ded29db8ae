"""Which GPUs the *_VISIBLE_DEVICES variables leave, and whether a check may open them."""

import re
from collections.abc import Mapping, Sequence

from fleet.host.gpus.values import Gpu, GpuSurvey
from fleet.quantities import format_mib
from fleet.values import updated

MASKS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")

SPARE_MIB = 2048
"""A context took 524 MiB of an H200, and a server grew by 496 MiB as its cache filled."""


def apply_masks(gpus: Sequence[Gpu], env: Mapping[str, str]) -> tuple[Gpu, ...]:
    masks = _in_force(gpus, env)
    if not masks:
        return tuple(gpus)
    if not _order_is_known(gpus, masks, env):
        return tuple(updated(gpu, visible=None) for gpu in gpus)
    left = sorted(gpus, key=lambda gpu: gpu.runtime_index or 0)
    for mask in masks:
        left = _filter(left, mask)
    return tuple(updated(gpu, visible=gpu in left) for gpu in gpus)


def _in_force(gpus: Sequence[Gpu], env: Mapping[str, str]) -> list[str]:
    """Each mask indexes what the one before it left."""
    rocr, hip, cuda = (env.get(name) for name in MASKS)
    amd = any(gpu.vendor == "amd" for gpu in gpus)
    return [mask for mask in ([rocr, hip or cuda or None] if amd else [cuda]) if mask is not None]


def _order_is_known(gpus: Sequence[Gpu], masks: list[str], env: Mapping[str, str]) -> bool:
    if {gpu.runtime_index for gpu in gpus} != set(range(len(gpus))):
        return False
    # By default CUDA puts the fastest card first, by a measure that it does not publish.
    mixed = len({gpu.name for gpu in gpus if gpu.vendor == "nvidia"}) > 1
    by_number = any(entry.strip().isdigit() for entry in masks[0].split(","))
    return not (mixed and by_number and env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID")


def _filter(gpus: list[Gpu], mask: str) -> list[Gpu]:
    """An invalid entry drops itself and everything after it."""
    kept: list[Gpu] = []
    for entry in (part.strip() for part in mask.split(",")):
        if re.fullmatch(r"[0-9]{1,6}", entry):
            named = gpus[int(entry) : int(entry) + 1]
        else:
            named = [g for g in gpus if entry and (g.runtime_uuid or "").startswith(entry)]
        if len(named) != 1 or named[0] in kept:
            break
        kept += named
    return kept


def mask_for(gpus: Sequence[Gpu], survey: GpuSurvey) -> dict[str, str]:
    """Variables that show an engine these cards and no other."""
    if not gpus:
        # To HIP an empty mask of its own means every card.
        hidden = {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": ""}
        return hidden if survey.gpus or survey.problem else {}
    ordinals = ",".join(map(str, sorted(gpu.runtime_index or 0 for gpu in gpus)))
    if gpus[0].vendor == "amd":
        return {"HIP_VISIBLE_DEVICES": ordinals}
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ordinals}


def no_room(survey: GpuSurvey, env: Mapping[str, str]) -> str | None:
    """Why a program may not open a context on each card that the masks in `env` leave."""
    if survey.problem:
        return survey.problem
    for gpu in apply_masks(survey.gpus, env):
        if gpu.visible is False:
            continue
        if gpu.fault:
            return f"GPU {gpu.index} reads `{gpu.fault}`"
        if gpu.free_mib is None:
            return f"the free memory of GPU {gpu.index} is unknown"
        if gpu.free_mib < SPARE_MIB:
            return f"GPU {gpu.index} has only {format_mib(gpu.free_mib)} free"
        if (gpu.compute_mode or "").startswith("Exclusive") and gpu.processes != ():
            return f"GPU {gpu.index} takes one process at a time"
    return None
