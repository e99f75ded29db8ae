"""Files from templates/.

A bash template is static and defines `main`. Its `#% include "lib/x.sh"` lines pick parts; values
reach it only through a quoted block of settings.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from fleet.errors import BadInput

Setting = str | int | bool | Sequence[str | int] | Mapping[str, str | int | None] | None

_PACKAGE = Path(__file__).parent
# A wheel carries the templates inside the package; a checkout keeps them beside it.
TEMPLATES = next(p for p in (_PACKAGE / "templates", _PACKAGE.parent / "templates") if p.is_dir())
_INCLUDE = re.compile(r'^#% include "(.+)"\n', re.MULTILINE)
_SETTINGS = """\
#!/usr/bin/env bash
# Settings are literal text, and a script need not use all of them.
# shellcheck disable=SC2034,SC2016,SC1003,SC1111,SC1112,SC2088,SC2209,SC2054
{{
set -u
{}}}
"""


def program(template: str, settings: Mapping[str, Setting] | None = None) -> str:
    """A script to keep on a host, which takes its own arguments."""
    return assemble(settings or {}, template) + 'main "$@"\n'


def render(template: str, **values: object) -> str:
    """Any other template, such as a unit file. The caller escapes what it passes."""
    import jinja2

    compiled: jinja2.Template = jinja2.Template(
        (TEMPLATES / template).read_text(encoding="utf-8"),
        line_statement_prefix="#%",
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
    )
    return compiled.render(**values)


def assignments(settings: Mapping[str, Setting]) -> str:
    """Bash that gives each name its value. False and None are empty; a collection is an array."""
    lines = []
    for name, value in settings.items():
        declaration = "declare -gA " if isinstance(value, Mapping) else ""
        lines.append(f"{declaration}{name}={_quoted(value)}\n")
    return "".join(lines)


def assemble(settings: Mapping[str, Setting], *templates: str) -> str:
    return _SETTINGS.format(assignments(settings)) + bash_of(*templates)


@cache
def bash_of(*templates: str) -> str:
    """With the parts that they include, and no settings."""
    texts = ((TEMPLATES / template).read_text(encoding="utf-8") for template in templates)
    return _INCLUDE.sub(lambda line: bash_of(line[1]), "".join(texts))


def _quoted(value: Setting) -> str:
    if value is None or isinstance(value, bool):
        return "1" if value else "''"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, Mapping):
        return f"({' '.join(f'[{key}]={_quoted(item)}' for key, item in value.items())})"
    if not isinstance(value, str):
        return f"({' '.join(_quoted(item) for item in value)})"
    if "\0" in value:
        raise BadInput(f"{value!r} holds a NUL character, which no command line can carry.")
    return shlex.quote(value)
