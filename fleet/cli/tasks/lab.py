"""The task that keeps the built-in host running between commands."""

from invoke.context import Context

from fleet.cli.command import command, is_dry
from fleet.errors import BadInput


@command(
    {
        "up": "Start the lab, and keep it running.",
        "down": "Stop the lab. Its files stay.",
        "reset": "Stop the lab, and discard what was promoted, served or edited on it.",
    }
)
def lab(
    context: Context,
    up: bool = False,
    down: bool = False,
    reset: bool = False,
    format: str = "text",
) -> None:
    """Keep the built-in host up between commands. With no option, say if it is."""
    from fleet.cli.output import show
    from fleet.cli.progress import reporting
    from fleet.cli.views.lab import lab_text
    from fleet.lab import find_lab, running, take_down
    from fleet.lab.state import describe

    if up and down:
        raise BadInput("Give --up or --down, not both.")
    found = find_lab()
    with reporting() as progress:
        if is_dry(context):
            if up or down or reset:
                progress.note(f"Would {'start' if up else 'stop'} the lab in {found.folder}.")
        else:
            if down or reset:
                take_down(found, reset=reset)
            if up:
                with running(progress, found):
                    found.keep()
    show(describe(found), format, lab_text)
