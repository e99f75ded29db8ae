"""Printing a result: as data, or as its page in text, Markdown or HTML."""

from collections.abc import Callable
from typing import TypeVar

from fleet.cli.streams import show_data, write_document
from fleet.cli.views.page import Page
from fleet.values import Document

D = TypeVar("D", bound=Document)


def show_page(document: D, format: str, page: Callable[[D], Page], verbose: bool = False) -> None:
    if format == "text":
        from fleet.cli.views.page_text import print_page

        print_page(page(document) if verbose else page(document).brief())
    elif format == "markdown":
        from fleet.cli.views.page_markdown import markdown_page

        write_document(markdown_page(page(document)))
    elif format == "html":
        from fleet.cli.views.page_html import html_page

        write_document(html_page(page(document)))
    else:
        show_data(document.model_dump(mode="json"), format)
