"""YAML as plain text in mappings and lists, with line numbers and within limits.

No value is given a type here, so `on`, `010` and `22:22` stay as typed. LibYAML's events are read
directly: the limits then hold before anything is built, and 1,000 hosts load in a blink.
"""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import yaml

MAX_DEPTH = 20
MAX_VALUES = 1_000_000
"""With every alias expanded."""

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TOO_DEEP = f"This is nested deeper than the limit of {MAX_DEPTH}."
_NULLS = ("", "~", "null", "Null", "NULL")
# What a web page or an input method leaves where a space was meant: at either end, or after a key.
_UNSEEN = "[\xa0\u2000-\u200b\u202f\u2060\u3000\ufeff]"
_FALSE_SPACE = re.compile(rf"(?:^[- \t]*|: ?){_UNSEEN}|{_UNSEEN}$")


class Blank(str):
    """An empty section or a bare null. As an arm's value it is still the text that was typed."""


class Table(dict[str, Any]):
    def __init__(self) -> None:
        self.lines: dict[str | int, int] = {}


class Items(list[Any]):
    def __init__(self) -> None:
        self.lines: dict[str | int, int] = {}


@dataclass
class Fault(Exception):
    line: int
    cause: str


def parse(text: str) -> Any:
    text = normalised(text)
    loader = _Loader(text)
    try:
        return _Builder(loader).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(text, error) from None
    except yaml.YAMLError:
        raise _character_fault(text) from None
    finally:
        loader.dispose()


def line_of(tree: Any, place: tuple[str | int, ...]) -> int:
    """The line of the deepest part of `place` that the file has."""
    line = 1
    for part in place:
        if part not in getattr(tree, "lines", ()):
            break
        line, tree = tree.lines[part], tree[part]
    return line


class _Builder:
    def __init__(self, loader: Any) -> None:
        self._next = loader.get_event
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def document(self) -> Any:
        found: Any = Blank()
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, 0)
                if not isinstance(found, Blank) and not isinstance(value, Blank):
                    raise Fault(_line(event), "A second YAML document starts here. Keep to one.")
                found = found if isinstance(value, Blank) else value
        return found

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > MAX_DEPTH:
            raise Fault(_line(event), _TOO_DEEP)
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise Fault(_line(event), f"YAML takes {event.tag} for a tag. Put the value in quotes.")
        before = self._values
        self._count(1, event)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._table(depth + 1)
        else:
            value = self._items(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise Fault(
                _line(event),
                f"No anchor &{event.anchor} is complete above this line. "
                "If this is text, put it in quotes.",
            )
        value, size = self._anchors[event.anchor]
        self._count(size, event)
        return value

    def _count(self, values: int, event: Any) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise Fault(
                _line(event), f"With its aliases expanded, the file passes {MAX_VALUES:,} values."
            )

    def _items(self, depth: int) -> Items:
        items = Items()
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            items.lines[len(items)] = _line(event)
            items.append(self._value(event, depth))
        return items

    def _table(self, depth: int) -> Table:
        table = Table()
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key = self._value(event, depth)
            if not isinstance(key, str):
                raise Fault(_line(event), "A key must be text. Put a value with { or [ in quotes.")
            if key in table:
                raise Fault(
                    _line(event), f"{key!r} is given twice: first on line {table.lines[key]}."
                )
            table.lines[str(key)] = _line(event)
            table[str(key)] = self._value(self._next(), depth)
        return _merged(table) if "<<" in table else table


def _scalar(event: Any) -> str:
    text: str = event.value
    if event.style:
        return text
    if not text.isascii() and (found := _FALSE_SPACE.search(text)):
        raise Fault(_line(event), _false_space(found[0]))
    return Blank(text) if text in _NULLS else text


def _false_space(found: str) -> str:
    character = found[-1]
    return (
        f"This line holds a {unicodedata.name(character).lower()} (U+{ord(character):04X}), "
        "which YAML takes for text. Use an ordinary space, or put the value in quotes."
    )


def _merged(table: Table) -> Table:
    line, given = table.lines.pop("<<"), table.pop("<<")
    sources = given if isinstance(given, list) else [given]
    if not all(isinstance(source, Table) for source in sources):
        raise Fault(line, "`<<` merges a mapping, or a list of them: write `<<: *name`.")
    merged = Table()
    for source in (*sources, table):
        for key, value in source.items():
            if key not in merged or source is table:
                merged[key], merged.lines[key] = value, source.lines[key]
    return merged


def normalised(text: str) -> str:
    """With one kind of line end, and spaces for tabs.

    YAML forbids tabs in indentation, but a file indented only with tabs has one meaning.
    """
    text = re.sub(r"\r\n?", "\n", text)
    if "\t" not in text:
        return text
    text = re.sub(r"(?m)^[ \t]+$", "", text)
    if re.search(r"(?m)^\t* +[^\s#]", text):
        return text
    return re.sub(r"(?m)^\t+", lambda tabs: "    " * len(tabs[0]), text)


def _syntax_fault(text: str, error: yaml.MarkedYAMLError) -> Fault:
    mark = error.problem_mark or error.context_mark
    line = mark.line + 1 if mark else 1
    # LibYAML looks ahead, and may meet its own limit before ours is reached.
    if "nesting depth" in str(error.problem):
        return Fault(line, _TOO_DEEP)
    lines = text.split("\n")
    content = "".join(lines[line - 1 : line])
    # YAML reads a key and a false space as one word, and stumbles only on the next line.
    for number in range(max(1, line - 1), min(line, len(lines)) + 1):
        if found := _FALSE_SPACE.search(lines[number - 1].partition("#")[0]):
            return Fault(number, _false_space(found[0]))
    if content.startswith("```"):
        return Fault(line, "This is a Markdown code fence. Delete it, and the one that closes it.")
    if re.match(r" *\t", content):
        return Fault(line, "This line is indented with a tab, and others with spaces. Use spaces.")
    cause = f"This is not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    return Fault(line, f"{cause}. Check the indentation, and quote text with : # {{ [ or %.")


def _character_fault(text: str) -> Fault:
    found = yaml.reader.Reader.NON_PRINTABLE.search(text)
    if not found:
        return Fault(1, "This is not YAML.")
    line = text.count("\n", 0, found.start()) + 1
    return Fault(line, f"This line holds the control character U+{ord(found[0]):04X}.")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
