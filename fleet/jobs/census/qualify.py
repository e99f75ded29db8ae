"""Whether a measured arm is good enough to recommend, whatever the other arms are worth."""

import re
from collections.abc import Iterator, Sequence
from statistics import fmean

from fleet.quantities import format_tokens
from fleet.records.census import Arm, Goal
from fleet.records.probes import ProbeResult

_FULL_PRECISION = 16
_NOT_SERVED = {
    "no_fit": "did not fit",
    "reshaped": "was reshaped",
    "failed": "failed",
    "skipped": "was not measured",
}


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


def objection(arm: Arm, goal: Goal, arms: Sequence[Arm], baseline: Arm | None) -> str | None:
    """Why the arm is out, as words that follow its name."""
    if arm.verdict not in ("fits", "tight"):
        return _NOT_SERVED[arm.verdict or "skipped"]
    slots = goal.slots or 1
    if arm.served.slots is not None and arm.served.slots < slots:
        return f"has only {arm.served.slots} of {slots} slots"
    if not (context := context_for(arm, slots)):
        return "did not report its shape"
    if context < (goal.context_per_slot or 0):
        return f"gives each slot only {format_tokens(context)}"
    for name, result in arm.probes.items():
        if result.status == "fail" and not _excuse(name, result, arm, arms, baseline):
            return f"failed the {name} probe"
    return None


def caveats(arm: Arm, arms: Sequence[Arm], baseline: Arm | None) -> Iterator[str]:
    """What an operator should still know about an arm that has no objection."""
    for name, result in arm.probes.items():
        if result.status == "fail":
            yield f"It failed {name}, {_excuse(name, result, arm, arms, baseline)}."
        elif result.status == "inconclusive":
            yield f"Its {name} probe was inconclusive."


def _excuse(
    name: str, result: ProbeResult, arm: Arm, arms: Sequence[Arm], baseline: Arm | None
) -> str | None:
    """Why a failure is not this arm's doing."""
    theirs = baseline.probes.get(name) if baseline else None
    # The same code can stand for different prompts of the operator's, so those must match too.
    if theirs and theirs.code == result.code and set(result.missed) <= set(theirs.missed):
        return "as production does" if theirs.status == "fail" else None
    if result.code == "drifted" and baseline and cache_bits(arm) > cache_bits(baseline):
        return "measured against production's coarser cache"
    if result.code == "forgot" and _is_beyond_the_model(arm, arms):
        return "as the model does with a full-precision cache"
    return None


def _is_beyond_the_model(arm: Arm, arms: Sequence[Arm]) -> bool:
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
