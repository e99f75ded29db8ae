"""Whether a measured arm is good enough to recommend, whatever the other arms are worth."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from fleet.inventory.workload import Objective
from fleet.quantities import format_tokens
from fleet.records.census import Arm, Goal
from fleet.records.load import LoadLevel
from fleet.records.probes import ProbeResult
from fleet.records.shape import Shape

MISSES_SLO = "misses the SLO"
DISTURBED = "was disturbed under load, so its figures decide no SLO"
NOT_LOADED = "was not measured under load"
NOT_MEASURED = "was not measured"
DECIDED = "--first-fit ended the window, as it could no longer be recommended"
"""The reason of an arm that was skipped on purpose."""
_FULL_PRECISION = 16
_NOT_SERVED = {
    "no_fit": "did not fit",
    "reshaped": "was reshaped",
    "failed": "failed",
    "skipped": NOT_MEASURED,
}


@dataclass(frozen=True)
class Requirements:
    """What the operator asked of an arm."""

    goal: Goal | None = None
    slo: tuple[Objective, ...] = ()
    margin_mib: int = 0

    @property
    def longest_context(self) -> bool:
        return self.goal is not None and self.goal.context_per_slot is None

    @property
    def open_ended(self) -> bool:
        return self.goal is None and not self.slo


def cache_bits(arm: Arm) -> float:
    """Every engine's name for a cache type has its width first: q8_0, fp8_e4m3, bf16."""
    widths = (re.search(r"[0-9]{1,2}", name) for name in (arm.requested.kv_type or "").split("/"))
    return fmean(int(width[0]) if width else _FULL_PRECISION for width in widths)


def context_for(arm: Arm, slots: int) -> int:
    """The context that each of this many requests can have at once; 0 where they cannot run."""
    served = arm.served
    context = served.context_per_slot or 0
    if served.slots is not None and served.slots < slots:
        return 0
    if served.shared_pool:
        return min(context, (arm.capacity_tokens or context) // slots)
    return context if served.slots or slots == 1 else 0


def shape_label(shape: Shape) -> str:
    """As `2×128k` or `4×2k pool`, with `?` for what is unknown."""
    context = format_tokens(shape.context_per_slot) if shape.context_per_slot else "?"
    pooled = shape.shared_pool and shape.slots != 1 and shape.context_per_slot
    return f"{shape.slots or '?'}×{context}{' pool' if pooled else ''}"


def load_levels(arm: Arm) -> tuple[LoadLevel, ...]:
    return arm.probes["load"].levels if "load" in arm.probes else ()


def best_level(arm: Arm) -> LoadLevel | None:
    """Of the levels that meet the SLO, the one with the most goodput."""
    met = (level for level in load_levels(arm) if level.meets_slo)
    return max(met, key=lambda level: level.goodput_rps or 0, default=None)


def goodput(arm: Arm) -> float | None:
    return level.goodput_rps if (level := best_level(arm)) else None


def throughput(arm: Arm) -> float | None:
    """Requests a second at its best level. Every arm gets the same requests."""
    return max((level.requests_per_s or 0 for level in load_levels(arm)), default=None)


def nearest_level(arm: Arm, slo: Sequence[Objective]) -> tuple[tuple[float, ...], LoadLevel] | None:
    """The level that comes closest to the SLO, after its distance: failures, then lateness."""

    def distance(level: LoadLevel) -> tuple[float, ...]:
        late = max((level.measured(one) or math.inf) / one.limit_ms for one in slo)
        return level.failed / max(1, level.requests), late

    nearest = min(load_levels(arm), key=distance, default=None)
    return (distance(nearest), nearest) if nearest else None


def too_little_context(arm: Arm) -> str | None:
    """How an arm is too small for what users really send, as words after its name."""
    context = context_for(arm, 1) or arm.requested.context_per_slot
    if not (context and arm.context_needed) or context >= arm.context_needed:
        return None
    need = f"{arm.context_needed:,} tokens of context"
    return f"cannot hold the prompts that users send, which need {need} where it has {context:,}"


def shortfall(arm: Arm, needs: Requirements, baseline: Arm | None) -> str | None:
    """How an arm or production falls short of the goal and the SLO, as words after its name."""
    if why := too_little_context(arm):
        return why
    if goal := needs.goal or (None if needs.slo or arm is baseline else _shape_of(baseline)):
        slots = goal.slots or 1
        if arm.served.slots is not None and arm.served.slots < slots:
            return f"has only {arm.served.slots} of {slots} slots"
        if not (context := context_for(arm, slots)):
            return "did not report its shape"
        if context < (goal.context_per_slot or 0):
            return f"gives each slot only {format_tokens(context)}"
    if needs.slo and not best_level(arm):
        if all(level.cut_short for level in load_levels(arm)):
            return NOT_LOADED
        # A disturbance only slows a server, so an SLO that was met in spite of one is met.
        return DISTURBED if arm.rate_flags else MISSES_SLO
    return None


def _shape_of(baseline: Arm | None) -> Goal:
    if baseline is None:
        return Goal(context_per_slot=1)
    slots = 1 if baseline.served.shared_pool else baseline.served.slots or 1
    return Goal(slots=slots, context_per_slot=context_for(baseline, slots) or 1)


def objection(
    arm: Arm, needs: Requirements, arms: Sequence[Arm], baseline: Arm | None
) -> str | None:
    """Returns why the arm is disqualified, as words that follow its name."""
    if arm.verdict not in ("fits", "tight"):
        return _NOT_SERVED[arm.verdict or "skipped"]
    # It goes before the load's failure, of which it is the cause.
    if why := too_little_context(arm):
        return why
    for name, result in arm.probes.items():
        # An SLO is judged level by level, and requests may fail at a level that misses it.
        if name == "load" and needs.slo:
            continue
        if result.status == "fail" and not _exemption(name, result, arm, arms, baseline):
            return f"failed the {name} probe"
    return shortfall(arm, needs, baseline)


def caveats(arm: Arm, arms: Sequence[Arm], baseline: Arm | None) -> Iterator[str]:
    """What an operator should still know about an arm that has no objection."""
    for name, result in arm.probes.items():
        if result.status == "fail":
            reason = (
                _exemption(name, result, arm, arms, baseline) or "at a level that misses the SLO"
            )
            yield f"It failed {name}, {reason}."
        elif result.status == "inconclusive":
            yield f"Its {name} probe was inconclusive."


def _exemption(
    name: str, result: ProbeResult, arm: Arm, arms: Sequence[Arm], baseline: Arm | None
) -> str | None:
    """Returns why a failed probe does not disqualify the arm, or None if it does."""
    theirs = baseline.probes.get(name) if baseline else None
    # The same code can stand for different prompts of the operator's, so those must match too.
    if theirs and theirs.code == result.code and set(result.missed) <= set(theirs.missed):
        return "as production does" if theirs.status == "fail" else None
    if result.code == "drifted" and baseline and cache_bits(arm) > cache_bits(baseline):
        return "measured against production's coarser cache"
    if result.code == "forgot" and _model_forgets_too(arm, arms):
        return "as the model does with a full-precision cache"
    return None


def _model_forgets_too(arm: Arm, arms: Sequence[Arm]) -> bool:
    """Production is never filled, so only other arms can show what the model recalls."""
    context = context_for(arm, 1)
    fills = [(other, other.probes["fill"]) for other in arms if "fill" in other.probes]
    if any(fill.status == "pass" and context_for(other, 1) >= context for other, fill in fills):
        return False
    return any(
        fill.code == "forgot"
        and cache_bits(other) >= _FULL_PRECISION
        and context_for(other, 1) <= context
        for other, fill in fills
    )
