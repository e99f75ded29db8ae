"""Standard output holds the result; standard error holds everything else."""

from rich.console import Console
from rich.text import Text

from fleet.cli.streams import printable, show_data
from fleet.errors import FleetError


def plain(text: str, style: str = "") -> Text:
    """Text for Rich that is never read as markup."""
    return Text(printable(text), style=style)


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def show_error(error: FleetError, format: str) -> None:
    messages = console(stderr=True)
    messages.print(Text.assemble(("error: ", "bold red"), plain(error.message)), soft_wrap=True)
    if error.fix:
        messages.print(plain(error.fix), soft_wrap=True)
    if format in ("json", "yaml"):
        show_data(error.document, format)
