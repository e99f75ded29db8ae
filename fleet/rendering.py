"""Files from templates/.

A bash template is static and defines `main`. Its `#% include "lib/x.sh"` lines pick parts; values
reach it only through a quoted block of settings.
"""

import shlex
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import jinja2

from fleet.errors import BadInput

Setting = str | int | bool | Sequence[str | int] | Mapping[str, str | int | None] | None

_PACKAGE = Path(__file__).parent
# A wheel carries the templates inside the package; a checkout keeps them beside it.
TEMPLATES = next(p for p in (_PACKAGE / "templates", _PACKAGE.parent / "templates") if p.is_dir())
_RENDERING = threading.Lock()


def program(template: str, settings: Mapping[str, Setting] | None = None) -> str:
    """A script to keep on a host, which takes its own arguments."""
    return assemble(settings or {}, template) + 'main "$@"\n'


def render(template: str, **values: object) -> str:
    """Any other template, such as a unit file. The caller escapes what it passes."""
    return _environment().get_template(template).render(**values)


def assignments(settings: Mapping[str, Setting]) -> str:
    """Bash that gives each name its value. False and None are empty; a collection is an array."""
    lines = []
    for name, value in settings.items():
        declaration = "declare -gA " if isinstance(value, Mapping) else ""
        lines.append(f"{declaration}{name}={_quoted(value)}\n")
    return "".join(lines)


def assemble(settings: Mapping[str, Setting], *templates: str) -> str:
    # Or every thread of a pool would compile the same templates at once.
    with _RENDERING:
        head, tail = _around_settings(templates)
    return head + assignments(settings) + tail


@cache
def _around_settings(templates: tuple[str, ...]) -> list[str]:
    """Rendered once, because an audit sends the same bash to every host."""
    return render("lib/layout.j2", settings="\0", parts=templates).split("\0")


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


def _source(name: str) -> str:
    """Bash is static, and its double braces are Docker's and Podman's."""
    text = (TEMPLATES / name).read_text(encoding="utf-8")
    return text.replace("{{", '{{ "{{" }}') if name.endswith(".sh") else text


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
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
