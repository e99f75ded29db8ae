"""What a census report opens with: the decision, its price, its reasons and the next command."""

import shlex
from collections.abc import Iterator

from fleet.cli.views.census_tables import VERDICTS
from fleet.cli.views.page import (
    Cell,
    Note,
    Notes,
    Tone,
    counted,
    fleet_command,
    labelled,
    shortened,
)
from fleet.cli.views.restore import restore_state
from fleet.jobs.census.arm_rules import SAME_AS_PRODUCTION
from fleet.measure.qualify import Requirements
from fleet.measure.ranking import doubt
from fleet.measure.recommend import NOT_COMPARED
from fleet.measure.tradeoffs import gains_and_costs
from fleet.quantities import format_list, format_tokens
from fleet.records.census import Arm, Census

_LEAST_QUOTED = 20


def headline(census: Census) -> tuple[str, Tone]:
    best, goal = census.recommendation, _goal(census)
    if not census.restore.complete:
        return f"Production on {census.host} is {restore_state(census.restore).text}.", "bad"
    if best is None:
        fitting = sum(arm.verdict in ("fits", "tight") for arm in census.arms)
        return f"{fitting} of {counted(len(census.arms), 'arm')} fit.", ""
    if best.arm:
        return f"Recommended{f' for {goal}' if goal else ''}: {best.arm}", "good"
    if best.keep_production:
        return "Keep production: no arm is shown to be better.", "good"
    if best.inconclusive and (working := [n for n, w in best.others.items() if w == NOT_COMPARED]):
        if working[1:]:
            return f"{len(working)} arms work, but their speed was not compared.", "warn"
        return f"{working[0]} works, but its speed was not compared with production's.", "warn"
    if best.inconclusive:
        return "Inconclusive: this run cannot tell which is best.", "warn"
    return f"No arm qualifies{f' for {goal}' if goal else ''}.", "warn"


def decision(census: Census) -> Notes:
    best = census.recommendation
    if best is None:
        return Notes("", ())
    why = best.reason if best.summary is None else best.summary
    # The title has more urgent news.
    named = [] if census.restore.complete else [("recommended", best.arm)]
    rows = list(labelled((*named, ("why", why), ("to settle it", best.next_step))).rows)
    if arm := next((arm for arm in census.arms if arm.name == best.arm), None):
        rows += [Note(Cell("changes"), _changes(arm, census)), *_against_production(arm, census)]
    if best.tied_with:
        rows.append(Note(Cell("tied with"), ", ".join(best.tied_with)))
    return Notes("", rows)


def reasons(census: Census, room: int | None = None) -> Notes:
    """One for each arm that was not chosen, those that served first.

    Where it quotes a server, the quotation ends after `room` characters of the line.
    """
    best = census.recommendation
    others = dict(best.others) if best else {}
    rows = []
    if census.baseline and (why := others.get(census.baseline.name)):
        rows.append(Note(Cell(census.baseline.name), why))
    for arm in in_order(census):
        if text := ": ".join(_objections(arm, others.get(arm.name))):
            if room and (arm.verdict in ("no_fit", "failed") or " probe: " in text):
                text = shortened(text, max(room, text.find(": ") + _LEAST_QUOTED))
            is_sound = arm.verdict == "fits"
            rows.append(Note(Cell(arm.name, "" if is_sound else VERDICTS[arm.verdict].tone), text))
    rows += [Note(Cell(arm.name, "dim"), f"not run: {arm.reason}") for arm in census.dropped]
    return Notes("Reasons", rows)


def in_order(census: Census) -> list[Arm]:
    """The chosen arm, then those that served, then the rest."""
    chosen = census.recommendation.arm if census.recommendation else None
    return sorted(census.arms, key=lambda a: (a.name != chosen, a.verdict not in ("fits", "tight")))


def other_arms(census: Census) -> Notes:
    chosen = census.recommendation.arm if census.recommendation else None
    rows = [Note(Cell(a.name), _changes(a, census)) for a in census.arms if a.name != chosen]
    return Notes("What each other arm changed" if chosen else "What each arm changed", rows)


def next_commands(census: Census, *, whole: bool) -> list[str]:
    best, host = census.recommendation, census.host
    if not census.restore.complete:
        return [census.restore.repair or fleet_command("restore", host=host)]
    report = [] if whole else [fleet_command("report", run=census.run_id)]
    if best and best.arm:
        return [*report, fleet_command("promote", host=host, run=census.run_id, arm=best.arm)]
    return report or [fleet_command("tune", host=host, service=census.service)]


def _objections(arm: Arm, why_out: str | None) -> Iterator[str]:
    """An arm that did not serve has its verdict's own reason, which says more."""
    if why_out and any(text.startswith(SAME_AS_PRODUCTION) for text in arm.warnings):
        yield "changes nothing"
    if why_out and (arm.verdict in ("fits", "tight") or not arm.reason):
        yield why_out
    probes = arm.probes.items()
    failed = (one.detail for name, one in probes if why_out == f"failed the {name} probe")
    if detail := next(failed, None):
        yield detail
    elif arm.reason and arm.verdict != "fits":
        yield arm.reason


def subject(census: Census) -> str:
    """Name production's model and build."""
    first = _reference(census)
    model, build = _made_of(first) if first else (None, None)
    return f"{model or 'An unknown model'} on {census.engine}, {build or 'build unknown'}"


def _reference(census: Census) -> Arm | None:
    return census.baseline or next(iter(census.arms), None)


def _made_of(arm: Arm) -> tuple[str | None, str | None]:
    model, version = arm.identity.model, arm.identity.version
    name = model.path.rstrip("/").rpartition("/")[2] if model else arm.model
    return name, version and f"build {version}"


def _changes(arm: Arm, census: Census) -> str:
    """The arm's changes in `--arm` syntax, then its model or build if production's differs."""
    words = (
        key if key.startswith("-") and not value else f"{key}={shlex.quote(value)}"
        for key, value in arm.overrides.items()
    )
    usual = _made_of(_reference(census) or arm)
    other = ", ".join(part for part in _made_of(arm) if part and part not in usual)
    return (" ".join(words) or "nothing") + (f" ({other})" if other else "")


def _against_production(arm: Arm, census: Census) -> Iterator[Note]:
    if census.baseline is None:
        yield Note(Cell("gains, costs"), "unknown: production was not measured")
        return
    needs = Requirements(census.goal, census.slo, census.margin_mib)
    gains, costs = gains_and_costs(arm, census.baseline, needs)
    for label, opening, texts in (
        (Cell("gains", "good"), "Beside production, it", gains),
        (Cell("costs", "warn"), "It", costs),
    ):
        yield Note(label, f"{opening} {'; '.join(texts)}." if texts else "None was measured.")
    if any(text.endswith("*") for text in (*gains, *costs)):
        yield Note(Cell("*", "warn"), f"Uncertain, as {doubt([arm, census.baseline])}.")


def _goal(census: Census) -> str:
    goal, parts = census.goal, [" ".join(map(str, census.slo))] if census.slo else []
    if goal and goal.context_per_slot is not None:
        parts.insert(0, f"{goal.slots or 1}×{format_tokens(goal.context_per_slot)}")
    elif goal:
        slots = f" in {goal.slots} slots" if (goal.slots or 0) > 1 else ""
        parts.insert(0, f"the longest context{slots}")
    return format_list(parts)
