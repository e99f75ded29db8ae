"""The forecast for a census's arms, and what the host needs to hold them to the clock."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from fleet.checks.gate import CheckedLaunch
from fleet.inventory.schema import Service
from fleet.jobs.census.options import CensusOptions
from fleet.jobs.census.sizing import Sizer
from fleet.measure.forecast import (
    ArmTime,
    Forecast,
    PlannedArm,
    earlier_runs,
    forecast,
    sample_speed,
)
from fleet.measure.last_boot import LastBoot, last_boot
from fleet.measure.probes import PROBES, chosen
from fleet.measure.speed import Speed, Work, doubling_depth, is_quantized
from fleet.quantities import format_duration
from fleet.records.audit import Finding
from fleet.records.census import Arm
from fleet.records.load import LoadPlan
from fleet.rendering import Setting
from fleet.service.findings import caution, refusal
from fleet.service.state import ServiceState
from fleet.service.target import Target

_CPU_DRIFT_DEPTH = 2048
_WORTH_ASKING_S = 2
"""Asking the controller costs about half a second."""
_CANNOT_BOOT = 1.5
"""An arm whose plan is this many times the memory will die as it boots."""
_AMPLE_S = 600
"""With this much, a stop that has never been timed is worth a warning and no more."""

Launched = tuple[Arm, CheckedLaunch]


def drift_depth(sizer: Sizer, arms: Sequence[Arm]) -> int:
    """The smallest slot among production and the arms, so that all read the same text."""
    slots = [arm.requested.context_per_slot for arm in arms]
    known = [size for size in (sizer.state.served.shape.context_per_slot, *slots) if size]
    return min(known if sizer.gpus else [*known, _CPU_DRIFT_DEPTH], default=0)


def forecast_for(
    target: Target,
    sizer: Sizer,
    request: CensusOptions,
    servers: Sequence[Launched],
    load: LoadPlan | None,
    *,
    control: bool,
) -> Forecast:
    """`servers` are production, then the arms. A drained production needs no control arm."""
    state, service = sizer.state, target.service
    depth = drift_depth(sizer, [arm for arm, _ in servers[1:]])
    usual = Work(
        context=state.served.shape.context_per_slot or 0,
        drift_depth=depth,
        prompts=len(service.prompts),
        load=load,
        generates=state.task == "generate",
        on_cpu=not sizer.gpus,
    )
    production, *arms = (_planned(sizer, each, usual, request.fill_slots) for each in servers)
    logged = cache(partial(last_boot, target, state))
    return forecast(
        earlier_runs(target.host.name, target.name),
        production if state.active else None,
        arms,
        tuple(chosen(service.probes, service.prompts, state.task)),
        sample=partial(_speed, target, state, production.arm, logged, request),
        last_boot_s=lambda: logged().boot_s,
        control=control and not service.drain,
        probe_limit_s=service.probe_timeout_s,
    )


def _speed(
    target: Target,
    state: ServiceState,
    production: Arm,
    logged: Callable[[], LastBoot],
    request: CensusOptions,
) -> Speed | None:
    """Production is timed only where that can fail no user, and an outage depends on it."""
    if request.no_outage:
        return None
    # llama.cpp fails every request in flight when a cache that its slots share runs full.
    pooled = state.api.slot_size().is_the_pool and production.requested.shared_pool is not False
    sampled = None if pooled else sample_speed(target, state, production)
    return sampled or logged().speed


def clock_settings(expected: Forecast) -> dict[str, Setting]:
    """For `least_time`, by the arm's number. A guess must not refuse a window."""
    usual_s = sum(expected.baseline.probes_s.values())
    times = (ArmTime(0), *expected.arms, expected.baseline)
    fills = [
        sum(seconds for name, seconds in time.probes_s.items() if not PROBES[name].on_production)
        for time in times
    ]
    shares = [
        (sum(time.probes_s.values()) - fill) / usual_s if usual_s else 0
        for time, fill in zip(times, fills, strict=True)
    ]
    return {
        "USUAL_BASELINE_CS": round(usual_s * 100),
        "BASELINE_CS": round(usual_s * 100 / 2) if expected.knows_speed else 0,
        "BOOT_CS": [round(time.boot_s * 100) if time.timed else 0 for time in times],
        "PERCENT_OF_BASELINE": [round(share * 100) for share in shares],
        "FILL_CS": [round(fill * 100) for fill in fills],
    }


def optional_probes(request: CensusOptions, listed: Service) -> set[str]:
    """The long probes that the operator did not name. `listed` is the inventory's service."""
    named = request.probes or (listed.probes if "probes" in listed.model_fields_set else ())
    asked = {*named, "load"} if request.load else {*named}
    return {name for name, probe in PROBES.items() if probe.long and name not in asked}


def long_probes(optional: set[str], expected: Forecast) -> Iterator[str]:
    """For production, each arm and the control: the long probes that the host asks about first."""
    yield ""
    for time in expected.arms:
        long = [name for name in sorted(optional) if time.probes_s.get(name, 0) >= _WORTH_ASKING_S]
        yield f" {' '.join(long)} "
    yield ""


def worst_downtime_s(state: ServiceState, limit_s: float, expected: Forecast) -> float:
    """fleet never cuts production's own stop short, so a slow one can exceed the limit."""
    longest = state.status.longest_stop_s if state.active else None
    return max(limit_s, (longest or 0) + expected.restart_s)


def stop_findings(state: ServiceState, limit_s: float, expected: Forecast) -> Iterator[Finding]:
    worst = worst_downtime_s(state, limit_s, expected)
    fix = f"Raise --max-downtime to {format_duration(worst)}, or shorten the service's stop."
    if expected.stop_s and state.active and expected.stop_s + expected.restart_s >= limit_s:
        took = format_duration(expected.stop_s)
        yield refusal("downtime", f"Production last took {took} to stop.", "Raise --max-downtime.")
    elif (
        limit_s < min(worst, _AMPLE_S)
        and not expected.stop_s
        and (why := state.status.why_slow_to_stop)
    ):
        yield refusal("downtime", f"Production may take longer to stop than the limit: {why}.", fix)
    elif worst > limit_s:
        yield caution(
            "downtime",
            f"If production is slow to stop, it may be down for {format_duration(worst)}, "
            "whatever --max-downtime says.",
        )


def _planned(sizer: Sizer, server: Launched, usual: Work, fill_slots: bool) -> PlannedArm:
    arm, launch = server
    shape, fit = arm.requested, sizer.fit(launch, sizer.gpus)
    limit = fit.model.context_limit if fit else None
    context, slots = shape.context_per_slot or limit or usual.context, shape.slots or 1
    work = replace(
        usual,
        context=min(context, limit or context),
        slots=slots,
        quantized_cache=is_quantized(arm),
        filled_slots=slots if fill_slots and not shape.shared_pool else 1,
        sees_images=launch.settings.projector is not None,
        doubling=doubling_depth(fit.model) if fit else usual.doubling,
    )
    need, ceiling = arm.predicted and arm.predicted.total_mib, sizer.ceiling_mib
    return PlannedArm(arm, work, will_boot=not (need and ceiling and need > _CANNOT_BOOT * ceiling))
