"""Setting keys in an env file so that every other byte of it stays."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from fleet.host.command import REDACTED
from fleet.window.change import Lines, Piece

_SHELL_VALUE = r"""(?:[^\s'"`\\;&|<>()]|'[^']*'|"(?:[^"`\\(]|\\.)*")*"""
_SYSTEMD_VALUE = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|(?:[^\s'"](?:.*[^\s\\])?)?)"""
_PLAIN = re.compile(r"[\w@%+=:,./-]*", re.ASCII)


@dataclass(frozen=True)
class Edit:
    pieces: tuple[Piece, ...]
    diff: tuple[str, ...]
    """The changed lines alone: those around them may hold secrets."""


def set_keys(
    text: str, values: Mapping[str, str], *, sourced: bool, exported: Collection[str] = ()
) -> Edit:
    """A key is changed where it stands if that is certain to set it, and is otherwise added last.

    `sourced`: a shell reads the file, rather than systemd. `exported`: keys that the server itself
    must see.
    """
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    replaced: dict[int, str] = {}
    added: list[str] = []
    for key, value in values.items():
        export = "export " if sourced and key in exported else ""
        if found := _assignment(lines, key, sourced=sourced):
            number, match = found
            spelt = _spelt(value, sourced=sourced, like=match["value"])
            replaced[number] = f"{match['export'] or export}{match['name']}{spelt}{match['rest']}"
        else:
            added.append(f"{export}{key}={_spelt(value, sourced=sourced)}\n")
    replaced = {n: line for n, line in sorted(replaced.items()) if line != lines[n - 1]}
    return Edit(tuple(_pieces(lines, replaced, added)), tuple(_diff(lines, replaced, added)))


def _assignment(lines: list[str], key: str, *, sourced: bool) -> tuple[int, re.Match[str]] | None:
    """The one line that names the key, if it is a plain assignment that stands alone."""
    mention = re.compile(rf"(?<!\w){key}(?!\w)")
    places = [
        number
        for number, line in enumerate(lines, 1)
        if mention.search(line) and not line.lstrip().startswith("#")
    ]
    if len(places) != 1:
        return None
    [number] = places
    line, before = lines[number - 1], lines[number - 2] if number > 1 else ""
    if REDACTED in line or "\ufffd" in line or before.rstrip().endswith(("\\", "&&", "||")):
        return None
    shell = (
        rf"(?P<export>export +)?(?P<name>{key}=)(?P<value>{_SHELL_VALUE})(?P<rest>\s+#.*\n?|\s*)"
    )
    systemd = (
        rf"(?P<export>)(?P<name>\s*{key}[ \t]*=[ \t]*)(?P<value>{_SYSTEMD_VALUE})(?P<rest>\s*)"
    )
    match = re.fullmatch(shell if sourced else systemd, line)
    return (number, match) if match else None


def _spelt(value: str, *, sourced: bool, like: str = "") -> str:
    if _PLAIN.fullmatch(value):
        quote = like[0] if like.startswith(("'", '"')) else ""
        return f"{quote}{value}{quote}"
    if sourced:
        return shlex.quote(value)
    return '"' + re.sub(r'(["\\`$])', r"\\\1", value) + '"'


def _pieces(lines: list[str], replaced: Mapping[int, str], added: list[str]) -> Iterator[Piece]:
    done = 0
    for number, line in replaced.items():
        yield from (Lines(done + 1, number - 1), line)
        done = number
    yield Lines(done + 1, len(lines))
    if added and lines and not lines[-1].endswith("\n"):
        yield "\n"
    # A last line that ends in a backslash would swallow the first new one.
    if added and lines and lines[-1].rstrip("\n").endswith("\\"):
        yield "\n"
    yield from added


def _diff(lines: list[str], replaced: Mapping[int, str], added: list[str]) -> Iterator[str]:
    for number, line in replaced.items():
        yield from (f"@@ line {number}", f"-{lines[number - 1].rstrip()}", f"+{line.rstrip()}")
    if added:
        yield "@@ at the end"
        yield from (f"+{line.rstrip()}" for line in added)
