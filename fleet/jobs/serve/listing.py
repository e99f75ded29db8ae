"""A served model's entry in the inventory, which may have another name than the model."""

from dataclasses import dataclass

from fleet.errors import BadInput
from fleet.host.access import Site
from fleet.inventory.schema import Service
from fleet.service.served import served_name


@dataclass(frozen=True)
class Listed:
    name: str
    """On the host."""
    key: str
    """In the inventory."""
    entry: Service | None


def find_listed(site: Site, name: str, fix: str) -> Listed:
    """`name` is either of the two. `fix` is for a service that serve did not make."""
    services = site.entry.services
    if name in services:
        if not (own := served_name(services[name])):
            raise BadInput(
                f"{site.name} has a service {name!r} that `fleet serve` did not make.", fix
            )
        return Listed(own, name, services[name])
    key = next((key for key, entry in services.items() if served_name(entry) == name), name)
    return Listed(name, key, services.get(key))
