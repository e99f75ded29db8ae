"""A census as people read it."""

import re
from collections import Counter
from collections.abc import Sequence

from fleet.cli.terminal import Terminal
from fleet.cli.views import census_charts as charts
from fleet.cli.views import census_notes as notes
from fleet.cli.views import census_tables as tables
from fleet.cli.views.census_decision import (
    decision,
    headline,
    in_order,
    next_commands,
    other_arms,
    reasons,
    subject,
)
from fleet.cli.views.census_load import load_blocks
from fleet.cli.views.census_replay import OWN_TEXT
from fleet.cli.views.page import (
    Block,
    Cell,
    Note,
    Notes,
    Page,
    Verbatim,
    counted,
    moment,
    shortened,
)
from fleet.cli.views.page_text import height
from fleet.cli.views.tune import tune_page
from fleet.jobs.census.stored import every_arm
from fleet.quantities import format_mib
from fleet.records.census import Census
from fleet.records.identity import Hardware
from fleet.window.hold import WILL_FAIL

SCREEN_LINES, SCREEN_COLUMNS = 40, 80
_SIZES = ((12, 240), (9, 200), (7, 200), (6, 140), (5, 140), (4, 130), (3, 65), (1, 32))
"""The arms and the characters of a note that a summary shows, until it fits."""
_WIDEST_NAME = 24
_WARNINGS = 2
_LOG_LINES = 10


def show_census(census: Census, terminal: Terminal) -> None:
    page = census_page if terminal.shows_all else summary_page
    terminal.show(census, tune_page if census.tuning else page)


def census_page(census: Census) -> Page:
    """Everything. A failed restore comes first."""
    arms, (title, tone) = every_arm(census), headline(census)
    blocks: Sequence[Block] = (
        decision(census),
        tables.overview_table(census, arms),
        reasons(census),
        other_arms(census),
        *load_blocks(census, arms),
        tables.memory_table(arms),
        charts.memory_chart(arms),
        tables.fullest_device_table(arms),
        tables.prediction_table(arms),
        *tables.figure_tables(arms, census.task),
        *charts.speed_charts(arms),
        charts.drift_chart(arms),
        tables.probe_table(arms),
        tables.metrics_table(arms),
        notes.remarks(census, arms),
        charts.timeline_chart(census),
    )
    window = notes.window(census, whole=True)
    about = (f"{_name(census)}, {moment(census.started_at)}", subject(census))
    return Page(
        title,
        list(filter(None, (*about, _hardware(census.hardware)))),
        (*blocks, *window) if census.restore.complete else (*window, *blocks),
        tone,
        next_commands=next_commands(census, whole=True),
    )


def summary_page(census: Census) -> Page:
    """As much as fits one screen."""
    for arms, characters in _SIZES:
        page = _summary(census, arms, characters)
        if height(page, SCREEN_COLUMNS) <= SCREEN_LINES:
            break
    return page


def _summary(census: Census, most_arms: int, characters: int) -> Page:
    def short(block: Block) -> Block:
        if isinstance(block, Notes):
            rows = [
                note._replace(text=_first_clauses(note.text, characters)) for note in block.rows
            ]
            return block._replace(rows=rows)
        assert isinstance(block, Verbatim)
        lines = block.rows[-min(_LOG_LINES, 2 * most_arms) :]
        return block._replace(rows=[shortened(line, SCREEN_COLUMNS - 2) for line in lines])

    title, tone = headline(census)
    arms = [*([census.baseline] if census.baseline else []), *in_order(census)[:most_arms]]
    names = [len(note.label.text) for note in reasons(census).rows]
    why = reasons(census, SCREEN_COLUMNS - 2 - min(_WIDEST_NAME, max(names, default=0)))
    left_out = {arm.name for arm in in_order(census)[most_arms:]}
    rows = [note for note in why.rows if note.label.text not in left_out][: most_arms + 1]
    shown = {*(arm.name for arm in arms), *(note.label.text for note in rows)}
    named = {arm.name for arm in census.arms} | {arm.name for arm in census.dropped}
    if more := len(named - shown):
        rows.append(Note(Cell("…", "dim"), f"and {counted(more, 'more arm')}, in the report"))
    results = (
        short(decision(census)),
        tables.overview_table(census, arms),
        Notes(why.title, rows),
        short(_warnings(census)),
    )
    window = tuple(map(short, notes.window(census, whole=False)))
    return Page(
        title,
        [_name(census)],
        (*results, *window) if census.restore.complete else (*window, *results[1:2]),
        tone,
        next_commands=next_commands(census, whole=False),
    )


def _first_clauses(text: str, most: int) -> str:
    """Whole ones, unless the first alone is over twice as long."""
    if len(text) <= most:
        return text
    ends = [found.start() for found in re.finditer(r"[.;] ", text[: 2 * most])]
    end = max((end for end in ends if end <= most), default=min(ends, default=None))
    return shortened(text, 2 * most) if end is None else f"{text[:end]}. More in the report."


def _warnings(census: Census) -> Notes:
    """The chosen arm's, then the run's. The window's own are the last of those."""
    chosen = census.recommendation.arm if census.recommendation else None
    own = (text for arm in census.arms if arm.name == chosen for text in arm.warnings)
    # That one came before the outage. Now the line on requests says what happened to them.
    texts = [*own, *(text for text in census.warnings if not text.startswith(WILL_FAIL))]
    if more := len(texts[_WARNINGS + 1 :]):
        texts = [*texts[-_WARNINGS:], f"{more + 1} more are in the report."]
    rows = [Note(Cell("warning", "warn"), text) for text in texts]
    return Notes("", [*rows, *([Note(Cell("replay"), OWN_TEXT)] if census.replay else [])])


def _name(census: Census) -> str:
    what = f"{census.model} in {census.service}" if census.model else census.service
    return f"Census {census.run_id} of {what} on {census.host}"


def _hardware(hardware: Hardware) -> str:
    parts = [name if n == 1 else f"{n} × {name}" for name, n in Counter(hardware.gpus).items()]
    if hardware.driver:
        parts.append(f"driver {hardware.driver}")
    if hardware.cpus:
        parts.append(counted(hardware.cpus, "CPU"))
    if hardware.ram_mib:
        parts.append(f"{format_mib(hardware.ram_mib)} RAM")
    return ", ".join(parts)
