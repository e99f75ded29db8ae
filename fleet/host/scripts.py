"""A script to send to a host, and the framed output that it sends back."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from fleet.host.command import parse_variables
from fleet.rendering import Setting, assemble, bash_of

_STATUS = re.compile(rb"(\d+)\n")


@dataclass(frozen=True)
class Section:
    """What one `section NAME COMMAND` printed, and how the command ended."""

    status: int
    data: bytes

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")

    @property
    def numbers(self) -> list[int]:
        return [int(word) for word in self.text.split() if word.isdigit()]

    @property
    def words(self) -> list[str]:
        """The output as NUL-terminated strings."""
        return self.text.split("\0")[:-1]

    @property
    def fields(self) -> dict[str, str]:
        """The output as KEY=VALUE lines."""
        return parse_variables(self.text.split("\n"))


Sections = Mapping[str, Section]


@dataclass(frozen=True)
class Script:
    """A whole script. Its mark frames its output, which a login greeting cannot imitate."""

    head: str
    mark: str
    body: str = ""
    """What follows `head`, and is the same for every host, so that none needs a copy of it."""

    @property
    def text(self) -> str:
        return self.head + self.body

    def finished(self, output: bytes) -> bool:
        return f"\n{self.mark} done\n".encode() in output

    def sections(self, output: bytes | bytearray) -> dict[str, Section]:
        """Each is copied once, since one may be megabytes of a model's header."""
        begin, end = (f"\n{self.mark} {word} ".encode() for word in ("begin", "end"))
        found, view, following = {}, memoryview(output), output.find(begin)
        while (start := following) >= 0:
            following = output.find(begin, start + len(begin))
            stop = len(output) if following < 0 else following
            head = output.find(b"\n", start + len(begin), stop)
            tail = output.find(end, head + 1, stop)
            if min(head, tail) >= 0 and (status := _STATUS.match(view[tail + len(end) : stop])):
                name = output[start + len(begin) : head].decode(errors="replace")
                found[name] = Section(int(bytes(status[1])), bytes(view[head + 1 : tail]))
        return found


class ScriptRunner(Protocol):
    """Runs a template with one service's settings, as a Target does."""

    def run(
        self, template: str, settings: Mapping[str, Setting], *, timeout: float
    ) -> Sections: ...


def script(template: str, settings: Mapping[str, Setting] | None = None) -> Script:
    """A script to send over SSH. `main` is called last, so a cut upload runs nothing."""
    mark = f"@fleet-{secrets.token_hex(8)}"
    return Script(assemble({"MARK": mark, **(settings or {})}), mark, _body(template))


@cache
def _body(template: str) -> str:
    return bash_of("lib/sections.sh", template) + "{ main </dev/null && finish; }\n"
