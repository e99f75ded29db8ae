"""Reaching the host that a task names."""

from collections.abc import Iterator
from contextlib import contextmanager

from fleet.cli.progress import ConsoleProgress, reporting
from fleet.host.access import Site, open_site
from fleet.inventory import load
from fleet.jobs.operate.options import NamedServiceOptions


@contextmanager
def visiting(
    host: str, inventory: str, *, yes: bool = False
) -> Iterator[tuple[Site, ConsoleProgress]]:
    with reporting(yes=yes) as progress, open_site(load(inventory), host, progress) as site:
        yield site, progress


@contextmanager
def visiting_service(
    options: NamedServiceOptions, *, yes: bool = False
) -> Iterator[tuple[Site, str | None, ConsoleProgress]]:
    """Also yields the service's name. A worker's name leads to the host of its first rank."""
    from fleet.service.ranks import head_of

    loaded = load(options.inventory)
    host, service = head_of(loaded, options.host, options.service or options.name)
    with (
        reporting(yes=yes) as progress,
        open_site(loaded, host, progress, any_destination=True) as site,
    ):
        yield site, service, progress
