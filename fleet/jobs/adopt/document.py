"""What `adopt` reports."""

from typing import Literal

from fleet.inventory.schema import Service
from fleet.values import Document, Value


class Adopted(Value):
    name: str
    change: Literal["added", "completed", "unchanged"]
    """`completed`: the inventory had it, and gained the keys that it lacked."""
    entry: Service
    unknown: tuple[str, ...] = ()
    """What could not be worked out, each beginning with its key."""
    differences: tuple[str, ...] = ()
    """Where the inventory says something else than the host. The inventory's word was kept."""
    models: tuple[str, ...] = ()
    """On a server of many models, those that it offers."""


class LeftOut(Value):
    engine: str
    pid: int
    port: int | None
    model: str | None
    reason: str


class Adoption(Document):
    host: str
    ssh: str | None
    inventory: str
    written: bool
    services: tuple[Adopted, ...]
    left_out: tuple[LeftOut, ...]
