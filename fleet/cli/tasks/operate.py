"""The tasks for a service that exists: logs, restart, start, stop and services."""

from contextlib import suppress
from typing import TYPE_CHECKING

from fleet.cli.command import DATA_FORMATS, command, required
from fleet.jobs import options as shared
from fleet.jobs.operate.options import LogOptions, OperationOptions, StartOptions, StopOptions
from fleet.jobs.options import JobOptions

if TYPE_CHECKING:
    from fleet.records.operations import Action


@command(DATA_FORMATS)
def logs(options: LogOptions, format: str) -> None:
    """Show a service's log, from its file, the journal or its container."""
    from fleet.cli.output import printable, show_data
    from fleet.cli.sites import visiting_service
    from fleet.cli.streams import stdout_is_closed, write_document
    from fleet.jobs.operate.logs import read_logs

    follow = options.follow
    endings = [KeyboardInterrupt] if follow else []
    with suppress(*endings), visiting_service(options) as (site, service, progress):
        for batch in read_logs(site, service, options.lines, follow=follow):
            progress.close()
            if not (batch.lines or follow):
                progress.note(f"{batch.source}: empty, as far as this account may read it.")
            if format == "text":
                write_document("".join(f"{printable(line)}\n" for line in batch.lines))
            elif not follow or (batch.lines and format == "yaml"):
                show_data(batch.model_dump(mode="json"), format)
            elif batch.lines:
                write_document(f"{batch.model_dump_json()}\n")
            if stdout_is_closed():
                break


@command()
def restart(options: OperationOptions, format: str) -> int:
    """Restart a service, if it could start again, and wait for its first token."""
    return _operate("restart", options, format)


@command()
def start(options: StartOptions, format: str) -> int:
    """Start a service that is stopped, and wait for its first token."""
    return _operate("start", options, format)


@command()
def stop(options: StopOptions, format: str) -> int:
    """Stop a served model, and remove its unit and its inventory entry."""
    from fleet.cli.progress import reporting
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.serve import stopped_page
    from fleet.jobs.serve.stop import stop_model

    if options.keep:
        return _operate("stop", options, format)
    with reporting(yes=options.yes) as progress:
        result = stop_model(
            host=options.host,
            name=required("--name", options.name or options.service),
            dry=options.dry,
            inventory=options.inventory,
            progress=progress,
        )
    show_page(result, format, stopped_page)
    return 0


class ServicesOptions(JobOptions):
    hosts = shared.HOSTS
    groups = shared.GROUPS
    inventory = shared.INVENTORY


@command()
def services(options: ServicesOptions, format: str) -> int:
    """List every service with its engine's version, model, shape, GPUs and driver."""
    from fleet.cli.progress import reporting
    from fleet.cli.views.operations import services_page
    from fleet.cli.views.pages import show_page
    from fleet.inventory import load
    from fleet.jobs.operate.services import list_services

    loaded = load(options.inventory)
    with reporting() as progress:
        table = list_services(loaded, loaded.select(options.hosts, options.groups), progress)
    show_page(table, format, services_page)
    return table.exit_code


def _operate(action: "Action", options: OperationOptions, format: str) -> int:
    from fleet.cli.sites import visiting_service
    from fleet.cli.views.operations import operation_page
    from fleet.cli.views.pages import show_page
    from fleet.jobs.operate.ranks import operate_all

    with visiting_service(options, yes=options.yes) as (site, service, progress):
        result = operate_all(site, service, action, options, progress)
    show_page(result, format, operation_page)
    return result.exit_code
