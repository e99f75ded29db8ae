"""`adopt`: the inventory entry for what already runs on a host."""

from invoke.context import Context

from fleet.cli.command import command, is_dry, required
from fleet.errors import ExitCode


@command(
    {
        "host": "A name in the inventory, or any SSH destination.",
        "name": "What to call a new host in the inventory. Default: its destination.",
    }
)
def adopt(
    context: Context, host: str = "", name: str = "", inventory: str = "", format: str = "text"
) -> int:
    """Add the servers that run on a host to the inventory. The host is only read."""
    from fleet.cli.output import show
    from fleet.cli.progress import reporting
    from fleet.cli.views.adopt import adoption_view
    from fleet.jobs.adopt.job import adopt_host

    with reporting() as progress:
        adoption = adopt_host(
            required("host", host),
            name=name,
            inventory=inventory,
            dry=is_dry(context),
            progress=progress,
        )
    show(adoption, format, adoption_view)
    return ExitCode.DONE if adoption.services else ExitCode.NO
