"""What a tune's measurements say: each one's score, and the winner's gain over production."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from fleet.inventory.workload import Objective
from fleet.jobs.census.arms import BASELINE
from fleet.measure.gain import LOOKS, Advantage, judge_turns
from fleet.measure.qualify import goodput, load_levels, nearest_level
from fleet.quantities import format_ms, format_rate
from fleet.records.census import Arm
from fleet.records.tuning import Figure, Gain, Measurement, TrialResult, Tuning

_UNITS = {
    "request_s": "a request",
    "goodput_rps": "good requests/s",
    "slo_share": "of the SLO's limit",
}


def measurement_of(arm: Arm, slo: Sequence[Objective], name: str) -> Measurement:
    """A load that did not run to its end gives no figures."""
    load, load_s = arm.probes.get("load"), arm.probes_s.get("load")
    whole = load is not None and load.code != "cut_short"
    return Measurement(
        arm=name,
        request_s=_request_s(arm) if whole and not slo else None,
        goodput_rps=(goodput(arm) or None) if whole and slo else None,
        slo_share=_slo_share(arm, slo) if whole and slo else None,
        seconds=round(arm.boot_s + load_s, 2) if arm.boot_s and load_s else None,
        load_s=load_s,
        disturbed=bool(arm.rate_flags),
    )


def _request_s(arm: Arm) -> float | None:
    """None unless every level was answered in full."""
    means = [0 if level.failed else level.latency_ms.mean or 0 for level in load_levels(arm)]
    return round(geometric_mean(means) / 1000, 5) if means and all(means) else None


def _slo_share(arm: Arm, slo: Sequence[Objective]) -> float | None:
    """At the nearest level that was answered in full."""
    if not (nearest := nearest_level(arm, slo)):
        return None
    failed, share = nearest[0]
    return None if failed or share == math.inf else round(share, 5)


def score_of(measured: Measurement, figure: Figure | None = None) -> float | None:
    """Higher is better. By default, the figure is the first that it has."""
    figures = (figure,) if figure else ("request_s", "goodput_rps", "slo_share")
    for name in figures:
        if found := getattr(measured, name):
            return float(found if name == "goodput_rps" else 1 / found)
    return None


def misses_slo(measured: Measurement) -> bool:
    return measured.slo_share is not None and measured.goodput_rps is None


def amount(figure: Figure, number: float) -> str:
    if figure == "request_s":
        return format_ms(number * 1000)
    return format_rate(number) if figure == "goodput_rps" else f"{number:.0%}"


def figure_text(figure: Figure, number: float) -> str:
    return f"{amount(figure, number)} {_UNITS[figure]}"


def outcome_text(measured: Measurement) -> str:
    if isinstance(measured, TrialResult) and measured.ended_early:
        return "ended early, as it had lost"
    if measured.ruled_out:
        return measured.ruled_out
    if measured.request_s:
        return figure_text("request_s", measured.request_s)
    if measured.goodput_rps:
        return figure_text("goodput_rps", measured.goodput_rps)
    if measured.slo_share:
        return f"misses the SLO, at {measured.slo_share:.0%} of its limit"
    return "did not answer the whole load"


def production_trial(tuning: Tuning) -> TrialResult | None:
    return next((trial for trial in tuning.trials if trial.arm == BASELINE), None)


def turns_of(tuning: Tuning) -> tuple[list[Measurement], list[Measurement]]:
    """Production's, and the winner's."""
    return (
        [turn for turn in tuning.turns if turn.arm == BASELINE],
        [turn for turn in tuning.turns if turn.arm != BASELINE],
    )


def advantage(tuning: Tuning) -> Advantage | None:
    """None where production did not answer the load in some turn, and so has no figure."""
    figure = _compared(tuning)
    theirs, ours = ([score_of(turn, figure) or 0 for turn in each] for each in turns_of(tuning))
    return judge_turns(theirs, ours) if all((*theirs, *ours)) else None


def gain_of(tuning: Tuning) -> Gain | None:
    found, figure, (theirs, ours) = advantage(tuning), _compared(tuning), turns_of(tuning)
    turns = max((n for n in LOOKS if n <= min(len(theirs), len(ours))), default=0)
    if not (found and turns):
        return None
    production, winner = (
        geometric_mean(getattr(turn, figure) for turn in each[:turns]) for each in (theirs, ours)
    )
    return Gain(
        figure=figure,
        production=round(production, 5),
        winner=round(winner, 5),
        ratio=round(found.ratio, 4),
        low=round(found.low, 4),
        high=round(found.high, 4),
        turns=turns,
    )


def is_settled(tuning: Tuning) -> bool:
    """Whether the confirmation needs no more turns."""
    if min(map(len, turns_of(tuning))) < min(LOOKS):
        return False
    found = advantage(tuning)
    return found is None or found.verdict != "go_on" or misses_goal(tuning)


def misses_goal(tuning: Tuning) -> bool:
    """Whether production falls short of --want, so that the winner need not be faster."""
    production = production_trial(tuning)
    return production is not None and production.point is None


def _compared(tuning: Tuning) -> Figure:
    if not tuning.search_load.slo:
        return "request_s"
    return "slo_share" if any(map(misses_slo, tuning.turns)) else "goodput_rps"
