"""The decision: the best arm, production as it is, nothing, or that the run cannot tell.

An arm must qualify, then be measurably better than a production that meets the goal, and then
outrank the other such arms.
"""

from collections.abc import Iterator, Mapping, Sequence

from fleet.inventory.workload import Objective
from fleet.measure.qualify import (
    DECIDED,
    DISTURBED,
    MISSES_SLO,
    NOT_LOADED,
    NOT_MEASURED,
    Requirements,
    best_level,
    caveats,
    context_for,
    load_levels,
    nearest_level,
    objection,
    shape_label,
    shortfall,
)
from fleet.measure.ranking import doubt, rank
from fleet.measure.tradeoffs import BETTER_IN, deciding, gains_and_costs, tradeoffs
from fleet.quantities import format_list, format_ms, format_tokens
from fleet.records.census import Arm, Goal, Recommendation
from fleet.records.load import LoadLevel

_ARMS_NAMED = 6
_UNRANKED = "cannot be ranked against production"
_UNTIMED = f"{_UNRANKED}, as the speed of one or both was not measured"
NOT_COMPARED = "serves, but its speed was not compared with production's"


def recommend(
    arms: Sequence[Arm],
    goal: Goal | None,
    baseline: Arm | None = None,
    slo: Sequence[Objective] = (),
    margin_mib: int = 0,
) -> Recommendation:
    """Without a goal or an SLO, the goal is production's shape. Of tied arms, one is named."""
    needs = Requirements(goal, tuple(slo), margin_mib)
    out = {arm.name: why for arm in arms if (why := objection(arm, needs, arms, baseline))}
    left = [arm for arm in arms if arm.name not in out]
    short = shortfall(baseline, needs, baseline) if baseline else None
    if baseline and not short:
        out |= {arm.name: why for arm in left if (why := _no_better(arm, baseline, needs))}
        left = [arm for arm in left if arm.name not in out]
    if baseline and short in (DISTURBED, NOT_LOADED) and left:
        met = {arm.name: "meets the SLO" for arm in left}
        return _inconclusive({baseline.name: str(short), **met, **out}, [baseline], baseline)
    if not left:
        if unsettled := [arm for arm in arms if _is_open(arm, out[arm.name])]:
            return _inconclusive(out, unsettled, baseline)
        if baseline and not short:
            return _keep(baseline, out, needs)
        return _nothing(arms, baseline, out, needs)
    ranking = rank(left, needs, baseline)
    best, *tied = ranking.best
    served = {a.name: out[a.name] for a in arms if a.name in out and a.verdict in ("fits", "tight")}
    opening = [f"It {_serves(best, needs)}.", *_against_production(best, baseline, needs)]
    cautions = list(caveats(best, arms, baseline))
    if best.verdict == "tight":
        cautions.append("It is tight: it does not keep the memory margin.")
    losers = [f"{_each(group)}." for group in (ranking.behind, served) if group]
    gains, costs = gains_and_costs(best, baseline, needs) if baseline else ((), ())
    return Recommendation(
        arm=best.name,
        reason=" ".join((*opening, *losers, *ranking.undecided, *cautions)),
        summary=" ".join((*opening, *cautions, *ranking.undecided)),
        others=_briefly(out) | ranking.behind,
        tied_with=tuple(arm.name for arm in tied),
        gains=gains,
        costs=costs,
    )


def _no_better(arm: Arm, production: Arm, needs: Requirements) -> str | None:
    """Why the arm is not worth a change, as words that follow its name."""
    decided = deciding(arm, production, needs)
    if decided and decided.gain:
        return None
    found = tradeoffs(arm, production, needs)
    weightiest = next((one for one in found if one.decides), None)
    outweighed = weightiest is not None and weightiest.doubtful and weightiest.gain
    if decided and not outweighed:
        gains = [one.text for one in found if one.gain and one.decides and not one.doubtful]
        return decided.text + (f", which outweighs that it {gains[0]}" if gains else "")
    if not (outweighed or _both_timed(arm, production)):
        return _UNTIMED
    if arm.rate_flags or production.rate_flags:
        return f"{_UNRANKED}, as {doubt([arm, production])}"
    return "is not measurably better than production"


def _both_timed(*arms: Arm) -> bool:
    rated = all("rate" in arm.probes and arm.probes["rate"].status == "pass" for arm in arms)
    return rated or all(map(load_levels, arms))


def _is_open(arm: Arm, why_out: str) -> bool:
    """Whether the arm is out for want of sound figures, and not because of them."""
    unmeasured = why_out == NOT_MEASURED and arm.reason != DECIDED
    return unmeasured or why_out in (DISTURBED, NOT_LOADED) or why_out.startswith(_UNRANKED)


def _inconclusive(
    out: Mapping[str, str], unsettled: Sequence[Arm], baseline: Arm | None
) -> Recommendation:
    steps = dict.fromkeys(_next_step(arm, out[arm.name], baseline) for arm in unsettled)
    return Recommendation(
        arm=None,
        inconclusive=True,
        reason=f"This run cannot tell: {_each(out)}.",
        summary="",
        others=_briefly(out),
        next_step=" ".join(steps),
    )


def _next_step(arm: Arm, why_out: str, baseline: Arm | None) -> str:
    flags = " ".join((*arm.rate_flags, *(baseline.rate_flags if baseline else ())))
    if why_out == _UNTIMED:
        return "Run the census again with `--probes rate`, or with --load."
    if "beside production" in (arm.reason or "") or "with production" in flags:
        return "Run the census again without --no-outage."
    if why_out in (NOT_MEASURED, NOT_LOADED):
        return "Run the census again to its end, with fewer arms or a longer --max-downtime."
    if "busy client" in flags:
        return "Run the census again with fewer streams in --load."
    if "live traffic" in flags:
        return "Run the census again once `drain` keeps every user off production."
    return "Run the census again while the host is quiet, or list its other work under `pause`."


def _keep(production: Arm, out: Mapping[str, str], needs: Requirements) -> Recommendation:
    reason = f"Production {_serves(production, needs)}, and no arm is shown to be better"
    return Recommendation(
        arm=None,
        keep_production=True,
        reason=f"{reason}: {_each(out)}.",
        summary=f"Production {_serves(production, needs)}.",
        others=_briefly(out),
    )


def _nothing(
    arms: Sequence[Arm], baseline: Arm | None, out: Mapping[str, str], needs: Requirements
) -> Recommendation:
    sentences, nearest = [], None
    close = [arm for arm in arms if out[arm.name] == MISSES_SLO]
    if baseline and shortfall(baseline, needs, baseline) == MISSES_SLO:
        sentences.append("Production misses it too." if close else f"Production {MISSES_SLO}.")
        close = close or [baseline]
    misses = [(found, arm) for arm in close if (found := nearest_level(arm, needs.slo))]
    if misses:
        (_, level), arm = min(misses, key=lambda miss: miss[0][0])
        nearest, how = arm.name, f"with {level.label}: {_missed(level, needs)}"
        sentences.append(f"The nearest miss is {nearest}, {how}.")
    return Recommendation(
        arm=None,
        reason=" ".join((f"No arm qualifies: {_each(out)}.", *sentences)),
        summary=" ".join(sentences),
        others=_briefly(out),
        nearest_miss=nearest,
    )


def _missed(level: LoadLevel, needs: Requirements) -> str:
    parts = [f"{level.failed} of {level.requests} requests failed"] if level.failed else []
    for objective in needs.slo:
        found = level.measured(objective)
        if found is None:
            parts.append(f"{objective.name} was not measured")
        elif found >= objective.limit_ms:
            limit = format_ms(objective.limit_ms)
            parts.append(f"{objective.name} was {format_ms(found)}, against {limit}")
    return format_list(parts) or "the level was cut short"


def _against_production(best: Arm, production: Arm | None, needs: Requirements) -> Iterator[str]:
    if production is None:
        return
    if why := shortfall(production, needs, production):
        yield f"Production {why}."
    elif decided := deciding(best, production, needs):
        yield f"Production meets the goal too, but this arm {BETTER_IN[decided.aspect]}."


def _serves(arm: Arm, needs: Requirements) -> str:
    wanted = needs.goal.slots if needs.goal else None
    parts = [f"serves {shape_label(arm.served)}"] if arm.served.context_per_slot else []
    if parts and wanted and wanted > 1 and arm.served.shared_pool:
        parts[0] += f", enough for {wanted} requests of {format_tokens(context_for(arm, wanted))}"
    if level := best_level(arm):
        few = any(o.percentile in level.percentiles(o.metric).too_few for o in needs.slo)
        thin = f" (from only {level.requests} requests)" if few else ""
        parts.append(f"meets the SLO with {level.label}{thin}")
    return " and ".join(parts) or "serves"


def _briefly(out: Mapping[str, str]) -> dict[str, str]:
    """For a list with one arm a line."""
    return {
        name: NOT_COMPARED if why == _UNTIMED else why.replace(_UNRANKED, "cannot be ranked")
        for name, why in out.items()
    }


def _each(out: Mapping[str, str]) -> str:
    said = [f"{name} {why}" for name, why in out.items()]
    if len(said) > _ARMS_NAMED:
        said[_ARMS_NAMED:] = [f"and {len(said) - _ARMS_NAMED} more"]
    return "; ".join(said) or "none was measured"
