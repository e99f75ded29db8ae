"""Setting keys in an env file so that every other byte of it stays."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping

from fleet.service.editing.shell import DECLARING, NAME, Statement, Word, statements, tokens
from fleet.service.editing.text import Char, Splice, Text, escape, is_plain, spliced

_SYSTEMD_VALUE = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|(?:[^\s'"](?:.*[^\s\\])?)?)"""
_WHOLE_SYSTEMD_VALUE = r"""'([^']*)'|"((?:[^"\\]|\\[\s\S])*)"|((?:[^\\\r\n]|\\[\s\S])*)"""


def set_keys(
    text: str, values: Mapping[str, str], *, sourced: bool, exported: Collection[str] = ()
) -> str:
    """A key is changed where it stands, so that what the file derives from it follows.

    `sourced`: a shell reads the file, rather than systemd. `exported`: keys that the server itself
    must see.
    """
    for key, value in values.items():
        if sourced:
            text = _set_for_a_shell(text, key, value, "export " if key in exported else "")
        else:
            text = _set_for_systemd(text, key, value)
    return text


def systemd_value(file: Text, key: str) -> Text | None:
    """What the key's last assignment gives it."""
    pattern = rf"(?m)^[ \t]*{re.escape(key)}[ \t]*=[ \t]*(?:{_WHOLE_SYSTEMD_VALUE})"
    if not (found := list(re.finditer(pattern, file.value))):
        return None
    group = found[-1].lastindex or 0
    quoting, letter = (("'", "."), ('"', r'\\["\\`$\n]|.'), ("file", r"\\?."))[group - 1]
    parts = re.compile(letter, re.DOTALL).finditer(file.value, *found[-1].span(group))
    return Text.of(Char(p[0][-1], file, *p.span(), quoting) for p in parts if p[0] != "\\\n")


def _set_for_a_shell(text: str, key: str, value: str, export: str) -> str:
    line, found = f"{export}{key}={_spelt(value, sourced=True)}\n", list(_assignments(text, key))
    named = re.compile(rf"(?<!\w){key}(?!\w)")
    mentions = [word for _, word in tokens(text) if named.search(word.text)]
    changed = {word for _, word in found}
    if not mentions or any(re.match(rf"{key}\+?=", w.text) for w in set(mentions) - changed):
        return _appended(text, line)
    splices = []
    for statement, word in found:
        lead = export if statement.words == [word] else ""
        spelt = _spelt(value, sourced=True, like=word.text.partition("=")[2])
        splices.append(Splice("", word.start, word.end, f"{lead}{key}={spelt}"))
    text = spliced(text, splices)
    if not any(w == mentions[0] and not (s.conditional or s.function) for s, w in found):
        # Something reads it before it is sure to be set.
        head = re.match(r"(?:#.*\n)*", text)
        assert head
        return head[0] + line + text[head.end() :]
    unexported = any(len(s.words) > 1 and s.words[0].text != "export" for s, _ in found)
    return _appended(text, f"export {key}\n") if export and unexported else text


def _assignments(text: str, key: str) -> Iterator[tuple[Statement, Word]]:
    """Those that last: not an array's, and not one for a single command."""
    for statement in statements(text):
        words = statement.words
        alone = all(re.match(rf"{NAME}\+?=", word.text) for word in words)
        for word in words if alone or words[0].text in DECLARING else ():
            if re.match(rf"{key}\+?=", word.text) and word not in statement.items:
                yield statement, word


def _set_for_systemd(text: str, key: str, value: str) -> str:
    found = list(re.finditer(rf"(?m)(?<!\\\n)(?<!\\\r\n)^[ \t]*{key}[ \t]*=[ \t]*", text))
    whole = re.compile(rf"{_SYSTEMD_VALUE}(?=[ \t\r]*$)", re.MULTILINE)
    if found and (old := whole.match(text, found[-1].end())):
        return text[: old.start()] + _spelt(value, sourced=False, like=old[0]) + text[old.end() :]
    newline = "\r\n" if "\r\n" in text else "\n"
    return _appended(text, f"{key}={_spelt(value, sourced=False)}{newline}")


def _appended(text: str, line: str) -> str:
    newline = "\r\n" if line.endswith("\r\n") else "\n"
    if text and not text.endswith("\n"):
        text += newline
    # A last line that ends in a backslash would swallow the new one.
    return text + (newline if text.rstrip("\r\n").endswith("\\") else "") + line


def _spelt(value: str, *, sourced: bool, like: str = "") -> str:
    if is_plain(value):
        quote = like[0] if like.startswith(("'", '"')) else ""
        return f"{quote}{value}{quote}"
    return shlex.quote(value) if sourced else '"' + escape(value, '"') + '"'
