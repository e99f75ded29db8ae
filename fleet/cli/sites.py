"""Reaching the host that a task names."""

from collections.abc import Iterator
from contextlib import contextmanager

from fleet.cli.progress import ConsoleProgress
from fleet.host.access import Site, open_site
from fleet.inventory import load


def listed_at(host: str, service: str, inventory: str) -> tuple[str, str | None]:
    """The host and the service's name, where `host` may be a worker of it."""
    from fleet.service.ranks import head_of

    return head_of(load(inventory), host, service)


@contextmanager
def visiting(
    host: str, inventory: str, *, yes: bool = False, any_destination: bool = False
) -> Iterator[tuple[Site, ConsoleProgress]]:
    loaded, progress = load(inventory), ConsoleProgress(ask=not yes)
    try:
        with open_site(loaded, host, progress, any_destination=any_destination) as site:
            yield site, progress
    finally:
        progress.close()
