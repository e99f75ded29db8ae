"""Standard output holds the result; standard error holds everything else."""

import io
import json
import re
from typing import Any

from rich.console import Console
from rich.text import Text

from fleet.cli.streams import write_document
from fleet.errors import FleetError

# Escape sequences and direction overrides from a host or a model must not reach a terminal.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def plain(text: str, style: str = "") -> Text:
    """Text for Rich that is never read as markup."""
    return Text(printable(text), style=style)


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def show_data(data: Any, format: str) -> None:
    if format == "json":
        write_document(json.dumps(data, indent=2) + "\n")
        return
    from ruamel.yaml import YAML

    yaml = YAML()
    # Written as YAML 1.1, words such as `on` are quoted, and stay text for every reader.
    yaml.version = (1, 1)
    yaml.dump(data, text := io.StringIO())
    write_document(text.getvalue())


def show_error(error: FleetError, format: str) -> None:
    messages = console(stderr=True)
    messages.print(Text.assemble(("error: ", "bold red"), plain(error.message)), soft_wrap=True)
    if error.fix:
        messages.print(plain(error.fix), soft_wrap=True)
    if format in ("json", "yaml"):
        details = {"exit_code": int(error.exit_code), "message": error.message, "fix": error.fix}
        show_data({"schema": 1, "error": details}, format)
