"""The inventory's hosts and services as a table."""

from collections.abc import Iterator

from fleet.cli.views.page import NOTHING, Cell, Grid, Page
from fleet.cli.views.page_text import TextPage
from fleet.inventory.overview import Overview
from fleet.inventory.schema import HostEntry


def inventory_text(overview: Overview) -> TextPage:
    rows = [
        [Cell(text or NOTHING) for text in (name, ", ".join(host.groups), *service)]
        for name, host in overview.inventory.hosts.items()
        for service in list(_services(host)) or [("built in" if host.builtin else "", "", "")]
    ]
    grid = Grid("", ("host", "groups", "service", "engine", "port"), rows)
    return TextPage(
        Page(overview.path, [] if overview.exists else ["There is no such file yet."], [grid])
    )


def _services(host: HostEntry) -> Iterator[tuple[str, str, str]]:
    for name, service in host.services.items():
        yield name, service.engine, str(service.port)
