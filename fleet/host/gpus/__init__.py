"""A host's GPUs, from what templates/lib/gpus.sh reports."""

import re

from fleet.host.base import Host
from fleet.host.gpus import fields
from fleet.host.gpus.amd import read_amd_smi, read_rocm_smi
from fleet.host.gpus.kfd import read_kfd, with_topology
from fleet.host.gpus.masks import MASKS, apply_masks
from fleet.host.gpus.nvidia import read_nvidia
from fleet.host.gpus.unified import with_pools
from fleet.host.gpus.values import Gpu, GpuMemory, GpuProcess, GpuSurvey
from fleet.host.scripts import Sections, script

__all__ = ["Gpu", "GpuMemory", "GpuProcess", "GpuSurvey", "read_gpus", "read_sample", "survey"]

_TIMED_OUT = 124
_AMD_SECTIONS = ("cards", "list", "memory", "health", "processes")


def survey(host: Host) -> GpuSurvey:
    return read_gpus(host.run(script("gpus.sh"), timeout=120))


def read_gpus(sections: Sections) -> GpuSurvey:
    """From the sections of `report_gpus`."""
    if "gpu-host" not in sections:
        return GpuSurvey(problem="the host did not report its GPUs")
    facts = sections["gpu-host"].fields
    source = facts.get("source") or None
    total, available = (fields.mib(facts.get(key), "KB") for key in ("MemTotal", "MemAvailable"))
    gpus, driver = _cards(source, sections)
    return GpuSurvey(
        gpus=apply_masks(with_pools(gpus, total, available), facts),
        source=source,
        problem=_problem(source, sections, found=bool(gpus)),
        driver=driver,
        masks={name: facts[name] for name in MASKS if name in facts},
        ram_total_mib=total,
        ram_available_mib=available,
    )


def read_sample(text: str) -> tuple[GpuMemory, ...]:
    """From the lines of `sample_gpus`. Any other line is passed over."""
    return tuple(
        GpuMemory(index=int(index), used_mib=fields.number(used), free_mib=fields.number(free))
        for index, used, free in re.findall(r"^(\d{1,6}) (\d+|-) (\d+|-)$", text, re.MULTILINE)
    )


def _cards(source: str | None, sections: Sections) -> tuple[list[Gpu], str | None]:
    def output(name: str) -> str:
        return sections[f"gpu-{name}"].text if f"gpu-{name}" in sections else ""

    if source == "nvidia-smi":
        listed = "gpu-processes" in sections and sections["gpu-processes"].ok
        return read_nvidia(output("cards"), output("processes") if listed else None)
    nodes = read_kfd(output("kfd"))
    if source == "amd-smi":
        gpus, driver = read_amd_smi(*map(output, _AMD_SECTIONS))
    elif source == "rocm-smi":
        gpus, driver = read_rocm_smi(output("cards"))
    else:
        return nodes, None
    return with_topology(gpus, nodes), driver


def _problem(source: str | None, sections: Sections, *, found: bool) -> str | None:
    answers = {name: sections[f"gpu-{name}"] for name in _AMD_SECTIONS if f"gpu-{name}" in sections}
    if any(answer.status == _TIMED_OUT for answer in answers.values()):
        return f"{source} did not answer in time"
    for name in ("cards", "memory"):
        if (answer := answers.get(name)) and not (answer.ok and found):
            lines = [line.strip() for line in answer.text.splitlines() if line.strip()]
            prose = [line for line in lines if line.count(", ") < 3] or ["no output"]
            return f"{source} failed: {prose[0][:300]}"
    return None
