"""A report as blocks that the terminal, Markdown and HTML each draw in their own way.

The blocks are named tuples, which cost a quick command less to define than dataclasses.
"""

import shlex
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from fleet.cli.streams import printable
from fleet.cli.views.page_plot import Plot
from fleet.cli.views.page_timeline import Timeline

Tone = Literal["", "good", "warn", "bad", "dim"]

NOTHING = "–"
WITHOUT_DRY = "# The same command, without --dry"
"""What comes after a dry run. The command itself may hold a secret."""


def one_line(text: str) -> str:
    """Escape line breaks, so that text from a host cannot look like a line of the report."""
    breaks = {"\n": "\\n", "\t": "\\t", "\u2028": "\\u2028", "\u2029": "\\u2029"}
    return printable(text).translate(str.maketrans(breaks))


class Cell(NamedTuple):
    text: str
    tone: Tone = ""


class Grid(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    figures_from: int | None = None
    """The first of the columns that hold numbers."""
    caption: str = ""
    keys: int = 1
    """How many of the first columns say which row it is. Each part of a divided table has them."""

    def is_figure(self, column: int) -> bool:
        return self.figures_from is not None and column >= self.figures_from

    def filled(self) -> "Grid":
        """Without the columns that lack figures, and with no rows if only its keys are left."""
        kept = [
            number
            for number in range(len(self.headers))
            if number < self.keys
            or not self.is_figure(number)
            or any(row[number].text not in ("", NOTHING) for row in self.rows)
        ]
        is_empty = len(kept) <= self.keys < len(self.headers)
        rows = [] if is_empty else [[row[number] for number in kept] for row in self.rows]
        return self._replace(headers=[self.headers[number] for number in kept], rows=rows)


class Note(NamedTuple):
    label: Cell
    text: str
    has_code: bool = False
    """What the text has in backticks is a command."""


class Notes(NamedTuple):
    title: str
    rows: Sequence[Note]


class Verbatim(NamedTuple):
    title: str
    rows: Sequence[str]
    indented: bool = True
    are_commands: bool = False
    """On a terminal, a long one goes on after a backslash."""


class Span(NamedTuple):
    series: str
    start: float
    end: float


class Bar(NamedTuple):
    label: str
    spans: Sequence[Span]
    text: str
    mark: float | None = None


class Chart(NamedTuple):
    """Drawn in HTML alone."""

    title: str
    rows: Sequence[Bar]
    series: Sequence[str]
    caption: str = ""

    @property
    def extent(self) -> float:
        ends = [span.end for bar in self.rows for span in bar.spans]
        return max([*ends, *(bar.mark or 0 for bar in self.rows)], default=0) or 1


Drawing = Chart | Plot | Timeline
Block = Grid | Notes | Verbatim | Drawing


class Page(NamedTuple):
    title: str
    """The answer, in one line."""
    subtitle: Sequence[str]
    blocks: Sequence[Block]
    tone: Tone = ""
    """The title's."""
    details: Sequence[Block] = ()
    """They follow the blocks in a document, and on a terminal only with `--verbose`."""
    next_commands: Sequence[str] = ()
    """What to run next. The page ends with them."""

    def brief(self) -> "Page":
        return self._replace(details=())

    def shown(self, *, charts: bool) -> list[Block]:
        ending = Verbatim("Next", self.next_commands, are_commands=True)
        every = (*self.blocks, *self.details, ending)
        blocks = [block.filled() if isinstance(block, Grid) else block for block in every]
        return [b for b in blocks if b.rows and (charts or not isinstance(b, Drawing))]


def labelled(rows: Iterable[tuple[str, str | None]], title: str = "") -> Notes:
    """Notes from labels and texts. A row with no text is left out."""
    return Notes(title, [Note(Cell(label), text) for label, text in rows if text])


def fleet_command(name: str, **options: str | None) -> str:
    """A command to copy into a shell. An option with no value is left out."""
    given = ((f"--{key.replace('_', '-')}", value) for key, value in options.items() if value)
    return shlex.join(("fleet", name, *(word for pair in given for word in pair)))


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1].rstrip()}…"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def figure(value: float | None) -> str:
    """Format a number with three significant digits, or as a whole number from 100 up."""
    if value is None:
        return NOTHING
    if abs(value) >= 99.95 or value == 0:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 9.995 else f"{value:.2f}"
