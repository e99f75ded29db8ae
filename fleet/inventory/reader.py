"""From a file to an Inventory, or to one message that gives each fault's line and cause."""

import json
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fleet.errors import BadInput
from fleet.inventory import tree
from fleet.inventory.names import suggestion
from fleet.inventory.schema import Inventory

MAX_BYTES = 8 * 1024**2
_SHOWN = 10

_EXPECTED = {
    "dict_type": "`key: value` pairs",
    "model_type": "`key: value` pairs",
    "tuple_type": "a list, as [a, b]",
    "string_type": "one value (put text with { or [ in quotes)",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read the inventory {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path} is over the limit of {MAX_BYTES // 1024**2} MiB for an inventory.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: This is not UTF-8 text.", "Save it as UTF-8.") from None


def read_inventory(text: str, path: Path) -> Inventory:
    try:
        data = tree.parse(text)
    except tree.Fault as fault:
        raise BadInput(f"{path}:{fault.line}: {fault.cause}") from None
    try:
        return Inventory.model_validate(_without_anchor_shelves(data), by_name=False)
    except ValidationError as error:
        raise BadInput(_report(path, data, error.errors(include_url=False))) from None


def _without_anchor_shelves(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    return {key: value for key, value in data.items() if not key.startswith("x-")}


def _report(path: Path, data: Any, errors: list[ErrorDetails]) -> str:
    # A fault in an anchor comes up wherever the anchor is used, and is one fault.
    faults: dict[tuple[int, str, object], ErrorDetails] = {}
    for error in _without_echoes(errors):
        line = tree.line_of(data, error["loc"])
        faults.setdefault((line, error["type"], error["loc"][-1:]), error)
    ordered = sorted(faults.items(), key=lambda fault: fault[0][0])
    lines = [f"{path}:{key[0]}: {_place(error)}{_cause(error)}" for key, error in ordered[:_SHOWN]]
    if len(ordered) > _SHOWN:
        lines.append(f"There are {len(ordered) - _SHOWN} more.")
    return "\n".join(lines)


def _without_echoes(errors: list[ErrorDetails]) -> list[ErrorDetails]:
    """A key that is missing beside a misspelt one is most likely that key."""
    misspelt = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    return [e for e in errors if e["type"] != "missing" or e["loc"][:-1] not in misspelt]


def _place(error: ErrorDetails) -> str:
    place = error["loc"]
    if error["type"] in ("extra_forbidden", "missing"):
        place = place[:-1]
    elif place[-1:] == ("[key]",):
        place = place[:-2]
    names = [part[:40] for part in place if isinstance(part, str)]
    return f"{'.'.join(names)}: " if names else ""


def _cause(error: ErrorDetails) -> str:
    kind, given, context = error["type"], error["input"], error.get("ctx", {})
    if kind == "extra_forbidden":
        return _unknown_key(error["loc"])
    if kind == "missing":
        return f"{error['loc'][-1]!r} is missing."
    if kind == "value_error":
        return str(context["error"])
    if kind == "literal_error":
        choices = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{_shown(given)} is unknown. {suggestion(str(given), choices)}"
    if kind == "too_long":
        return f"There are {len(given):,}, over the limit of {context['max_length']:,}."
    if kind == "too_short":
        return "This needs at least one value."
    if kind in _EXPECTED:
        return f"Expected {_EXPECTED[kind]}, but found {_shown(given)}."
    return f"{error['msg'].replace('Input', _shown(given), 1)}."


def _unknown_key(place: tuple[str | int, ...]) -> str:
    key = str(place[-1])
    cause = f"There is no key {key[:60]!r} here."
    if key != key.strip() or ":" in key or "=" in key:
        return f"{cause} Write `key: value`, with ordinary spaces."
    known = _keys_at(place[:-1])
    if place[:-1] and key in _keys_at(place[:-2]) | _keys_at(place[:-3]):
        return f"{cause} It belongs further out: indent it less."
    return f"{cause} {suggestion(key, known)}"


def _keys_at(place: tuple[str | int, ...]) -> dict[str, Any]:
    kind: Any = Inventory
    for part in place:
        keys = _keys_of(kind)
        kind = keys.get(str(part)) if keys else _contents(kind)
    return _keys_of(kind)


def _keys_of(kind: Any) -> dict[str, Any]:
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return {}
    return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}


def _contents(container: Any) -> Any:
    return next((kind for kind in get_args(container) if _keys_of(kind)), None)


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return repr(value[:60]) if value else "nothing"
    return "a list" if isinstance(value, list) else "`key: value` pairs"
