"""A unit drop-in that sets variables, or restates the command with other flags."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fleet.engines import flags
from fleet.engines.commandline import FlagEdit
from fleet.host.command import REDACTED
from fleet.jobs.promote.envfile import Edit
from fleet.service.unit_words import quoted, unexpanded
from fleet.window.change import Piece, Word

_HEAD = "# Written by `fleet promote`. `fleet rollback` removes it.\n[Service]\n"


def drop_in(
    exec_start: Sequence[str],
    variables: Mapping[str, str],
    edits: Sequence[FlagEdit],
    binary: str | None,
    wrapper: int = 0,
) -> Edit:
    """The first `wrapper` words of the command are not the server's."""
    pieces: list[Piece] = [_HEAD]
    pieces += (f"Environment={quoted(f'{name}={value}')}\n" for name, value in variables.items())
    if edits or binary:
        pieces += ("ExecStart=\nExecStart=", *_command(exec_start, edits, binary, wrapper), "\n")
    shown = "".join(quoted(exec_start[p.index]) if isinstance(p, Word) else str(p) for p in pieces)
    return Edit(tuple(pieces), tuple(f"+{line}" for line in shown.splitlines()))


def _command(
    exec_start: Sequence[str], edits: Sequence[FlagEdit], binary: str | None, wrapper: int
) -> Iterator[Piece]:
    """A word that holds a secret is known only to the host, so it travels as its number."""
    words = [f"{word}\0{n}" if REDACTED in word else word for n, word in enumerate(exec_start)]
    if binary:
        words[wrapper] = binary
    literal = (replace(edit, add=tuple(map(unexpanded, edit.add))) for edit in edits)
    for place, word in enumerate((*words[:wrapper], *flags.edited(words[wrapper:], literal))):
        if place:
            yield " "
        yield Word(int(word.rpartition("\0")[2])) if "\0" in word else quoted(word)
