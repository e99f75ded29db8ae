"""A script to send to a host, and the framed output that it sends back."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from fleet.host.command import parse_variables
from fleet.rendering import Setting, assemble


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

    text: str
    mark: str

    def finished(self, output: bytes) -> bool:
        return f"\n{self.mark} done\n".encode() in output

    def sections(self, output: bytes) -> dict[str, Section]:
        found = {}
        for part in output.split(f"\n{self.mark} begin ".encode())[1:]:
            name, _, rest = part.partition(b"\n")
            data, _, end = rest.partition(f"\n{self.mark} end ".encode())
            if status := re.match(rb"(\d+)\n", end):
                found[name.decode(errors="replace")] = Section(int(status[1]), data)
        return found


class ScriptRunner(Protocol):
    """Runs a template with one service's settings, as a Target does."""

    def run(
        self, template: str, settings: Mapping[str, Setting], *, timeout: float
    ) -> Sections: ...


def script(template: str, settings: Mapping[str, Setting] | None = None) -> Script:
    """A script to send over SSH. `main` is called last, so a cut upload runs nothing."""
    mark = f"@fleet-{secrets.token_hex(8)}"
    body = assemble({"MARK": mark, **(settings or {})}, "lib/sections.sh", template)
    return Script(f"{body}{{ main </dev/null && finish; }}\n", mark)
