"""The tasks that run what is there: logs, restart, start and services."""

from contextlib import suppress
from typing import TYPE_CHECKING

from invoke.context import Context

from fleet.cli.command import REPORT_FORMATS, command, is_dry, required

if TYPE_CHECKING:
    from fleet.records.operations import Action

_GUARD = "system, user or process. Default: the strongest that the host allows."
_NAME = "The same as --service."


@command(
    {
        "name": _NAME,
        "lines": "How many of the last lines. Default: 100.",
        "follow": "Go on with new lines, until Ctrl-C. JSON is then one document a line.",
    }
)
def logs(
    context: Context,
    host: str = "",
    service: str = "",
    name: str = "",
    lines: str = "100",
    follow: bool = False,
    inventory: str = "",
    format: str = "text",
) -> None:
    """Show a service's log, from its file, the journal or its container."""
    from fleet.cli.output import printable, show_data
    from fleet.cli.sites import listed_at, visiting
    from fleet.cli.streams import reader_has_left, write_document
    from fleet.jobs.operate.logs import read_logs
    from fleet.quantities import parse_count

    count = parse_count(lines, "--lines")
    host, meant = listed_at(required("host", host), service or name, inventory)
    visit = visiting(host, inventory, any_destination=True)
    with suppress(*[KeyboardInterrupt] * follow), visit as (site, progress):
        for batch in read_logs(site, meant, count, follow=follow):
            progress.close()
            if not (batch.lines or follow):
                progress.note(f"{batch.source}: empty, as far as this account may read it.")
            if format == "text":
                write_document("".join(f"{printable(line)}\n" for line in batch.lines))
            elif follow and format == "json":
                write_document(f"{batch.model_dump_json()}\n" * bool(batch.lines))
            elif batch.lines or not follow:
                show_data(batch.model_dump(mode="json"), format)
            if reader_has_left():
                break


@command(
    {
        "name": _NAME,
        "wait_idle": "Wait up to this long, as 5m, until it has no request in flight.",
        "allow_open": "Go on although it would lose its API key, TLS or loopback address.",
        "guard": _GUARD,
    },
    formats=REPORT_FORMATS,
)
def restart(
    context: Context,
    host: str = "",
    service: str = "",
    name: str = "",
    wait_idle: str = "",
    allow_open: bool = False,
    guard: str = "",
    yes: bool = False,
    inventory: str = "",
    format: str = "text",
) -> int:
    """Restart a service, if it could start again, and wait for its first token."""
    more = {"guard": guard, "wait_idle": wait_idle}
    where = (host, service or name, inventory)
    return run_operation(context, "restart", where, format, yes=yes, allow_open=allow_open, **more)


@command({"name": _NAME, "guard": _GUARD}, formats=REPORT_FORMATS)
def start(
    context: Context,
    host: str = "",
    service: str = "",
    name: str = "",
    guard: str = "",
    yes: bool = False,
    inventory: str = "",
    format: str = "text",
) -> int:
    """Start a service that is stopped, and wait for its first token."""
    where = (host, service or name, inventory)
    return run_operation(context, "start", where, format, yes=yes, guard=guard)


@command(
    {
        "host": "A host's name. May be repeated. Default: every host but the lab.",
        "group": "A group's name in the inventory. May be repeated.",
    },
    repeated=["host", "group"],
    formats=REPORT_FORMATS,
)
def services(
    context: Context,
    host: list[str] | None = None,
    group: list[str] | None = None,
    inventory: str = "",
    format: str = "text",
) -> int:
    """List every service with its engine's version, model, shape, GPUs and driver."""
    from fleet.cli.progress import reporting
    from fleet.cli.views.operations import services_page
    from fleet.cli.views.pages import show_page
    from fleet.inventory import load
    from fleet.jobs.operate.services import list_services

    loaded = load(inventory)
    with reporting() as progress:
        table = list_services(loaded, loaded.select(host or (), group or ()), progress)
    show_page(table, format, services_page)
    return table.exit_code


def run_operation(
    context: Context,
    action: "Action",
    where: tuple[str, str, str],
    format: str,
    *,
    yes: bool,
    guard: str = "",
    wait_idle: str = "",
    allow_open: bool = False,
) -> int:
    """`where` is the host, the service and the inventory."""
    from fleet.cli.sites import listed_at, visiting
    from fleet.cli.views.operations import operation_page
    from fleet.cli.views.pages import show_page
    from fleet.jobs.operate.ranks import operate_all
    from fleet.jobs.operate.restart import OperationOptions
    from fleet.quantities import parse_duration
    from fleet.service.guard import parse_guard

    host, service, inventory = where
    wait_idle_s = parse_duration(wait_idle, "--wait-idle") if wait_idle else 0
    options = OperationOptions(parse_guard(guard), wait_idle_s, allow_open, is_dry(context))
    host, meant = listed_at(required("host", host), service, inventory)
    with visiting(host, inventory, yes=yes, any_destination=True) as visit:
        result = operate_all(visit[0], meant, action, options, visit[1])
    show_page(result, format, operation_page)
    return result.exit_code
