"""Production's own stop, which counts as downtime and which fleet never cuts short."""

from collections.abc import Iterator

from fleet.measure.forecast import Forecast
from fleet.quantities import format_duration
from fleet.records.audit import Finding
from fleet.service.findings import caution, refusal
from fleet.service.state import ServiceState

_AMPLE_S = 600
"""With this much, a stop that has never been timed is worth a warning and no more."""


def worst_downtime_s(state: ServiceState, limit_s: float, expected: Forecast) -> float:
    longest = state.runtime.longest_stop_s(state) if state.active else None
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
        and (why := state.runtime.why_slow_to_stop(state))
    ):
        yield refusal("downtime", f"Production may take longer to stop than the limit: {why}.", fix)
    elif worst > limit_s:
        yield caution(
            "downtime",
            f"If production is slow to stop, it may be down for {format_duration(worst)}, "
            "whatever --max-downtime says.",
        )
