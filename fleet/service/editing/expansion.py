"""What a shell or systemd makes of a word, without running anything."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping

from fleet.inventory.names import MAX_VALUE
from fleet.service.editing.shell import NAME, Word, skip
from fleet.service.editing.text import UNKNOWN, Argument, Char, Text

_VARIABLE = re.compile(rf"\$({NAME}|[\d@*#?$!-])")
_BRACED = re.compile(r"\$\{(\w+|[@*])(?:\[[0@*]\])?(?:(:?[-=?+]|%/\*)(.*))?\}", re.DOTALL)
_HELPER = re.compile(
    r"(?:\$\(|`)\s*(dirname|realpath|readlink -[fem]|command -v|which|cd(?: -P)?|pwd)"
    r"(?: --)? *(.*?)(?: *[\d&]?> */dev/null| 2>&1)* *(?:(?:&&|;) *pwd(?: -[PL])?)?\s*[)`]"
)
_IN_WORDS = re.compile(r"\$\$|\$\{(\w+)\}|.", re.ASCII | re.DOTALL)
_IN_LIST = re.compile(r"""(?:\\.|"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?|[^ \t\r\n])+""", re.DOTALL)
_MAX_NESTING = 20

Variables = MutableMapping[str, Text]


def expand(holder: Text, start: int, end: int, variables: Variables, depth: int = 0) -> Text:
    return Text.of(_chars(holder, start, end, variables, depth))


def _chars(holder: Text, place: int, end: int, variables: Variables, depth: int) -> Iterator[Char]:
    text, quoting, first = holder.value, "shell", place
    while place < end:
        char, stop = text[place], place + 1
        if char == '"':
            quoting = "shell" if quoting == '"' else '"'
        elif quoting == "shell" and text.startswith(("'", "$'"), place):
            stop, quote = skip(text, place), "'" if char == "'" else "$'"
            pattern = re.compile(r"(?s)." if quote == "'" else r"(?s)\\?.")
            for part in pattern.finditer(text, place + len(quote), stop - 1):
                known = part[0][:-1] == "" or part[0][-1] in "\\'\""
                yield Char(part[0][-1] if known else UNKNOWN, holder, *part.span(), quote)
        elif text.startswith(("\\\n", "\\\r\n"), place):
            stop = skip(text, place)
        elif char == "\\" and stop < end and (quoting == "shell" or text[stop] in '"\\`$'):
            stop += 1
            yield Char(text[place + 1], holder, place, stop, quoting)
        elif text.startswith(("${", "$(", "`"), place) or _VARIABLE.match(text, place, end):
            name = _VARIABLE.match(text, place, end)
            stop = name.end() if name else min(skip(text, place), end)
            inner = (
                variables.get(name[1]) if name else _value(holder, place, stop, variables, depth)
            )
            yield from _through(inner, Char(UNKNOWN, holder, place, stop, quoting))
        elif place == first and text[place : min(place + 2, end)] in ("~", "~/"):
            yield from _through(variables.get("HOME"), Char(UNKNOWN, holder, place, stop, quoting))
        else:
            yield Char(char, holder, place, stop, quoting)
        place = stop


def _through(inner: Text | None, use: Char) -> Iterable[Char]:
    """A script can double a value line after line, so one that is too long counts as unknown."""
    return [use] if inner is None or len(inner.value) > MAX_VALUE else _traced(inner, use)


def _traced(inner: Text, use: Char) -> Iterator[Char]:
    for place, value in enumerate(inner.value):
        unsure = bool(inner.chars) and inner.chars[place].unsure
        yield Char(value, use.holder, use.start, use.end, use.quoting, inner, place, unsure)


def _value(holder: Text, start: int, end: int, variables: Variables, depth: int) -> Text | None:
    """Of `${...}`, and of the commands with which scripts find their own folder or a program."""
    if depth > _MAX_NESTING:
        return None
    if helper := _HELPER.fullmatch(holder.value, start, end):
        path = expand(holder, *helper.span(2), variables, depth + 1).value
        if helper[1] == "dirname":
            return Text(posixpath.dirname(path) or (UNKNOWN if UNKNOWN in path else "."))
        if helper[1] in ("command -v", "which"):
            return Text(path)
        folder = variables.get("PWD", Text(UNKNOWN)).value
        return Text(posixpath.normpath(posixpath.join(folder, path)))
    if not (braced := _BRACED.fullmatch(holder.value, start, end)):
        return None
    value, operator = variables.get(braced[1]), braced[2] or "?"
    if operator == "%/*":
        return value and Text(value.value.rpartition("/")[0] or value.value)
    is_set = value is not None and (value.value != "" or ":" not in operator)
    if operator[-1] == "+":
        return _default(braced, holder, variables, depth) if is_set else Text("")
    if operator[-1] == "?" or is_set:
        return value
    value = _default(braced, holder, variables, depth)
    if operator[-1] == "=":
        variables[braced[1]] = value
    return value


def _default(braced: re.Match[str], holder: Text, variables: Variables, depth: int) -> Text:
    chars = _chars(holder, *braced.span(3), variables, depth + 1)
    return Text.of(char._replace(quoting="brace") for char in chars)


def arguments(holder: Text, word: Word, variables: Variables) -> list[Argument]:
    """The word, split where a variable that is not quoted holds spaces."""
    text = expand(holder, word.start, word.end, variables)
    loose = (c.inner and c.quoting == "shell" and c.value in " \t\n" for c in text.chars)
    shape = "".join(" " if is_loose else "x" for is_loose in loose)
    if " " not in shape and (shape or not word.text.startswith("$")):
        return [Argument(text, holder, word.start, word.end)]
    return [
        Argument(Text.of(text.chars[part.start() : part.end()]), text, *part.span(), "split")
        for part in re.finditer("x+", shape)
    ]


def unit_arguments(words: Text, variables: Mapping[str, Text]) -> Iterator[Argument]:
    """As systemd expands the words of ExecStart=, which are joined by NUL here."""
    start = 0
    for word in words.value.split("\0"):
        end = start + len(word)
        if re.fullmatch(rf"\${NAME}", word):
            value = variables.get(word[1:], Text(""))
            for part in _IN_LIST.finditer(value.value):
                yield Argument(Text.of(_unquoted(value, *part.span())), value, *part.span(), "list")
        else:
            chars: list[Char] = []
            for part in _IN_WORDS.finditer(words.value, start, end):
                use = Char(part[0][0], words, *part.span(), "words")
                chars += _traced(variables.get(part[1], Text("")), use) if part[1] else [use]
            yield Argument(Text.of(chars), words, start, end, "words")
        start = end + 1


def _unquoted(holder: Text, start: int, end: int) -> Iterator[Char]:
    quote = ""
    for part in re.compile(r"(?s)\\?.").finditer(holder.value, start, end):
        if part[0] in ("'", '"') and quote in ("", part[0]):
            quote = "" if quote else part[0]
        else:
            yield Char(part[0][-1], holder, *part.span(), "quoted" if quote else "list")
