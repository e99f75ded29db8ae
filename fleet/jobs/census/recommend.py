"""The best arm for a goal. Each criterion in turn keeps the arms that it cannot tell apart."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from fleet.checks.probes.drift import alike
from fleet.jobs.census.qualify import cache_bits, caveats, context_for, objection
from fleet.quantities import format_tokens
from fleet.records.census import Arm, Goal, Recommendation
from fleet.records.probes import Spread

Kept = tuple[list[Arm], str]
"""The arms that stay in, and what they have that the others lack."""

_OBJECTIONS_SHOWN = 6


def recommend(
    arms: Sequence[Arm], goal: Goal | None, baseline: Arm | None = None
) -> Recommendation:
    """Without a goal, the goal is production's shape. Of tied arms, the first is named."""
    goal = goal or _shape_of(baseline)
    objections = {arm.name: objection(arm, goal, arms, baseline) for arm in arms}
    left = [arm for arm in arms if objections[arm.name] is None]
    if not left:
        return Recommendation(arm=None, reason=_none_qualifies(objections))
    flagged = len(left) > 1 and any(arm.rate_flags for arm in left)
    merits = ["is the only arm that qualifies"] if len(left) == 1 else []
    for criterion in _criteria(goal, baseline):
        kept, merit = criterion(left)
        if 0 < len(kept) < len(left):
            left = kept
            merits.append(merit)
    best, *tied = left
    slots = (goal.slots if best.served.shared_pool else best.served.slots) or 1
    serves = f"It serves {slots}×{format_tokens(context_for(best, slots))}"
    sentences = [f"{_listed([serves, *merits])}."]
    if best.verdict == "tight":
        sentences.append("It is tight: no arm that qualifies keeps the margin.")
    sentences += caveats(best, arms, baseline)
    if flagged:
        sentences.append("No arm was ruled out by a rate taken under contention or traffic.")
    return Recommendation(
        arm=best.name, reason=" ".join(sentences), tied_with=tuple(arm.name for arm in tied)
    )


def _shape_of(baseline: Arm | None) -> Goal:
    if baseline is None:
        return Goal(context_per_slot=1)
    slots = 1 if baseline.served.shared_pool else baseline.served.slots or 1
    return Goal(slots=slots, context_per_slot=context_for(baseline, slots) or 1)


def _criteria(goal: Goal, baseline: Arm | None) -> Iterator[Callable[[list[Arm]], Kept]]:
    yield _with_room
    if goal.context_per_slot is None:
        yield partial(_longest, goal.slots or 1)
    yield partial(_best_quality, baseline)
    yield partial(_fastest, "decode")
    yield partial(_fastest, "prefill")
    yield _most_precise


def _with_room(arms: list[Arm]) -> Kept:
    return [arm for arm in arms if arm.verdict == "fits"], "keeps the memory margin"


def _longest(slots: int, arms: list[Arm]) -> Kept:
    longest = max(context_for(arm, slots) for arm in arms)
    return [arm for arm in arms if context_for(arm, slots) == longest], "has the longest context"


def _best_quality(baseline: Arm | None, arms: list[Arm]) -> Kept:
    """Drift is distance from production, which is a loss only if production is no coarser."""
    if baseline and cache_bits(baseline) < max(map(cache_bits, arms)):
        return _most_precise(arms)
    drifts = {
        arm.name: drift.kl_divergence
        for arm in arms
        if (drift := arm.probes.get("drift")) and drift.kl_divergence is not None
    }
    if len(drifts) < len(arms):
        return _most_precise(arms)
    least = min(drifts.values())
    kept = [arm for arm in arms if alike(drifts[arm.name], least)]
    alone = len(kept) == 1
    return kept, "drifts least from production" if alone else "is among the closest to production"


def _most_precise(arms: list[Arm]) -> Kept:
    widest = max(map(cache_bits, arms))
    return [arm for arm in arms if cache_bits(arm) == widest], "has the most precise cache"


def _fastest(phase: str, arms: list[Arm]) -> Kept:
    """An arm is out when all its repeats were slower than all of another's, on a quiet host."""
    rates: dict[str, Spread] = {
        arm.name: rate
        for arm in arms
        if (rate := getattr(arm.probes.get("rate"), f"{phase}_tps", None))
    }
    floor = max((rate.low for rate in rates.values()), default=0)
    kept = [
        arm
        for arm in arms
        if arm.name in rates and (arm.rate_flags or rates[arm.name].high >= floor)
    ]
    alone = len(kept) == 1
    return kept, f"has the fastest {phase}" if alone else f"is among the fastest in {phase}"


def _none_qualifies(objections: dict[str, str | None]) -> str:
    said = [f"{name} {why}" for name, why in objections.items()]
    if len(said) > _OBJECTIONS_SHOWN:
        said[_OBJECTIONS_SHOWN:] = [f"and {len(said) - _OBJECTIONS_SHOWN} more"]
    return f"No arm qualifies: {'; '.join(said) or 'none was measured'}."


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
