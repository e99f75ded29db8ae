"""Where a task reports its progress and shows its result.

`fleet --help` imports this module, so each method imports what it needs.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from fleet.cli.progress import LineProgress
    from fleet.cli.views.page import Page
    from fleet.host.access import Site
    from fleet.values import Document

D = TypeVar("D", bound="Document")


def new_progress(*, ask: bool) -> "LineProgress":
    if sys.stderr.isatty():
        from fleet.cli.live_progress import LiveProgress

        return LiveProgress(ask=ask)
    from fleet.cli.progress import LineProgress

    return LineProgress(ask=ask)


class Terminal:
    def __init__(self, format: str, *, ask: bool, verbose: bool = False) -> None:
        self.format, self._ask, self.verbose = format, ask, verbose
        self._progress: LineProgress | None = None

    @property
    def progress(self) -> "LineProgress":
        self._progress = self._progress or new_progress(ask=self._ask)
        return self._progress

    @property
    def shows_all(self) -> bool:
        """A document has all the detail, and a terminal only on request."""
        return self.verbose or self.format != "text"

    def end_progress(self) -> None:
        """Remove the live line, so that other output does not mix with it."""
        if self._progress:
            self._progress.close()

    def show(self, document: D, page: "Callable[[D], Page]") -> None:
        """Prints a result as data, or as its page in text, Markdown or HTML."""
        from fleet.cli.streams import show_data, write_document

        self.end_progress()
        if self.format == "text":
            from fleet.cli.views.page_text import print_page

            print_page(page(document) if self.verbose else page(document).brief())
        elif self.format == "markdown":
            from fleet.cli.views.page_markdown import markdown_page

            write_document(markdown_page(page(document)))
        elif self.format == "html":
            from fleet.cli.views.page_html import html_page

            write_document(html_page(page(document)))
        else:
            show_data(document.model_dump(mode="json"), self.format)

    def visiting(self, host: str, inventory: str) -> "AbstractContextManager[Site]":
        from fleet.host.access import open_site
        from fleet.inventory import load

        return open_site(load(inventory), host, self.progress)
