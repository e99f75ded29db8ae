"""A page as one HTML file, with no script and nothing to fetch."""

from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from fleet.cli.views.page import Page, one_line

if TYPE_CHECKING:
    from jinja2 import Template


def html_page(page: Page) -> str:
    blocks = [(type(block).__name__, block) for block in page.shown(charts=True)]
    # In ASCII it is the same page whatever the encoding of standard output.
    return (
        _template().render(page=page, blocks=blocks).encode("ascii", "xmlcharrefreplace").decode()
    )


@cache
def _template() -> "Template":
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: one_line(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.from_string((files(__package__) / "page.html.j2").read_text("utf-8"))
