"""Changing a list of words where a file spells them, with as few edits as will do."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise

from fleet.engines.flags import is_flag

Edit = tuple[int, int, str]
"""The text between two places, and what it becomes."""

_TOKEN = re.compile(r"""(?:\$\{[^}]*\}|"(?:[^"\\]|\\.)*"|'[^']*'|\\\S|[^\s"'\\])+""", re.DOTALL)


@dataclass(frozen=True)
class FileToken:
    """A stretch of a file, and the words that it stands for."""

    start: int
    end: int
    words: tuple[str, ...]
    cut: tuple[int, int]
    """What goes when it is removed."""
    after: int
    """Where words that follow it are put."""
    spell: Callable[[str], str]
    gap: Callable[[str], str]
    """What goes before a new word."""


def in_a_line(
    text: str,
    start: int,
    end: int,
    read: Callable[[str], Sequence[str]],
    spell: Callable[[str], str],
) -> list[FileToken]:
    """A command line, perhaps folded. A new flag is set off as the last one was."""
    matches = list(_TOKEN.finditer(text, start, end))
    pairs = list(pairwise(matches))
    gaps = [text[before.end() : match.start()] for before, match in pairs if is_flag(match[0])]
    before_a_flag = gaps[-1] if gaps else " "
    found = []
    for number, match in enumerate(matches):
        if number:
            cut = matches[number - 1].end(), match.end()
        else:
            cut = match.start(), matches[1].start() if pairs else match.end()
        found.append(
            FileToken(
                *(match.start(), match.end(), tuple(read(match[0])), cut, match.end(), spell),
                gap=lambda word: before_a_flag if is_flag(word) else " ",
            )
        )
    return found


def words_by_token(tokens: Sequence[FileToken], wanted: Sequence[str]) -> list[list[str]]:
    """For each token, the words that it should stand for."""
    owners = [number for number, token in enumerate(tokens) for _ in token.words]
    old = [word for token in tokens for word in token.words]
    found: list[list[str]] = [[] for _ in tokens]
    for _, start, end, new_start, new_end in SequenceMatcher(
        None, old, wanted, False
    ).get_opcodes():
        for offset, word in enumerate(wanted[new_start:new_end]):
            place = max(0, min(start + offset, end - 1))
            found[owners[place] if owners else -1].append(word)
    return found


def token_edits(token: FileToken, words: Sequence[str]) -> Iterator[Edit]:
    kept = len(token.words)
    if tuple(words[:kept]) != token.words:
        if not words:
            yield *token.cut, ""
            return
        yield token.start, token.end, token.spell(words[0])
        kept = 1
    if more := words[kept:]:
        yield token.after, token.after, "".join(token.gap(w) + token.spell(w) for w in more)


def with_words(text: str, tokens: Sequence[FileToken], wanted: Sequence[str]) -> str:
    pairs = zip(tokens, words_by_token(tokens, wanted), strict=True)
    return edited(text, [edit for token, words in pairs for edit in token_edits(token, words)])


def edited(text: str, edits: Iterable[Edit]) -> str:
    parts, place = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        parts += [text[place:start], new]
        place = max(place, end)
    return "".join(parts) + text[place:]


def line_end(text: str, place: int) -> int:
    ending = re.compile(r"\r?\n|\Z").search(text, place)
    assert ending
    return ending.start()


def newline_of(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
