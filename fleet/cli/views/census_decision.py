"""What a census report opens with: the decision, its price, and the command that applies it."""

import shlex
from collections.abc import Iterator

from fleet.cli.views.page import Block, Cell, Note, Notes, Verbatim
from fleet.measure.qualify import Requirements
from fleet.measure.ranking import doubt
from fleet.measure.tradeoffs import gains_and_costs
from fleet.quantities import format_list, format_tokens
from fleet.records.census import Arm, Census


def decision(census: Census) -> list[Block]:
    best = census.recommendation
    if best is None:
        return []
    choice = "keep production" if best.keep_production else best.arm
    nothing = Cell("inconclusive" if best.inconclusive else "none", "warn")
    rows = [Note(Cell(choice, "good") if choice else nothing, best.reason)]
    if best.next_step:
        rows.append(Note(Cell("next"), best.next_step))
    if arm := next((arm for arm in census.arms if arm.name == best.arm), None):
        rows += [Note(Cell("changes"), _changes(arm, census)), *_against_production(arm, census)]
    if best.tied_with:
        rows.append(Note(Cell("tied with"), ", ".join(best.tied_with)))
    command = [_promotion(census, best.arm)] if best.arm else []
    return [Notes(f"Recommended for {_goal(census)}", rows), Verbatim("To apply it", command)]


def other_arms(census: Census) -> Notes:
    chosen = census.recommendation.arm if census.recommendation else None
    rows = [Note(Cell(a.name), _changes(a, census)) for a in census.arms if a.name != chosen]
    return Notes("What each other arm changed" if chosen else "What each arm changed", rows)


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


def _promotion(census: Census, arm: str) -> str:
    where = ("--host", census.host, "--service", census.service)
    return shlex.join(("fleet", "promote", *where, "--run", census.run_id, "--arm", arm))


def _goal(census: Census) -> str:
    goal, parts = census.goal, [" ".join(map(str, census.slo))] if census.slo else []
    if goal and goal.context_per_slot is not None:
        parts.insert(0, f"{goal.slots or 1}×{format_tokens(goal.context_per_slot)}")
    elif goal:
        slots = f" in {goal.slots} slots" if (goal.slots or 0) > 1 else ""
        parts.insert(0, f"the longest context{slots}")
    return format_list(parts) or "production's shape or more"
