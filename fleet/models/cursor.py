"""Reading a binary header from the front, a piece at a time, in bounded memory."""

import re
import struct
from functools import cache
from typing import Any

from fleet.errors import BadInput
from fleet.models.diagnosis import over_limit, truncated
from fleet.models.folder import ByteRange, Folder
from fleet.quantities import MIB

HEADER_LIMIT = 256 * MIB
_LARGEST_READ = 4 * MIB
_LENGTH = struct.Struct("<Q").unpack_from
_RUN, _SHORT = 64, 48


@cache
def _short_strings() -> re.Pattern[bytes]:
    """A run of them, which the regular expression engine passes four times as fast as a loop."""
    each = (re.escape(n.to_bytes(8, "little")) + b".{%d}+" % n for n in range(1, _SHORT + 1))
    return re.compile(b"(?:%b){%d}+" % (b"|".join(each), _RUN), re.DOTALL)


class Cursor:
    def __init__(self, folder: Folder, name: str) -> None:
        self.path = folder.path(name)
        self.size = folder.sizes[name]
        self._folder = folder
        self._name = name
        self._buffer = b""
        self._start = 0
        self._at = 0
        self._next_read = MIB // 4

    @property
    def position(self) -> int:
        return self._start + self._at

    def take(self, length: int) -> bytes:
        self._need(length)
        self._at += length
        return self._buffer[self._at - length : self._at]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def count(self, layout: str, what: str, limit: int) -> int:
        return self.limit(self.unpack(layout)[0], what, limit)

    def name(self, layout: str) -> str:
        return self.take(self.count(layout, "bytes in a name", 256)).decode(errors="replace")

    def limit(self, count: int, what: str, limit: int) -> int:
        if count > limit:
            raise over_limit(self.path, count, what, limit)
        return count

    def skip(self, length: int) -> None:
        self._check(length)
        self._at += length

    def skip_strings(self, count: int) -> None:
        """Pass strings that each follow a 64-bit length. A vocabulary makes this the hot loop."""
        while count:
            self._need(8)
            buffer, at, last = self._buffer, self._at, len(self._buffer) - 8
            while count and at <= last:
                if count >= _RUN and (run := _short_strings().match(buffer, at)):
                    at, count = run.end(), count - _RUN
                    continue
                stop = max(count - _RUN, 0)
                while count > stop and at <= last:
                    at += 8 + _LENGTH(buffer, at)[0]
                    count -= 1
            self._at = at
        self._check(0)

    def _check(self, length: int) -> None:
        if self.limit(self.position + length, "bytes for itself", HEADER_LIMIT) > self.size:
            raise truncated(self.path, self.size)

    def _need(self, length: int) -> None:
        if self._at + length <= len(self._buffer):
            return
        self._check(length)
        self._start, self._at = self.position, 0
        wanted = min(max(length, self._next_read), self.size - self._start)
        self._next_read = min(self._next_read * 8, _LARGEST_READ)
        (self._buffer,) = self._folder.read([ByteRange(self._name, self._start, wanted)])
        if len(self._buffer) < length:
            raise BadInput(f"{self.path} shrank while it was being read.")
