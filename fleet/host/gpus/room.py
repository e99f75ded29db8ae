"""Whether a check may open a context on a GPU that is at work."""

from collections.abc import Mapping

from fleet.host.gpus.masks import apply_masks
from fleet.host.gpus.values import GpuSurvey
from fleet.quantities import format_mib

SPARE_MIB = 2048
"""A context took 524 MiB of an H200, and a server grew by 496 MiB as its cache filled."""


def no_room(survey: GpuSurvey, env: Mapping[str, str]) -> str | None:
    """Why not, for a program that opens one on each card that the masks in `env` leave."""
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
