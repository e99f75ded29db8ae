"""The GPU tools' spellings of numbers, absence and addresses."""

import json
import re
from typing import Any

from fleet.quantities import MIB

_UNITS = {"B": 1 / MIB, "KB": 1 / 1024, "MB": 1, "GB": 1024}


def text(value: object) -> str | None:
    """None for N/A, [N/A], [Insufficient Permissions] and their like."""
    if not isinstance(value, str) or re.fullmatch(r"\s*(N/A|\[.*\])?\s*", value):
        return None
    return value.strip()


def number(value: object) -> float | None:
    """From 283, "283 MiB" or {"value": 283, "unit": "MB"}."""
    if isinstance(value, dict):
        value = value.get("value")
    found = re.fullmatch(r"\s*(\d{1,20}(?:\.\d+)?)\s*[A-Za-z]*\s*", str(value))
    return float(found[1]) if found else None


def whole(value: object) -> int | None:
    found = number(value)
    return None if found is None else int(found)


def mib(value: object, unit: str = "MB") -> float | None:
    """`unit` applies where the value names none."""
    if isinstance(value, dict):
        unit = str(value.get("unit", unit))
    found = number(value)
    return None if found is None or unit not in _UNITS else round(found * _UNITS[unit], 2)


def difference(total: float | None, used: float | None) -> float | None:
    return None if total is None or used is None else round(total - used, 2)


def bus(value: object) -> str | None:
    found = re.fullmatch(r"[0-9a-f]*([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d)", str(value).lower())
    return found[1] if found else None


def document(output: str) -> Any:
    """The first JSON document that starts a line: warnings may come before it."""
    for start in re.finditer(r"^[\[{]", output, re.MULTILINE):
        try:
            return json.JSONDecoder().raw_decode(output, start.start())[0]
        except (ValueError, RecursionError):
            continue
    return None


def dig(value: Any, *keys: str) -> Any:
    """None where a level is missing, or is "N/A" in place of an object."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
