"""Findings about a host's GPUs, disks and windows."""

from collections.abc import Collection, Iterator, Mapping

from fleet.host.gpus import Gpu, GpuSurvey
from fleet.inventory.schema import AuditPolicy
from fleet.jobs.audit.catalog import Found
from fleet.jobs.audit.evidence import Evidence
from fleet.quantities import format_duration, format_mib
from fleet.service.container import parse_container
from fleet.window.handle import Windows

_FULL_MIB = 64


def card_findings(survey: GpuSurvey, policy: AuditPolicy, had: int) -> Iterator[Found]:
    if survey.problem:
        mismatch = "version mismatch" in survey.problem
        yield Found(
            "driver-mismatch" if mismatch else "gpu-failed", f"{survey.problem.rstrip('.')}."
        )
    elif len(survey.gpus) < had:
        yield Found("gpu-missing", f"It has {len(survey.gpus)} of the {had} GPUs that it had.")
    for gpu in survey.gpus:
        name = f"GPU {gpu.index}"
        if gpu.temperature_c is not None and gpu.temperature_c >= policy.max_temperature:
            yield Found("gpu-hot", f"{name} is at {gpu.temperature_c:.0f} °C.", name)
        if gpu.errors:
            yield Found("gpu-errors", f"{name} has uncorrected memory errors: {gpu.errors}.", name)


def service_gpu_findings(
    seen: Evidence, survey: GpuSurvey, ours: Collection[int]
) -> Iterator[Found]:
    """`ours`: the processes of every service on the host that the inventory lists."""
    declared, holding = seen.service.gpus, _holding(seen, survey)
    if not survey.problem:
        for index in sorted(set(declared or ()) - {gpu.index for gpu in survey.gpus}):
            yield Found("gpu-missing", f"There is no GPU {index}.", f"GPU {index}")
    used = holding or (survey.gpus if seen.maps_a_gpu or _in_container(seen) else ())
    for gpu in used if declared is None else [g for g in survey.gpus if g.index in declared]:
        name = f"GPU {gpu.index}"
        if gpu.free_mib is not None and gpu.free_mib < seen.service.margin_mib:
            free, margin = format_mib(gpu.free_mib), format_mib(seen.service.margin_mib)
            yield Found("gpu-headroom", f"{name} has {free} free; the margin is {margin}.", name)
        # Where its own processes cannot be told on a card, nobody else's can.
        if holding or seen.facts.state == "inactive":
            yield from _foreign(gpu, ours)


def fallback_finding(seen: Evidence, survey: GpuSurvey, spill: str | None) -> Iterator[Found]:
    """For a server that has its model loaded."""
    if seen.settings.host_offload or seen.service.gpus == ():
        return
    if spill:
        yield Found("cpu-fallback", f"Its log says that {spill}.")
    elif survey.gpus and seen.served.on_cpu:
        yield Found("cpu-fallback", "It says that it runs on the CPU, though the host has a GPU.")
    elif (
        survey.gpus
        and all(gpu.processes is not None for gpu in survey.gpus)
        and seen.sees_all
        and not (_holding(seen, survey) or seen.maps_a_gpu or _in_container(seen))
    ):
        yield Found("cpu-fallback", "It holds no memory on any GPU, so it runs on the CPU.")


def disk_findings(free: Mapping[str, int], policy: AuditPolicy) -> Iterator[Found]:
    for mount, mib in free.items():
        if mib < policy.min_disk_mib:
            message = f"{mount} has {format_mib(mib)} free."
            yield Found("disk-full" if mib < _FULL_MIB else "disk-low", message, mount)


def window_findings(windows: Windows, now: float) -> Iterator[Found]:
    if windows.open:
        holder = windows.opener
        late = now - holder.opened_at.timestamp() - holder.lifetime_s if holder else 0
        held = f"held by {holder or 'another operator'}"
        if late > 0:
            yield Found("window-overdue", f"A window is {format_duration(late)} overdue, {held}.")
        else:
            yield Found("window-open", f"A window is open, {held}. No server was asked anything.")
    for window in windows.unrestored:
        run_id = window.summary.run_id
        message = f"Window {run_id} of {window.summary.service} ended without a verified restore."
        yield Found("window-unrestored", message, run_id)


def _holding(seen: Evidence, survey: GpuSurvey) -> tuple[Gpu, ...]:
    pids = set(seen.facts.pids)
    return tuple(gpu for gpu in survey.gpus if any(p.pid in pids for p in gpu.processes or ()))


def _in_container(seen: Evidence) -> bool:
    return any(parse_container(command.argv, {}) for command in seen.facts.processes.values())


def _foreign(gpu: Gpu, ours: Collection[int]) -> Iterator[Found]:
    # A monitoring daemon is listed with no memory.
    others = [p for p in gpu.processes or () if p.pid not in ours and p.used_mib != 0]
    if others:
        others.sort(key=lambda process: -(process.used_mib or 0))
        names = [f"{p.name or 'a process'} (pid {p.pid}, {format_mib(p.used_mib)})" for p in others]
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        message = f"GPU {gpu.index} also holds {', '.join(names[:3])}{more}."
        yield Found("gpu-foreign", message, f"GPU {gpu.index}")
