"""Setting keys in an env file so that every other byte of it stays."""

import re
import shlex
from collections.abc import Collection, Mapping

from fleet.service.editing.shell import SECRET
from fleet.service.editing.text import Char, Text, escape, is_plain

_SHELL_VALUE = rf"""(?:{SECRET}|[^\s'"`\\;&|<>()]|'[^']*'|"(?:[^"`\\(]|\\.)*")*"""
_SYSTEMD_VALUE = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|(?:[^\s'"](?:.*[^\s\\])?)?)"""
_WHOLE_SYSTEMD_VALUE = r"""'([^']*)'|"((?:[^"\\]|\\[\s\S])*)"|((?:[^\\\r\n]|\\[\s\S])*)"""


def set_keys(
    text: str, values: Mapping[str, str], *, sourced: bool, exported: Collection[str] = ()
) -> str:
    """A key is changed where it stands if that is certain to set it, and is otherwise added last.

    `sourced`: a shell reads the file, rather than systemd. `exported`: keys that the server itself
    must see.
    """
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    newline = "\r\n" if "\r\n" in text and not sourced else "\n"
    added = ""
    for key, value in values.items():
        export = "export " if sourced and key in exported else ""
        if found := _assignment(lines, key, sourced=sourced):
            number, match = found
            spelt = _spelt(value, sourced=sourced, like=match["value"])
            lines[number] = f"{match['export'] or export}{match['name']}{spelt}{match['rest']}"
        else:
            added += f"{export}{key}={_spelt(value, sourced=sourced)}{newline}"
    text = "".join(lines)
    if added and text and not text.endswith("\n"):
        text += newline
    # A last line that ends in a backslash would swallow the first new one.
    if added and text.rstrip("\r\n").endswith("\\"):
        text += newline
    return text + added


def systemd_value(file: Text, key: str) -> Text | None:
    """What the key's last assignment gives it."""
    pattern = rf"(?m)^[ \t]*{re.escape(key)}[ \t]*=[ \t]*(?:{_WHOLE_SYSTEMD_VALUE})"
    if not (found := list(re.finditer(pattern, file.value))):
        return None
    group = found[-1].lastindex or 0
    quoting, letter = (("'", "."), ('"', r'\\["\\`$\n]|.'), ("file", r"\\?."))[group - 1]
    parts = re.compile(letter, re.DOTALL).finditer(file.value, *found[-1].span(group))
    return Text.of(Char(p[0][-1], file, *p.span(), quoting) for p in parts if p[0] != "\\\n")


def _assignment(lines: list[str], key: str, *, sourced: bool) -> tuple[int, re.Match[str]] | None:
    """The one line that names the key, if it is a plain assignment that stands alone."""
    mention = re.compile(rf"(?<!\w){key}(?!\w)")
    places = [
        number
        for number, line in enumerate(lines)
        if mention.search(line) and not line.lstrip().startswith("#")
    ]
    if len(places) != 1:
        return None
    [number] = places
    if number and lines[number - 1].rstrip().endswith(("\\", "&&", "||")):
        return None
    shell = (
        rf"(?P<export>export +)?(?P<name>{key}=)(?P<value>{_SHELL_VALUE})(?P<rest>\s+#.*\n?|\s*)"
    )
    systemd = (
        rf"(?P<export>)(?P<name>\s*{key}[ \t]*=[ \t]*)(?P<value>{_SYSTEMD_VALUE})(?P<rest>\s*)"
    )
    match = re.fullmatch(shell if sourced else systemd, lines[number])
    return (number, match) if match else None


def _spelt(value: str, *, sourced: bool, like: str = "") -> str:
    if is_plain(value):
        quote = like[0] if like.startswith(("'", '"')) else ""
        return f"{quote}{value}{quote}"
    return shlex.quote(value) if sourced else '"' + escape(value, '"') + '"'
