"""The lab's state, as text."""

from rich.text import Text

from fleet.cli.output import plain
from fleet.lab.state import LabState


def lab_text(state: LabState) -> Text:
    if not state.up:
        return plain("The lab is down.")
    lines = [
        "The lab is up. `fleet lab --down` stops it.",
        *(f"{name}: {url}" for name, url in state.urls.items()),
        f"log in: {state.ssh}",
    ]
    return plain("\n".join(lines))
