"""Which outside variable decides each of a serve script's values.

Branches are not weighed: every assignment counts, in order.
"""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fleet.inventory.names import MAX_VALUE
from fleet.service.editing.expansion import expand
from fleet.service.editing.shell import NAME, Statement, skip, statements
from fleet.service.editing.text import UNKNOWN, Text

_ONE_VARIABLE = re.compile(rf'"?\$(?:({NAME})|\{{({NAME})(?::?[-=?].*)?\}})"?', re.DOTALL)
_LEADING = {"export", "readonly", "declare", "local", "-x", ":"}


@dataclass(frozen=True)
class Sourced:
    written: str
    path: str | None
    variable: str | None
    """The variable that would make the script read another file."""


@dataclass
class Reading:
    values: dict[str, str | None]
    """None: it is set, to something that cannot be worked out."""
    folder: str
    origins: dict[str, str | None] = field(default_factory=dict)
    """For what the script assigns: the outside variable that decides it, or None."""
    sourced: list[Sourced] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    """The words to which it redirects or tees."""
    code: str = ""
    """Without comments."""

    def origin(self, word: str) -> str | None:
        """The variable through which an arm can set this whole word."""
        match = _ONE_VARIABLE.fullmatch(word)
        if not match or (match[2] and skip(word.strip('"'), 0) < len(word.strip('"'))):
            return None
        return self.origins.get(name := match[1] or match[2], name)

    def expand(self, word: str) -> str | None:
        known = {"PWD": self.folder, "BASH_SOURCE": self.values.get("0")} | self.values
        names = {"PWD", "HOME", *re.findall(r"\w+", word)} & set(known)
        variables = {name: Text(UNKNOWN if (v := known[name]) is None else v) for name in names}
        text = expand(Text(word), 0, len(word), variables).value
        return None if UNKNOWN in text or len(text) > MAX_VALUE else text

    def path(self, word: str) -> str | None:
        text = self.expand(word)
        return posixpath.normpath(posixpath.join(self.folder, text)) if text else None


def read_script(
    text: str,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    folder: str,
    files: Mapping[str, str],
) -> Reading:
    """`arguments` begin with $0. `files` holds the text of those that it sources, where known."""
    numbered = {str(number): word for number, word in enumerate(arguments)}
    reading = Reading({**environment, **numbered}, folder)
    found = statements(text)
    reading.code = "\n".join(" ".join(_written(statement)) for statement in found)
    for statement in found:
        rest = _assign(reading, statement)
        if rest[:1] in (["."], ["source"]) and rest[1:]:
            _source(reading, rest[1], files)
        elif rest[:1] == ["cd"] and rest[1:]:
            reading.folder = reading.path(rest[-1]) or reading.folder
        reading.outputs += [word.text for word in statement.outputs]
        reading.outputs += rest[-1:] if rest[:1] == ["tee"] else []
    return reading


def assigned(text: str) -> set[str]:
    reading = Reading({}, "/")
    for statement in statements(text):
        _assign(reading, statement)
    return set(reading.values)


def _assign(reading: Reading, statement: Statement) -> list[str]:
    """Applies the leading assignments, and returns the command that follows them."""
    words = [word.text for word in statement.words if word not in statement.items]
    for place, word in enumerate(words):
        if match := re.fullmatch(rf"({NAME})=(.*)", word, re.DOTALL):
            name, value = match.groups()
            reading.origins[name], reading.values[name] = (
                reading.origin(value),
                reading.expand(value),
            )
        elif match := re.fullmatch(rf'"?\$\{{({NAME}):?=.*', word, re.DOTALL):
            reading.values[match[1]] = reading.expand(word)
        elif word not in _LEADING:
            return words[place:]
    return []


def _source(reading: Reading, word: str, files: Mapping[str, str]) -> None:
    path = reading.path(word)
    reading.sourced.append(Sourced(word, path, reading.origin(word)))
    if path in files:
        for statement in statements(files[path or ""]):
            _assign(reading, statement)
        # An arm's values are read here, so they win over whatever came before.
        reading.origins.clear()


def _written(statement: Statement) -> list[str]:
    items = [item for items in statement.items.values() for item in items]
    return [word.text for word in (*statement.words, *items, *statement.outputs)]
