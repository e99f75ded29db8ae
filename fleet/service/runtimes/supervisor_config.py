"""Changing `command=` and `environment=` in a section of supervisord's configuration.

Only the places of words are found here. What they mean is for supervisor's own parser to say.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher

from fleet.service.definition import Definition
from fleet.service.editing.text import CannotEdit, Splice, is_plain, spliced

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_COMMENT = re.compile(r"(?:^|(?<=\s))[;#].*")
_KEY = re.compile(r"\s*([^=:]*?)\s*[=:]")
_WORD = re.compile(r"""(?:[^\s"'\\]|\\.|"(?:[^"\\]|\\.)*"|'[^']*')+""", re.DOTALL)
_PAIR = re.compile(r"""(\w+)\s*=\s*("[^"]*"|'[^']*'|[^\s,]+)""")
_REFERENCE = re.compile(r"\$\$|\$\{(\w+)\}|^\$(\w+)$")
BY_HAND = "Make this change by hand, and apply it with `supervisorctl update`."


def edited(text: str, section: str, now: Definition, wanted: Definition) -> str:
    """Every other byte stays."""
    changed = {k: v for k, v in wanted.environment.items() if now.environment.get(k) != v}
    if wanted.words != now.words:
        text = spliced(text, _word_splices(_value(text, section, "command"), now.words, wanted))
    return spliced(text, _variable_splices(text, section, changed)) if changed else text


def _value(text: str, section: str, key: str) -> str:
    """The text up to the end of a key's value, with blanks for all else. Empty if it has none."""
    spans: list[tuple[int, str]] = []
    inside = wanted = False
    depth: int | None = None
    for line in _LINE.finditer(text):
        code = _COMMENT.sub("", line[0]).rstrip()
        indent = len(code) - len(code.lstrip())
        if not code:
            continue
        if depth is not None and indent > depth:
            spans += [(line.start(), code)] if wanted else []
        elif header := re.match(r"\s*\[(.+)\]", code):
            inside, depth = header[1] == section, None
        elif found := _KEY.match(code):
            wanted, depth = inside and found[1].lower() == key, indent
            spans = [(line.start() + found.end(), code[found.end() :])] if wanted else spans
    value = ""
    for start, code in spans:
        value += re.sub(r"[^\r\n]", " ", text[len(value) : start]) + code
    return value


def _word_splices(value: str, old: Sequence[str], wanted: Definition) -> Iterator[Splice]:
    places = list(_WORD.finditer(value))
    if len(places) != len(old):
        raise CannotEdit("its `command=` does not show each of its words", BY_HAND)
    matcher = SequenceMatcher(a=old, b=wanted.words, autojunk=False)
    for kind, first, last, new_first, new_last in matcher.get_opcodes():
        if kind == "equal":
            continue
        new = [_spelt(word) for word in wanted.words[new_first:new_last]]
        for number, word in zip(range(first, last), new, strict=False):
            yield Splice("", *places[number].span(), word)
        for number in range(first + len(new), last):
            start, end = places[number].span()
            # The space before it goes too, unless that is the indent of a continued line.
            before = value[places[number - 1].end() : start] if number else "\n"
            yield Splice("", start - (0 if before.strip(" \t") else len(before)), end, "")
        if more := " ".join(new[last - first :]):
            end = places[last - 1].end() if last else places[0].start()
            yield Splice("", end, end, f" {more}" if last else f"{more} ")


def _spelt(word: str) -> str:
    """From a word of a `Definition`."""
    bare = _REFERENCE.sub(lambda found: "x" if found[1] or found[2] else "$", word)
    text = _REFERENCE.sub(
        lambda found: "$" if found[0] == "$$" else f"%(ENV_{found[1] or found[2]})s",
        word.replace("%", "%%"),
    )
    return text if bare and is_plain(bare) else shlex.quote(text)


def _variable_splices(text: str, section: str, variables: Mapping[str, str]) -> Iterator[Splice]:
    value = _value(text, section, "environment")
    pairs = {pair[1]: pair for pair in _PAIR.finditer(value)}
    for name in variables.keys() & pairs.keys():
        yield Splice("", *pairs[name].span(2), _quoted(variables[name], pairs[name][2]))
    added = ",".join(f"{k}={_quoted(v)}" for k, v in variables.items() if k not in pairs)
    if added and value:
        comma = "," if pairs and not value.endswith(",") else ""
        yield Splice("", len(value), len(value), comma + added)
    elif added:
        command = _value(text, section, "command")
        rest = re.match(r"[^\r\n]*", text[len(command) :])
        end = len(command) + (rest.end() if rest else 0)
        indents = re.findall(r"(?im)^([ \t]*)command\s*[=:]", text[:end]) or [""]
        ending = "\r\n" if "\r\n" in text else "\n"
        yield Splice("", end, end, f"{ending}{indents[-1]}environment={added}")


def _quoted(value: str, old: str = '"') -> str:
    """As the old value was, where that can hold the new one."""
    if old[0] not in "\"'" and re.fullmatch(r"[\w/.+:-]+", value, re.ASCII):
        return value
    quote = "'" if '"' in value or (old[0] == "'" and "'" not in value) else '"'
    return quote + value.replace("%", "%%") + quote
