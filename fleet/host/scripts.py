"""Bash from templates/, and the framed output that it sends back.

A template is static bash that defines `main`. Its `#% include "lib/x.sh"` lines pick parts; values
reach it only through a quoted block of settings.
"""

import re
import secrets
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from fleet.errors import BadInput

Setting = str | int | bool | Sequence[str | int] | None

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the templates inside the package; a checkout keeps them beside it.
TEMPLATES = next(p for p in (_PACKAGE / "templates", _PACKAGE.parent / "templates") if p.is_dir())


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
    def words(self) -> list[str]:
        """The output as NUL-terminated strings."""
        return self.text.split("\0")[:-1]

    @property
    def fields(self) -> dict[str, str]:
        """The output as KEY=VALUE lines."""
        return dict(line.split("=", 1) for line in self.text.split("\n") if "=" in line)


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


def script(template: str, settings: Mapping[str, Setting] | None = None) -> Script:
    """A script to send over SSH. `main` is called last, so a cut upload runs nothing."""
    mark = f"@fleet-{secrets.token_hex(8)}"
    body = _assemble({"MARK": mark, **(settings or {})}, "lib/sections.sh", template)
    return Script(f"{body}{{ main </dev/null && finish; }}\n", mark)


def program(template: str, settings: Mapping[str, Setting] | None = None) -> str:
    """A script to keep on a host, which takes its own arguments."""
    return _assemble(settings or {}, template) + 'main "$@"\n'


def render(template: str, **values: object) -> str:
    """Any other template, such as a unit file. The caller escapes what it passes."""
    return _environment().get_template(template).render(**values)


def assignments(settings: Mapping[str, Setting]) -> str:
    """Bash that gives each name its value. False and None are empty; a sequence is an array."""
    return "".join(f"{name}={_quoted(value)}\n" for name, value in settings.items())


def _assemble(settings: Mapping[str, Setting], *templates: str) -> str:
    return render("lib/layout.j2", settings=assignments(settings), parts=templates)


def _quoted(value: Setting) -> str:
    if value is None or isinstance(value, bool):
        return "1" if value else "''"
    if isinstance(value, int):
        return str(value)
    if not isinstance(value, str):
        return f"({' '.join(_quoted(item) for item in value)})"
    if "\0" in value:
        raise BadInput(f"{value!r} holds a NUL character, which no command line can carry.")
    return shlex.quote(value)


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        line_statement_prefix="#%",
        # Bash uses Jinja's usual comment opener in ${#array[@]}.
        comment_start_string="<#jinja",
        comment_end_string="jinja#>",
        block_start_string="<%jinja",
        block_end_string="jinja%>",
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        auto_reload=False,
    )
