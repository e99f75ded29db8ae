"""A page in GitHub's Markdown."""

import re
from collections.abc import Iterable, Iterator

from fleet.cli.views.page import Block, Grid, Note, Notes, Page, Verbatim, one_line

_MARKUP = re.compile(
    r"[\\`*\[\]<>|#~&$@]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # Inside a word, as in q8_0, an underscore is no markup.
    r"|:(?=[/a-z+]|\d{3,}:)|(?<!\d):(?=\d+:)|(?<=www)\."  # Bare links and emoji, but not a time.
    r"|^[-+=](?!\d)"
)
_NUMBERED = re.compile(r"^(\d+)([.)])(?=\s|$)")


def markdown_page(page: Page) -> str:
    parts = [f"# {escaped(page.title)}", *map(escaped, page.subtitle)]
    for block in page.shown(charts=False):
        if block.title:
            parts.append(f"## {escaped(block.title)}")
        parts.append("\n".join(_draw(block)))
    return "\n\n".join(parts) + "\n"


def escaped(text: str) -> str:
    return _NUMBERED.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", one_line(text).strip()))


def _draw(block: Block) -> Iterator[str]:
    if isinstance(block, Grid):
        yield _row(map(escaped, block.headers))
        yield _row("--:" if block.is_figure(n) else "---" for n in range(len(block.headers)))
        yield from (_row(escaped(cell.text) for cell in row) for row in block.rows)
        if block.caption:
            yield f"\n{escaped(block.caption)}"
    elif isinstance(block, Notes):
        yield from (f"- {escaped(n.label.text)}: {_note(n)}" for n in block.rows)
    elif isinstance(block, Verbatim):
        lines = [one_line(line) for line in block.rows]
        fence = "`" + max(["``", *re.findall("`+", " ".join(lines))], key=len)
        yield from (f"{fence}text", *lines, fence)


def _note(note: Note) -> str:
    """With an odd backtick, one is part of a command, and nothing can be told apart."""
    parts = one_line(note.text).strip().split("`")
    if not note.has_code or len(parts) % 2 == 0 or "" in parts[1:-1]:
        return escaped(note.text)
    return "".join(
        f"`{part}`" if number % 2 else _MARKUP.sub(r"\\\g<0>", part)
        for number, part in enumerate(parts)
    )


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
