"""Sizes, token counts and times, as people write and read them."""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction

from fleet.errors import BadInput

MIB = 1024**2
UNKNOWN = "unknown"

# The planner's limits. They are here because its options need them, and `--help` must stay light.
MOST_CONTEXT = 2**24
MOST_SLOTS = 2**16
MOST_DEVICES = 64
MOST_LAYERS = 1024

# A comma is taken only between groups of three digits: 1,5 may mean one and a half.
_NUMBER = r"(?:[1-9]\d{0,2}(?:[, ]\d{3}){1,4}|\d(?:_?\d){0,14})(?:\.\d{1,9})?|\.\d{1,9}"
_TERM = re.compile(rf"\s*({_NUMBER})\s*([a-z]*)\s*", re.ASCII)


def _spellings(sizes: Mapping[str, Fraction | int]) -> dict[str, Fraction | int]:
    return {unit: size for units, size in sizes.items() for unit in units.split("|")}


_TOKENS = _spellings({"": 1, "k|ki": 1024, "m|mi": 1024**2})
# Memory is sold in binary units: a "24 GB" card holds 24 GiB.
_SIZES = _spellings(
    {
        "b": Fraction(1, MIB),
        "k|kb|ki|kib": Fraction(1, 1024),
        "|m|mb|mi|mib": 1,
        "g|gb|gi|gib": 1024,
        "t|tb|ti|tib": 1024**2,
    }
)
_SECONDS = _spellings(
    {
        "ms": Fraction(1, 1000),
        "|s|sec|secs|second|seconds": 1,
        "m|min|mins|minute|minutes": 60,
        "h|hr|hrs|hour|hours": 3600,
        "d|day|days": 86400,
        "w|week|weeks": 604800,
    }
)
_LONGEST_S = 366 * 86400


def parse_tokens(text: str, what: str = "The value") -> int:
    """`128k` is 131072."""
    tokens = _amount(text, _TOKENS)
    if not tokens or tokens.denominator != 1:
        raise _bad(what, text, "a number of tokens", "a whole number above 0, as 8192 or 128k")
    return int(tokens)


def parse_count(text: str, what: str = "The value") -> int:
    count = _amount(text, {"": 1})
    if not count or count.denominator != 1:
        raise _bad(what, text, "a count", "a whole number above 0, as 4")
    return int(count)


def parse_share(text: str, what: str = "The value") -> float:
    """`0.9` and `90%` are the same."""
    number = text.strip().removesuffix("%")
    share = (_amount(number, {"": 1}) or 0) / (1 if number == text.strip() else 100)
    if not 0 < share <= 1:
        raise _bad(what, text, "a share above 0 and up to 1", "it as 0.9 or 90%")
    return float(share)


def parse_mib(text: str, what: str = "The value") -> float:
    """`24GB` and `24 GiB` are both 24576. A bare number is MiB."""
    size = _amount(text, _SIZES)
    if size is None:
        raise _bad(what, text, "a size", "it as 512MiB, 24GB or 24 GiB")
    return float(size)


def parse_duration(text: str, what: str = "The value") -> float:
    """Seconds, from `90s`, `15m` or `1h30m`. A bare number is seconds."""
    seconds = _amount(text, _SECONDS, several=True)
    if not seconds or seconds > _LONGEST_S:
        raise _bad(what, text, "a time above 0 and within a year", "it as 90s, 15m or 1h30m")
    return float(seconds)


def round_up(value: int, step: int) -> int:
    return value + -value % step


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if round(seconds, 1) < 10:
        return f"{round(seconds, 1):g}s"
    whole = round(seconds)
    for unit, size, part, part_size in (("d", 86400, "h", 3600), ("h", 3600, "m", 60)):
        if whole >= size:
            count, rest = divmod(round(whole / part_size), size // part_size)
            return f"{count}{unit}{rest}{part}" if rest else f"{count}{unit}"
    minutes, rest = divmod(whole, 60)
    if not minutes:
        return f"{rest}s"
    return f"{minutes}m{rest:02}s" if rest else f"{minutes}m"


def format_mib(size: float | None) -> str:
    if size is None:
        return UNKNOWN
    if abs(size) >= 10 * 1024:
        return f"{size / 1024:,.1f} GiB"
    return f"{size:.2g} MiB" if abs(size) < 9.95 else f"{size:,.0f} MiB"


def format_tokens(tokens: int | None) -> str:
    """Short only where that is exact."""
    if tokens is None:
        return UNKNOWN
    for unit, size in (("M", 1024**2), ("k", 1024)):
        if tokens and tokens % size == 0:
            return f"{tokens // size}{unit}"
    return f"{tokens:,}"


def format_rate(rate: float) -> str:
    """Three digits, or the whole number."""
    return f"{rate:,.0f}" if rate >= 99.95 else f"{rate:#.3g}" if rate else "0"


def format_ms(ms: float) -> str:
    return f"{format_rate(ms / 1000)} s" if ms >= 999.5 else f"{format_rate(ms)} ms"


def format_list(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def _amount(
    text: str, units: Mapping[str, Fraction | int], *, several: bool = False
) -> Fraction | None:
    spelt = " ".join(text.lower().split())
    terms = list(_TERM.finditer(spelt))
    if not terms or "".join(term[0] for term in terms) != spelt:
        return None
    if len(terms) > 1 and not (several and all(term[2] for term in terms)):
        return None
    if any(term[2] not in units for term in terms):
        return None
    return sum((Fraction(re.sub("[, _]", "", t[1])) * units[t[2]] for t in terms), Fraction())


def _bad(what: str, text: str, kind: str, example: str) -> BadInput:
    return BadInput(f"{what}: {text[:60]!r} is not {kind}.", f"Write {example}.")
