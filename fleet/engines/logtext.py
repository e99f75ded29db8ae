"""A log as clean lines, and finding the one that matters."""

import re
from collections.abc import Iterable, Sequence

LONGEST_LINE = 1000
"""Debug logs hold whole prompts on one line; nothing that is read from a log is longer."""

CANNOT_START = (
    r"^\S+: (line \d+: .*(No such file or directory|not found|Permission denied|unbound variable)$"
    r"|error while loading shared libraries)"
)
"""What the shell or the loader says in place of any engine."""

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def lines_of(text: str) -> list[str]:
    """Without colour codes and blank lines."""
    lines = (line.strip()[:LONGEST_LINE] for line in _ESCAPE.sub("", text).splitlines())
    return [line for line in lines if line]


def last_boot(
    lines: Sequence[str], milestones: Sequence[str], *, ready: str, stillborn: str
) -> int:
    """Where the last boot begins, in a log that is appended to.

    A boot passes each milestone at most once, and none after it is ready. A `stillborn` line is
    all that a start leaves which got to no milestone.
    """
    patterns = [re.compile(pattern) for pattern in (*milestones, stillborn)]
    is_ready = re.compile(ready).search
    every, dead = set(range(len(patterns))), len(milestones)
    start, passed = 0, set[int]()
    for number, line in enumerate(lines):
        reached = next((n for n, pattern in enumerate(patterns) if pattern.search(line)), None)
        if reached is None:
            passed = every if is_ready(line) else passed
            continue
        if reached in passed or (reached == dead and passed):
            start, passed = number, set()
        passed = every if reached == dead else passed | {reached}
    return start


def first_line(lines: Sequence[str], patterns: Iterable[str]) -> str | None:
    """The first line that matches the earliest of the patterns to match at all."""
    for pattern in patterns:
        if line := next(filter(re.compile(pattern).search, lines), None):
            return line
    return None


def first_of_each(lines: Sequence[str], patterns: Iterable[str]) -> tuple[str, ...]:
    """For each pattern that matches, the first line that it does."""
    return tuple(filter(None, (first_line(lines, [pattern]) for pattern in patterns)))


def last_match(lines: Sequence[str], pattern: str) -> re.Match[str] | None:
    return next(filter(None, map(re.compile(pattern).search, reversed(lines))), None)


def last_integer(lines: Sequence[str], pattern: str) -> int | None:
    """The pattern's first group, which may have thousands commas."""
    match = last_match(lines, pattern)
    return int(match[1].replace(",", "")) if match else None


def last_gib_as_mib(lines: Sequence[str], before: str) -> float | None:
    """The size that follows a pattern. Engines that write GB mean GiB."""
    match = last_match(lines, before + r"(\d{1,9}(?:\.\d+)?) ?Gi?B")
    return round(float(match[1]) * 1024, 2) if match else None


def total(sizes: Iterable[float | None]) -> float | None:
    """The sum of the known sizes; None where none is known."""
    known = [size for size in sizes if size is not None]
    return round(sum(known), 2) if known else None


def errors_in(text: str) -> str:
    """What may still be read from a log in which the figures are another model's."""
    return "\n".join(
        line for line in lines_of(text) if re.search(r"(?i)error|fail|: line \d", line)
    )
