"""A page on a terminal or in a pipe. A narrow one folds text and never cuts it."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fleet.cli.views.page import Block, Cell, Grid, Notes, Page, Verbatim, one_line

_STYLES = {"": "", "good": "green", "warn": "yellow", "bad": "bold red", "dim": "dim"}
_WIDEST_LABEL = 24
_NARROWEST_NAME = 12
_GAP = 2


@dataclass(frozen=True)
class TextPage:
    page: Page

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for part in self._parts(options.max_width):
            for segments in console.render_lines(part, options, pad=False):
                line = Text.assemble(*((s.text, s.style or "") for s in segments))
                line.rstrip()
                yield line

    def _parts(self, width: int) -> Iterator[RenderableType]:
        yield _text(self.page.title, "bold")
        yield from (_text(line, "dim") for line in self.page.subtitle)
        for block in self.page.shown(charts=False):
            yield Text()
            if block.title:
                yield _text(block.title, "bold")
            yield from _draw(block, width)


def _text(text: str, style: str = "") -> Text:
    return Text(one_line(text), style=style, overflow="fold")


def _cell(cell: Cell) -> Text:
    return _text(cell.text, _STYLES[cell.tone])


def _draw(block: Block, width: int) -> Iterator[RenderableType]:
    if isinstance(block, Grid):
        yield _grid(block, width)
        if block.caption:
            yield _text(block.caption, "dim")
    elif isinstance(block, Notes):
        yield _notes(block)
    elif isinstance(block, Verbatim):
        yield from (Padding(_text(line), (0, 0, 0, _GAP)) for line in block.rows)


def _grid(grid: Grid, width: int) -> Table:
    rows = [[_cell(cell) for cell in row] for row in grid.rows]
    headers = [_text(header) for header in grid.headers]
    widths = [max(text.cell_len for text in column) for column in zip(headers, *rows, strict=True)]
    # Names fold first, while the other columns leave them enough to be read.
    only_names_fold = sum(widths[1:]) + _GAP * len(widths[1:]) + _NARROWEST_NAME <= width
    table = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False, header_style="underline")
    for number, header in enumerate(headers):
        table.add_column(
            header,
            justify="right" if grid.is_figure(number) else "left",
            overflow="fold",
            no_wrap=only_names_fold and number > 0,
        )
    for row in rows:
        table.add_row(*row)
    return table


def _notes(notes: Notes) -> Table:
    table = Table.grid(padding=(0, _GAP, 0, 0))
    table.add_column(overflow="fold", max_width=_WIDEST_LABEL)
    table.add_column(overflow="fold")
    for note in notes.rows:
        table.add_row(_cell(note.label), _text(note.text))
    return table
