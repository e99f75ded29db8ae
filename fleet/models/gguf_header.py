"""The header of one GGUF file.

The gguf package's reader maps the whole file and builds an array for each token, so it can neither
read in ranges nor pass a large vocabulary quickly.
"""

import struct
from bisect import bisect_right
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from fleet.errors import BadInput
from fleet.models.cursor import HEADER_LIMIT, Cursor
from fleet.models.diagnosis import corrupt, reject_non_model, truncated
from fleet.models.fields import Fields
from fleet.models.folder import Folder
from fleet.models.ggml import TYPES_BY_ID
from fleet.quantities import MOST_LAYERS

MAGIC = b"GGUF"
MOST_TENSORS = 65_536
MOST_ELEMENTS = 2**42
MOST_KEYS = 4096
MOST_STRINGS = 4_000_000
_MOST_KEPT = 100_000
_LONGEST_TEXT = 1024
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))


class SkippedArray(NamedTuple):
    """An array that was passed over."""

    length: int


class GgufTensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type_id: int
    offset: int
    size: int = 0


@dataclass(frozen=True)
class GgufHeader:
    fields: Fields
    entries: tuple[GgufTensor, ...]


def read_header(folder: Folder, name: str) -> GgufHeader:
    cursor = Cursor(folder, name)
    _check_start(cursor)
    tensors = cursor.count("Q", "tensors", MOST_TENSORS)
    keys = cursor.count("Q", "metadata keys", MOST_KEYS)
    values = _MetadataReader(cursor)
    fields = Fields({cursor.name("Q"): values.next() for _ in range(keys)}, cursor.path)
    entries = [_entry(cursor) for _ in range(tensors)]
    alignment = fields.count("general.alignment") or 32
    data = cursor.position + -cursor.position % alignment
    return GgufHeader(fields, _sized(entries, data, cursor))


def _check_start(cursor: Cursor) -> None:
    start = cursor.take(min(8, cursor.size))
    if not MAGIC.startswith(start[:4]) or not start:
        reject_non_model(cursor.path, start + cursor.take(min(504, cursor.size - len(start))))
        raise corrupt(cursor.path, "it does not begin as a GGUF file does")
    if len(start) < 8:
        raise truncated(cursor.path, cursor.size)
    if int.from_bytes(start[4:], "big") in (2, 3):
        raise BadInput(f"{cursor.path} is a big-endian GGUF file, which fleet does not read.")
    if (version := int.from_bytes(start[4:], "little")) not in (2, 3):
        raise BadInput(f"{cursor.path} is GGUF version {version}; fleet reads versions 2 and 3.")


class _MetadataReader:
    """Reads metadata values, with limits on the work and the memory of all of them together."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._strings = 0
        self._kept = 0

    def next(self) -> Any:
        (kind,) = self._cursor.unpack("I")
        if kind == _ARRAY:
            return self._array()
        if kind == _STRING:
            length = self._cursor.count("Q", "bytes in a string", HEADER_LIMIT)
            text = self._cursor.take(min(length, _LONGEST_TEXT))
            self._cursor.skip(length - len(text))
            return text.decode(errors="replace")
        return self._cursor.unpack(self._layout(kind))[0]

    def _array(self) -> list[Any] | SkippedArray:
        (kind,) = self._cursor.unpack("I")
        length = self._cursor.count("Q", "items in an array", HEADER_LIMIT)
        if kind == _STRING:
            self._strings += length
            self._cursor.limit(self._strings, "strings", MOST_STRINGS)
            self._cursor.skip_strings(length)
            return SkippedArray(length)
        layout = self._layout(kind)
        if length > MOST_LAYERS or self._kept > _MOST_KEPT:
            self._cursor.skip(length * struct.calcsize(f"<{layout}"))
            return SkippedArray(length)
        self._kept += length
        return list(self._cursor.unpack(f"{length}{layout}"))

    def _layout(self, kind: int) -> str:
        if kind not in _NUMBERS:
            raise corrupt(self._cursor.path, f"a value in its header has the unknown type {kind}")
        return _NUMBERS[kind]


def _entry(cursor: Cursor) -> GgufTensor:
    name = cursor.name("Q")
    *shape, type_id, offset = cursor.unpack(f"{cursor.count('I', 'dimensions', 4)}QIQ")
    cursor.limit(prod(shape), f"elements in {name}", MOST_ELEMENTS)
    return GgufTensor(name, tuple(shape), type_id, offset)


def _sized(entries: list[GgufTensor], data: int, cursor: Cursor) -> tuple[GgufTensor, ...]:
    """A tensor of a type unknown here, such as a fork's, reaches to the next one."""
    ends = sorted({entry.offset for entry in entries} | {cursor.size - data})
    sized = []
    for entry in entries:
        if entry.type_id in TYPES_BY_ID:
            size = TYPES_BY_ID[entry.type_id].size(prod(entry.shape))
        else:
            following = min(bisect_right(ends, entry.offset), len(ends) - 1)
            size = max(ends[following] - entry.offset, 1)
        sized.append(entry._replace(size=size))
    needed = max((data + entry.offset + entry.size for entry in sized), default=0)
    if needed > cursor.size:
        raise truncated(cursor.path, cursor.size, needed)
    return tuple(sized)
