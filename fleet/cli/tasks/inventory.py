"""The tasks that describe hosts: inventory, adopt and lab."""

from fleet.cli.command import DATA_FORMATS, Topic, command
from fleet.cli.terminal import Terminal
from fleet.errors import BadInput, ExitCode
from fleet.jobs import options as shared
from fleet.jobs.adopt.options import AdoptOptions
from fleet.jobs.options import JobOptions, switch


class InventoryOptions(JobOptions):
    schema = switch("Print the JSON Schema of an inventory, for an editor.")
    inventory = shared.INVENTORY


@command(DATA_FORMATS, topic=Topic.SET_UP)
def inventory(options: InventoryOptions, terminal: Terminal) -> None:
    """Check the inventory and list its hosts. No host is contacted."""
    from fleet.cli.streams import show_data
    from fleet.cli.views.inventory import inventory_page
    from fleet.inventory import load, overview
    from fleet.inventory.json_schema import json_schema

    if options.schema:
        show_data(json_schema(), "yaml" if terminal.format == "yaml" else "json")
    else:
        terminal.show(overview(load(options.inventory)), inventory_page)


@command(DATA_FORMATS, topic=Topic.SET_UP)
def adopt(options: AdoptOptions, terminal: Terminal) -> int:
    """Add a host's servers to the inventory. The host is only read."""
    from fleet.cli.views.inventory import adoption_page
    from fleet.jobs.adopt.job import adopt_host

    adoption = adopt_host(options, terminal.progress)
    terminal.show(adoption, adoption_page)
    return ExitCode.DONE if adoption.services else ExitCode.NO


class LabOptions(JobOptions):
    up = switch("Start the lab, and keep it running.")
    down = switch("Stop the lab. Its files stay.")
    reset = switch("Stop the lab, and discard what was promoted, served or edited on it.")


@command(DATA_FORMATS, topic=Topic.SET_UP)
def lab(options: LabOptions, terminal: Terminal) -> None:
    """Start, stop or show the built-in practice host."""
    from fleet.cli.views.inventory import lab_page
    from fleet.lab import describe, find_lab, running, take_down

    if options.up and options.down:
        raise BadInput("Give --up or --down, not both.")
    found, stopping = find_lab(), options.down or options.reset
    if options.dry:
        if options.up or stopping:
            verb = "start" if options.up else "stop"
            terminal.progress.note(f"Would {verb} the lab in {found.folder}.")
    else:
        if stopping:
            take_down(found, reset=options.reset)
        if options.up:
            with running(terminal.progress, found):
                found.keep()
    terminal.show(describe(found), lab_page)
