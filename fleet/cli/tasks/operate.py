"""The tasks for a service that exists: logs, restart, start, stop and services."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from fleet.cli.command import DATA_FORMATS, Topic, command, required
from fleet.cli.terminal import Terminal
from fleet.jobs import options as shared
from fleet.jobs.operate.options import (
    LogOptions,
    NamedServiceOptions,
    OperationOptions,
    StartOptions,
    StopOptions,
)
from fleet.jobs.options import JobOptions

if TYPE_CHECKING:
    from fleet.host.access import Site
    from fleet.records.operations import Action


@command(DATA_FORMATS, topic=Topic.OPERATE)
def logs(options: LogOptions, terminal: Terminal) -> None:
    """Show a service's log, from its file, journal or container."""
    from fleet.cli.streams import printable, show_data, stdout_is_closed, write_document
    from fleet.jobs.operate.logs import read_logs

    follow = options.follow
    endings = [KeyboardInterrupt] if follow else []
    with suppress(*endings), _visiting_service(options, terminal) as (site, service):
        for batch in read_logs(site, service, options.lines, follow=follow):
            terminal.end_progress()
            if not (batch.lines or follow):
                terminal.progress.note(
                    f"{batch.source}: empty, as far as this account may read it."
                )
            if terminal.format == "text":
                write_document("".join(f"{printable(line)}\n" for line in batch.lines))
            elif not follow or (batch.lines and terminal.format == "yaml"):
                show_data(batch.model_dump(mode="json"), terminal.format)
            elif batch.lines:
                write_document(f"{batch.model_dump_json()}\n")
            if stdout_is_closed():
                break


@command(topic=Topic.OPERATE)
def restart(options: OperationOptions, terminal: Terminal) -> int:
    """Restart a service if it could start again, and wait for a token."""
    return _operate("restart", options, terminal)


@command(topic=Topic.OPERATE)
def start(options: StartOptions, terminal: Terminal) -> int:
    """Start a service that is stopped, and wait for its first token."""
    return _operate("start", options, terminal)


@command(topic=Topic.OPERATE)
def stop(options: StopOptions, terminal: Terminal) -> int:
    """Stop a served model, and remove its unit and its inventory entry."""
    from fleet.cli.views.serve import stopped_page
    from fleet.jobs.serve.stop import remove_model

    if options.keep:
        return _operate("stop", options, terminal)
    required("--name", options.service_name)
    terminal.show(remove_model(options, terminal.progress), stopped_page)
    return 0


class ServicesOptions(JobOptions):
    hosts = shared.HOSTS
    groups = shared.GROUPS
    inventory = shared.INVENTORY


@command(topic=Topic.OPERATE)
def services(options: ServicesOptions, terminal: Terminal) -> int:
    """List each service's version, model, shape, GPUs and driver."""
    from fleet.cli.views.operations import services_page
    from fleet.inventory import load
    from fleet.jobs.operate.services import list_services

    loaded = load(options.inventory)
    table = list_services(loaded, loaded.select(options.hosts, options.groups), terminal.progress)
    terminal.show(table, services_page)
    return table.exit_code


def _operate(action: "Action", options: OperationOptions, terminal: Terminal) -> int:
    from fleet.cli.views.operations import operation_page
    from fleet.jobs.operate.ranks import operate_all

    with _visiting_service(options, terminal) as (site, service):
        result = operate_all(site, service, action, options, terminal.progress)
    terminal.show(result, operation_page)
    return result.exit_code


@contextmanager
def _visiting_service(
    options: NamedServiceOptions, terminal: Terminal
) -> "Iterator[tuple[Site, str | None]]":
    """Also yields the service's name. A worker's name leads to the host of its first rank."""
    from fleet.host.access import open_site
    from fleet.inventory import load
    from fleet.service.served import head_of

    loaded = load(options.inventory)
    host, service = head_of(loaded, options.host, options.service_name)
    with open_site(loaded, host, terminal.progress, any_destination=True) as site:
        yield site, service
