"""One record from a tune's many windows. Nothing here touches a host.

A window's manifest holds the record so far, so any controller can add the window to it.
"""

from collections.abc import Iterable, Sequence

from fleet.engines import engine_named
from fleet.jobs.census.arms import BASELINE
from fleet.jobs.promote.rules import disqualification
from fleet.jobs.tune.conclusion import recommendation
from fleet.jobs.tune.figures import gain_of, measurement_of, misses_slo, score_of
from fleet.measure.judge import judge
from fleet.measure.qualify import (
    DISTURBED,
    MISSES_SLO,
    NOT_LOADED,
    Requirements,
    context_for,
    load_levels,
)
from fleet.measure.tradeoffs import tradeoffs
from fleet.quantities import format_tokens
from fleet.records.census import Arm, Census
from fleet.records.manifest import CensusManifest
from fleet.records.tuning import Measurement, TrialResult, Tuning
from fleet.records.window import total_requests
from fleet.values import updated
from fleet.window.timeline import arms_in
from fleet.window.watch import Ended


def tuning_of(record: Census) -> Tuning:
    assert record.tuning
    return record.tuning


def with_tuning(record: Census, **changes: object) -> Census:
    """Changes the record's `tuning`, and what follows from that."""
    tuning = updated(tuning_of(record), **changes)
    record = updated(record, tuning=updated(tuning, gain=gain_of(tuning)))
    return updated(record, recommendation=recommendation(record))


def merged(manifest: CensusManifest, ended: Ended) -> Census:
    """The window may still be open. One whose evidence is lost can be added again later."""
    judged, window = judge(manifest, ended), ended.window
    record = with_tuning(_with_costs(manifest.earlier, judged))
    if ended.lost:
        return record
    tuning, lost = tuning_of(record), arms_in(window, "lost")
    control = judged.baseline if len(judged.arms) + 1 in arms_in(window, "end") else None
    if control and not load_levels(control):
        why = control.warnings[-1] if control.warnings else "it was not measured under load"
        record = updated(record, cut_short=f"production has no figures to beat: {why}")
    elif control and not tuning.trials:
        record = _with_production(record, control, in_space={} not in manifest.points)
    for number in arms_in(window, "end"):
        if number > len(judged.arms) or record.baseline is None:
            continue
        arm, point = judged.arms[number - 1], manifest.points[number - 1]
        if tuning.winner is None:
            record = _with_trial(record, arm, point or {}, ended_early=number in lost)
        elif tuning_of(record).winner and control and number == 1:
            # The winner's probes are judged against production's, so the two count only together.
            record = _with_turn(updated(record, baseline=control), control, BASELINE)
            record = _with_turn(record, arm, tuning.winner, keep_arm=True)
        elif tuning_of(record).winner:
            record = _with_turn(record, arm, BASELINE if point is None else tuning.winner)
    return with_tuning(
        record,
        windows=(*tuning.windows, window.summary.run_id),
        boots=tuning.boots + len(arms_in(window, "boot")),
    )


def _with_costs(earlier: Census | None, judged: Census) -> Census:
    """The record with this window's outage and restore, and none of its arms yet."""
    if earlier is None:
        return updated(judged, arms=(), baseline=None, control_arm=True)
    timed = judged if judged.downtime_s != 0 or not judged.restore.complete else earlier
    return updated(
        earlier,
        tuning=judged.tuning,
        cut_short=judged.cut_short,
        restore=timed.restore,
        stop_s=timed.stop_s,
        guard=judged.guard,
        no_outage=earlier.no_outage and judged.no_outage,
        max_downtime_s=judged.max_downtime_s,
        downtime_s=_total((earlier.downtime_s, judged.downtime_s)),
        gave_way=earlier.gave_way + judged.gave_way,
        requests=total_requests((earlier.requests, judged.requests)),
        dropped=tuple({one.name: one for one in (*earlier.dropped, *judged.dropped)}.values()),
        warnings=tuple(dict.fromkeys((*earlier.warnings, *judged.warnings))),
    )


def _total(parts: Sequence[float | None]) -> float | None:
    return None if None in parts else round(sum(filter(None, parts)), 2)


def _with_production(record: Census, control: Arm, *, in_space: bool) -> Census:
    measured = measurement_of(control, record.slo, BASELINE)
    trial = TrialResult(**dict(measured), point={} if in_space else None)
    return with_tuning(updated(record, baseline=control), trials=(trial,))


def _with_trial(record: Census, arm: Arm, point: dict[str, str], *, ended_early: bool) -> Census:
    measured = measurement_of(arm, record.slo, arm.name)
    why = None if ended_early else _why_out(record, arm, is_start=not point)
    no_fit = arm.verdict == "no_fit" or (arm.verdict == "tight" and why is not None)
    trial = TrialResult(**dict(updated(measured, ruled_out=why)), point=point, no_fit=no_fit)
    if ended_early:
        # A forecast would take its time for that of the whole load.
        arm, trial = updated(arm, probes_s={}), updated(trial, ended_early=True)
    record = updated(record, arms=(*record.arms, arm))
    return with_tuning(record, trials=(*tuning_of(record).trials, trial))


def _with_turn(record: Census, arm: Arm, name: str, *, keep_arm: bool = False) -> Census:
    """A winner that fails in any turn is out, and the search's next best may follow it."""
    tuning, turn = tuning_of(record), measurement_of(arm, record.slo, name)
    if name == BASELINE:
        return with_tuning(record, turns=(*tuning.turns, turn))
    arm = updated(arm, name=name)
    with_arm = updated(record, arms=tuple(arm if a.name == name else a for a in record.arms))
    trial = next(trial for trial in tuning.trials if trial.arm == name)
    why = _why_out(with_arm, arm, is_start=not trial.point) or _why_no_figure(turn)
    if why is None:
        return with_tuning(with_arm if keep_arm else record, turns=(*tuning.turns, turn))
    out = updated(trial, ruled_out=f"{why} when it was measured again", disturbed=turn.disturbed)
    trials = tuple(out if each is trial else each for each in tuning.trials)
    return with_tuning(with_arm, trials=trials, winner=None, turns=(), diff=())


def _why_no_figure(turn: Measurement) -> str | None:
    if score_of(turn) is None:
        return "did not answer the whole load"
    return "missed the SLO" if misses_slo(turn) else None


def _why_out(record: Census, arm: Arm, *, is_start: bool) -> str | None:
    """Why it cannot win however fast it is. The layout that --want asks for may be tight."""
    why = disqualification(updated(record, arms=(*record.arms, arm)), arm)
    if why and why not in (MISSES_SLO, DISTURBED, NOT_LOADED):
        return why
    assert record.baseline
    found = tradeoffs(arm, record.baseline, Requirements(record.goal, (), record.margin_mib))
    first = next((t.arm for t in tuning_of(record).trials if t.point == {}), None)
    start = next((one for one in record.arms if one.name == first), record.baseline)
    for one in () if is_start or start.verdict == "tight" else found:
        if one.aspect == "free memory" and not one.gain:
            return one.text
    # Without a size in --want, the context to keep is that of production, or the longest layout.
    if is_start or (record.goal and record.goal.context_per_slot):
        return None
    return next(iter(_context_losses(record, arm, start)), None)


def _context_losses(record: Census, arm: Arm, start: Arm) -> Iterable[str]:
    ours, theirs = context_for(arm, 1), context_for(start, 1)
    if 0 < ours < theirs:
        yield less_context(ours, theirs)
    # llama.cpp fails every request in flight when a cache that its slots share runs full.
    if engine_named(record.engine).api.slot_size().is_the_pool:
        ours, theirs = (context_for(one, one.served.slots or 1) for one in (arm, start))
        if 0 < ours < theirs:
            yield f"{less_context(ours, theirs)}, once all its slots are busy"


def less_context(ours: int, theirs: int) -> str:
    return f"gives a request {format_tokens(ours)} of context, against {format_tokens(theirs)}"
