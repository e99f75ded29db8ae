"""Regular expressions that come from a config or a command line."""

import re

_LONGEST = 2000
_REPEATED_GROUP = re.compile(r"(?<!\\)\)[*+{]")
_MOST_REPEATS, _MOST_CHOICES = 4, 12


def bounded_pattern(text: str) -> re.Pattern[str] | None:
    """None where it is malformed, or could take long to fail on a tensor's name."""
    for branch in _branches(text):
        repeats, choices = sum(map(branch.count, "*+{")), sum(map(branch.count, "?("))
        if repeats > _MOST_REPEATS or choices > _MOST_CHOICES:
            return None
    if len(text) > _LONGEST or _REPEATED_GROUP.search(text):
        return None
    try:
        return re.compile(text)
    except (re.error, OverflowError):
        return None


def _branches(text: str) -> list[str]:
    """The outermost alternatives, whose costs add rather than multiply."""
    found, depth = [""], 0
    for piece in re.findall(r"\\.|\[[^\]]*\]|.", text[:_LONGEST], re.DOTALL):
        depth += (piece == "(") - (piece == ")")
        if piece == "|" and not depth:
            found.append("")
        elif len(piece) == 1:
            found[-1] += piece
    return found
