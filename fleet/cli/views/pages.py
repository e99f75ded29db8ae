"""Printing a document whose every readable format is drawn from one page."""

from collections.abc import Callable

from fleet.cli.output import D, show
from fleet.cli.views.page import Page
from fleet.cli.views.page_html import html_page
from fleet.cli.views.page_markdown import markdown_page
from fleet.cli.views.page_text import TextPage


def show_page(document: D, format: str, page: Callable[[D], Page]) -> None:
    show(
        document,
        format,
        lambda document: TextPage(page(document)),
        markdown=lambda document: markdown_page(page(document)),
        html=lambda document: html_page(page(document)),
    )
