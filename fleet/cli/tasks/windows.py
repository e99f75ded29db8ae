"""The tasks that look at, follow, end and repair a window, from any controller."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from invoke.context import Context

from fleet.cli.command import REPORT_FORMATS, command, is_dry, required

if TYPE_CHECKING:
    from fleet.host.access import Site
    from fleet.progress import Progress
    from fleet.records.census import Census
    from fleet.window.status import Status

_FORMATS = (*REPORT_FORMATS, "html")


@command(formats=REPORT_FORMATS)
def status(context: Context, host: str = "", inventory: str = "", format: str = "text") -> int:
    """Say whether a window is open on a host, and how the last ones ended."""
    from fleet.jobs import windows as control

    return _run(lambda site, _: control.status(site), host, inventory, format)


@command(
    {"run": "A window's run id. Default: the one that runs, else the newest."}, formats=_FORMATS
)
def attach(
    context: Context, host: str = "", run: str = "", inventory: str = "", format: str = "text"
) -> int:
    """Follow a window to its end, and collect its results."""
    from functools import partial

    from fleet.jobs import windows as control

    dry = "follow the window and collect its results" if is_dry(context) else None
    return _run(partial(control.attach, run=run), host, inventory, format, dry)


@command(formats=_FORMATS)
def abort(context: Context, host: str = "", inventory: str = "", format: str = "text") -> int:
    """End a window now, and wait until production is restored."""
    from fleet.jobs import windows as control

    dry = "end any open window" if is_dry(context) else None
    return _run(control.abort, host, inventory, format, dry)


@command(formats=REPORT_FORMATS)
def restore(context: Context, host: str = "", inventory: str = "", format: str = "text") -> int:
    """Bring production back after a window whose restore was not verified."""
    from fleet.jobs import windows as control

    dry = "end any open window, and restore after any unrestored one" if is_dry(context) else None
    return _run(control.restore, host, inventory, format, dry)


def _run(
    work: "Callable[[Site, Progress], Census | Status]",
    host: str,
    inventory: str,
    format: str,
    dry: str | None = None,
) -> int:
    from fleet.cli.sites import visiting
    from fleet.cli.views.outcomes import show_outcome
    from fleet.jobs import windows as control

    with visiting(required("host", host), inventory) as (site, progress):
        if dry:
            progress.note(f"Would {dry}.")
        return show_outcome(control.status(site) if dry else work(site, progress), format, progress)
