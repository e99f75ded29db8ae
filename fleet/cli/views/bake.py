"""A bake, as people read it."""

from collections.abc import Iterator

from fleet.cli.views.page import Block, Cell, Note, Notes, Tone, Verbatim, counted
from fleet.quantities import format_duration
from fleet.records.bake import Bake, BakeState

_STATES: dict[BakeState, Cell] = {
    "baking": Cell("baking", "warn"),
    "reverting": Cell("REVERTING", "bad"),
    "passed": Cell("bake passed", "good"),
    "reverted": Cell("REVERTED", "bad"),
    "failed": Cell("NOT UNDONE", "bad"),
    "ended": Cell("bake ended", "dim"),
    "unwatched": Cell("not watched", "bad"),
}
_HEADLINES: dict[BakeState, str] = {
    "baking": "A change of {} is baking.",
    "reverting": "A change of {} is being undone.",
    "passed": "The change of {} has passed its bake.",
    "reverted": "The change of {} was UNDONE by its bake.",
    "failed": "The change of {} did harm, and is NOT UNDONE.",
    "ended": "The bake of {} ended early. The change stays.",
    "unwatched": "The change of {} is NOT WATCHED any more.",
}


def bake_headline(bake: Bake, host: str) -> tuple[str, Tone]:
    tone = _STATES[bake.state].tone
    return _HEADLINES[bake.state].format(f"{bake.service} on {host}"), "" if tone == "dim" else tone


def bake_blocks(bake: Bake) -> Iterator[Block]:
    yield Notes(f"Bake of {bake.service}", list(bake_notes(bake)))
    yield Verbatim("The service's last log lines", bake.log)


def bake_notes(bake: Bake | None) -> Iterator[Note]:
    if bake:
        yield Note(_STATES[bake.state], _words(bake), has_code=True)


def _words(bake: Bake) -> str:
    watched, whole = format_duration(bake.watched_s), format_duration(bake.duration_s)
    if bake.state == "baking":
        so_far = f"has watched it for {watched} of" if bake.watched_s else "watches it for"
        return f"The host {so_far} {whole}, and undoes it if users are worse off."
    if bake.state == "unwatched":
        return f"Its watcher ended after {watched} of {whole}. `fleet restore` starts it again."
    if bake.state == "passed":
        return f"It saw no harm in {watched}. {_compared(bake)}"
    return f"After {watched}, {bake.reason or 'an operator asked for a rollback'}."


def _compared(bake: Bake) -> str:
    counts = ((bake.compared, "sample", "users' work"), (bake.own_compared, "request", "its own"))
    if parts := [f"{counted(count, noun)} of {whose}" for count, noun, whose in counts if count]:
        return f"It compared the speed of {' and '.join(parts)}."
    return "It had nothing to compare its speed with."
