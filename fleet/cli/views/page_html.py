"""A page as one HTML file, with no script and nothing to fetch."""

from importlib.resources import files

from jinja2 import StrictUndefined, Template

from fleet.cli.views.page import Page, one_line

_TEMPLATE = Template(
    (files(__package__) / "page.html.j2").read_text("utf-8"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: one_line(str(value)),
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def html_page(page: Page) -> str:
    blocks = [(type(block).__name__, block) for block in page.shown(charts=True)]
    html: str = _TEMPLATE.render(page=page, blocks=blocks)
    # In ASCII it is the same page whatever the encoding of standard output.
    return html.encode("ascii", "xmlcharrefreplace").decode()
