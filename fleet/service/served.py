"""The unit of a model that `fleet serve` made."""

import re

from fleet.inventory.schema import Service


def unit_name(name: str) -> str:
    return f"fleet-serve-{name}.service"


def served_name(service: Service) -> str | None:
    """Its name on the host, whatever the inventory calls it. None for any other service."""
    found = re.fullmatch(r"fleet-serve-(.+?)(\.service)?", service.unit or "")
    return found[1] if found else None
