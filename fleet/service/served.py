"""A model that `fleet serve` made: its unit, and its ranks if it spans hosts."""

import re
from collections.abc import Iterable

from fleet.inventory import Loaded
from fleet.inventory.schema import Service

_NO_PORT = 1


def unit_name(name: str) -> str:
    return f"fleet-serve-{name}.service"


def served_name(service: Service) -> str | None:
    """Its name on the host, whatever the inventory calls it. None for any other service."""
    found = re.fullmatch(r"fleet-serve-(.+?)(\.service)?", service.unit or "")
    return found[1] if found else None


def worker_service(head: Service) -> Service:
    """The same unit, on a host where it takes no requests."""
    return Service(engine=head.engine, port=_NO_PORT, unit=head.unit, scope=head.scope)


def head_of(loaded: Loaded, host: str, service: str | None) -> tuple[str, str | None]:
    """The host and name under which the inventory lists a service. For a worker, its head's."""
    hosts = loaded.inventory.hosts
    own = hosts[host].services if host in hosts else {}
    found = [
        (head, name)
        for head, entry in hosts.items()
        for name, each in entry.services.items()
        if host in each.workers and service in (None, "", name)
    ]
    is_own = service in own if service else bool(own)
    return found[0] if len(found) == 1 and not is_own else (host, service)


def restart_reason(lines: Iterable[str]) -> str | None:
    """Why templates/serve/watch.sh ended the run whose log this is. None if it did not."""
    said = (re.search(r"fleet: restarting, because (.*)", line) for line in lines)
    return next((found[1] for found in said if found), None)


def joined_ranks(lines: Iterable[str]) -> set[int]:
    said = (re.search(r"fleet: rank (\d+) on .* has joined", line) for line in lines)
    return {int(found[1]) for found in said if found}
