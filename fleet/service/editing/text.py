"""Text that knows where each character is written, so that a change can be carried back there."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from fleet.errors import Refused
from fleet.service.editing.shell import SECRET

UNKNOWN = "\0"
"""Stands for what only running the script would show."""
WORDS = "the command"
"""The root that holds a definition's words, joined by NUL. A variable's root is `$NAME`."""
_PLAIN = re.compile(rf"(?:[\w@%+=:,./-]|{SECRET})*", re.ASCII)
_ESCAPED = {'"': r'["\\`$]', "$'": r"['\\]", "file": r"""["'\\]"""}


class CannotEdit(Refused):
    """No change to the definition can be seen to have the effect that was asked for."""

    @classmethod
    def because(cls, reason: str) -> "CannotEdit":
        return cls(reason, fix="Write the server's command and flags out in the unit or a script.")


class Splice(NamedTuple):
    root: str
    start: int
    end: int
    new: str


class Char(NamedTuple):
    value: str
    holder: "Text"
    start: int
    end: int
    quoting: str
    inner: "Text | None" = None
    """The value of the variable that it came from, in which it stands at `place`."""
    place: int = 0
    unsure: bool = False
    """It was assigned in a branch."""


@dataclass(frozen=True, eq=False)
class Text:
    value: str
    chars: tuple[Char, ...] = ()
    root: str | None = None

    @classmethod
    def of(cls, chars: Iterable[Char]) -> "Text":
        chars = tuple(chars)
        return cls("".join(char.value for char in chars), chars)

    @property
    def unsure(self) -> bool:
        return any(char.unsure for char in self.chars)

    def write(self, start: int, end: int, new: str) -> list[Splice]:
        """A variable that is replaced whole is replaced where it is used, else where it is set."""
        if self.root:
            return [Splice(self.root, start, end, new)]
        if not self.chars:
            raise CannotEdit.because("its command is built from text that is written nowhere")
        if start == end:
            char = self.chars[max(start - 1, 0)]
            if char.inner and start and char.place + 1 < len(char.inner.value):
                return char.inner.write(char.place + 1, char.place + 1, new)
            place = char.end if start else char.start
            return char.holder.write(place, place, escape(new, char.quoting))
        splices = []
        for _, run in groupby(self.chars[start:end], lambda c: (c.quoting, c.inner and c.start)):
            splices += _write_run(list(run), new)
            new = ""
        return splices


def _write_run(run: list[Char], new: str) -> list[Splice]:
    first, last = run[0], run[-1]
    # A variable that holds only the flags to drop is emptied, and stays in use.
    emptied = not new and first.quoting == "shell" and any(char.value == " " for char in run)
    if not first.inner or (len(run) == len(first.inner.value) and not emptied):
        return first.holder.write(first.start, last.end, escape(new, first.quoting))
    if first.quoting == "shell" and re.search(r"[\s*?\[]", new):
        raise CannotEdit.because(f"{new!r} would not stay whole in a variable that is split")
    return first.inner.write(first.place, last.place + 1, new)


@dataclass(frozen=True, eq=False)
class Argument:
    """A word as a program gets it, and the place in a list of words where it is written."""

    text: Text
    holder: Text
    start: int
    end: int
    quoting: str = "shell"
    """That of the list: `shell`, `words`, systemd's `list`, or a `split` variable's."""

    @property
    def value(self) -> str:
        return self.text.value

    @property
    def written(self) -> str:
        return self.holder.value[self.start : self.end]

    def replaced(self, new: str, keep: str = "") -> list[Splice]:
        """`keep` is how it begins, and still will: `--flag=`."""
        if keep and self.written.startswith(keep):
            return replace(self, start=self.start + len(keep)).replaced(new)
        quote, new = self.written[:1], keep + new
        if quote in ("'", '"') and self.quoting in ("shell", "list"):
            spelt = quote + escape(new, quote if self.quoting == "shell" else "quoted") + quote
        else:
            spelt = self._spelt(new)
        return self.holder.write(self.start, self.end, spelt)

    def beside(self, words: Sequence[str], *, before: bool = False) -> list[Splice]:
        if not words:
            return []
        if self.quoting == "split":
            raise CannotEdit.because(f"no word can be put beside {self.value} in its variable")
        gap = "\0" if self.quoting == "words" else " "
        new = gap.join(map(self._spelt, words))
        if before:
            return self.holder.write(self.start, self.start, new + gap)
        return self.holder.write(self.end, self.end, gap + new)

    def _spelt(self, word: str) -> str:
        return escape(word, self.quoting) or ("" if self.quoting == "words" else '""')


def removed(arguments: Sequence[Argument]) -> list[Splice]:
    """With the space beside them, and with their line if they have it to themselves."""
    splices = []
    for holder, group in groupby(arguments, lambda argument: argument.holder):
        run, text = list(group), holder.value
        spans = [(run[0].start, run[0].end)]
        for argument in run[1:]:
            joined = re.fullmatch(r"[\s\\\0]+", text[spans[-1][1] : argument.start])
            spans.append((spans.pop()[0] if joined else argument.start, argument.end))
        for start, end in spans:
            gap = "\0" if run[0].quoting == "words" else " \t"
            splices += holder.write(*_with_space(text, start, end, gap), "")
    return splices


def _with_space(text: str, start: int, end: int, gap: str) -> tuple[int, int]:
    if gap == "\0":
        return start - 1, end
    before, after = text[:start].rstrip(gap), text[end:].lstrip(gap)
    if before.endswith("\n"):
        if before.endswith(("\\\n", "\\\r\n")) and after[:1] in "\r\n":
            return len(before.rstrip("\r\n")[:-1].rstrip(gap)), end
        if line_end := re.match(r"\\?\r?\n", after):
            return len(before), len(text) - len(after) + line_end.end()
    elif before and len(before) < start:
        return len(before), end
    return start, len(text) - len(after)


def escape(new: str, quoting: str) -> str:
    if is_plain(new) or quoting == "split":
        return new
    if quoting == "brace" or (quoting == "file" and "\n" in new):
        raise CannotEdit.because(f"{new!r} cannot be quoted where it would stand")
    if quoting == "words":
        return new.replace("$", "$$")
    if quoting == "shell":
        return shlex.quote(new)
    if quoting == "'":
        return new.replace("'", "'\"'\"'")
    escaped = re.sub(_ESCAPED.get(quoting, r"""["'\\]"""), r"\\\g<0>", new)
    return f'"{escaped}"' if quoting == "list" else escaped


def is_plain(text: str) -> bool:
    return _PLAIN.fullmatch(text) is not None


def spliced(text: str, splices: Iterable[Splice]) -> str:
    limit = len(text)
    for root, start, end, new in sorted(set(splices), reverse=True):
        if end > limit:
            raise CannotEdit.because(f"one place in {root} would need two different changes")
        text, limit = text[:start] + new + text[end:], start
    return text
