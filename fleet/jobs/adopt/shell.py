"""Following a serve script's variables by reading it. It is never run.

Branches are not weighed: every assignment counts, in order. What needs a command to work out is
unknown, except the usual ways to spell the script's own folder.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from fleet.inventory.names import MAX_VALUE

_NAME = r"[A-Za-z_]\w*"
_ONE_VARIABLE = re.compile(rf'"?\$(?:({_NAME})|\{{({_NAME})(?::?[-=?].*)?\}})"?', re.DOTALL)
_BRACED = re.compile(r"(\w+)(?:(:?[-=?])(.*))?", re.DOTALL)
_SELF = r"(?:0|BASH_SOURCE(?:\[0\])?)"
_OWN_FOLDER = re.compile(rf"(?s)\$\(.*\bdirname\b.*\$\{{?{_SELF}[^/]*|\$\{{{_SELF}%/\*\}}")
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?\s*['\"]?(\w+)['\"]?")
_LEADING = {"export", "readonly", "declare", "local", "then", "else", "do", "if", "{", "!", "-x"}
_CLOSERS = {"$(": ")", "${": "}", '"': '"', "`": "`"}
_MAX_NESTING = 20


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
        if not match or (match[2] and _skip(word.strip('"'), 0) < len(word.strip('"'))):
            return None
        return self.origins.get(name := match[1] or match[2], name)

    def expand(self, word: str, depth: int = 0) -> str | None:
        if word == "~" or word.startswith("~/"):
            word = "$HOME" + word[1:]
        parts = [self._part(part, depth) for part in _parts(word)]
        known = [part for part in parts if part is not None]
        return "".join(known) if parts == known and sum(map(len, known)) <= MAX_VALUE else None

    def path(self, word: str) -> str | None:
        text = self.expand(word)
        return posixpath.normpath(posixpath.join(self.folder, text)) if text else None

    def _part(self, part: str, depth: int) -> str | None:
        if _OWN_FOLDER.fullmatch(part):
            return posixpath.dirname(self.values.get("0") or "") or None
        if part.startswith(("$(", "`")) or depth > _MAX_NESTING:
            return None
        if part.startswith("${"):
            return self._braced(part[2:-1], depth)
        if part.startswith("'"):
            return part[1:-1]
        if part.startswith("$") and part[1:]:
            return self.values.get(part[1:])
        return part.removeprefix("\\")

    def _braced(self, inside: str, depth: int) -> str | None:
        if not (match := _BRACED.fullmatch(inside)):
            return None
        name, operator, default = match.groups()
        if operator and operator[-1] != "?" and self.values.get(name, "") == "":
            return self.expand(default, depth + 1)
        return self.values.get(name)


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
    found = list(statements(text))
    reading.code = "\n".join(" ".join(words) for words in found)
    for words in found:
        rest = _assign(reading, words)
        if rest[:1] in (["."], ["source"]) and rest[1:]:
            _source(reading, rest[1], files)
        elif rest[:1] == ["cd"] and rest[1:]:
            reading.folder = reading.path(rest[-1]) or reading.folder
        reading.outputs += [b for a, b in pairwise(rest) if a == ">"]
        reading.outputs += rest[-1:] if rest[:1] == ["tee"] else []
    return reading


def assigned(text: str) -> set[str]:
    reading = Reading({}, "/")
    for words in statements(text):
        _assign(reading, words)
    return set(reading.values)


def statements(text: str) -> Iterator[list[str]]:
    """Each simple command's words, still quoted. Any redirection of output is the word `>`."""
    text = _without_here_documents(text.removeprefix("\ufeff").replace("\r\n", "\n"))
    text = text.replace("\\\n", "") + "\n"
    words: list[str] = []
    place = 0
    while place < len(text):
        end = place + 1
        if text[place] in "\n;&|()":
            if words:
                yield words
            words = []
        elif text[place] == "#":
            end = text.index("\n", place)
        elif text[place] == ">":
            words += [] if words[-1:] == [">"] else [">"]
        elif text[place] not in " \t":
            end = place
            while end < len(text) and text[end] not in " \t\n;&|()>":
                end = _skip(text, end)
            words.append(text[place:end])
        place = end


def _assign(reading: Reading, words: list[str]) -> list[str]:
    """Applies the leading assignments, and returns the command that follows them."""
    for place, word in enumerate(words):
        if match := re.fullmatch(rf"({_NAME})=(.*)", word, re.DOTALL):
            name, value = match.groups()
            reading.origins[name], reading.values[name] = (
                reading.origin(value),
                reading.expand(value),
            )
        elif match := re.fullmatch(rf'"?\$\{{({_NAME}):?=.*', word, re.DOTALL):
            reading.values[match[1]] = reading.expand(word)
        elif word not in _LEADING and word != ":":
            return words[place:]
    return []


def _source(reading: Reading, word: str, files: Mapping[str, str]) -> None:
    path = reading.path(word)
    reading.sourced.append(Sourced(word, path, reading.origin(word)))
    if path in files:
        for words in statements(files[path or ""]):
            _assign(reading, words)
        # An arm's values are read here, so they win over whatever came before.
        reading.origins.clear()


def _parts(word: str) -> Iterator[str]:
    place, quoted = 0, False
    while place < len(word):
        if word[place] == '"':
            quoted, place = not quoted, place + 1
            continue
        if quoted and word[place] == "'":
            yield "\\'"
            place += 1
            continue
        variable = re.compile(rf"\$(?:{_NAME}|\d)").match(word, place)
        end = variable.end() if variable else _skip(word, place)
        yield word[place:end]
        place = end


def _skip(text: str, place: int) -> int:
    """The end of the character, quotation or substitution that begins here."""
    closers: list[str] = []
    while place < len(text):
        opener = next((o for o in _CLOSERS if text.startswith(o, place)), None)
        if closers and text[place] == closers[-1]:
            closers.pop()
        elif text[place] == "\\":
            place += 1
        elif text[place] == "'" and closers[-1:] != ['"']:
            place = text.find("'", place + 1) % (len(text) + 1)
        elif opener:
            closers.append(_CLOSERS[opener])
            place += len(opener) - 1
        elif text[place] == "(" and closers[-1:] == [")"]:
            closers.append(")")
        place += 1
        if not closers:
            break
    return min(place, len(text))


def _without_here_documents(text: str) -> str:
    kept, end = [], None
    for line in text.split("\n"):
        if end:
            end = None if line.strip() == end else end
            continue
        kept.append(line)
        opened = (
            None if line.lstrip().startswith("#") or "((" in line else _HERE_DOCUMENT.search(line)
        )
        end = opened[1] if opened else None
    return "\n".join(kept)
