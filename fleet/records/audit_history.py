"""What earlier audits knew of each host."""

from datetime import datetime

from fleet.records.audit import Mark
from fleet.values import Document, Value


class Usual(Value):
    """A service as it was when an audit last saw it answer."""

    model: str | None = None
    slots: int | None = None
    context_per_slot: int | None = None
    decode_tps: float | None = None
    timed_at: datetime | None = None
    boot: str | None = None
    spill: str | None = None
    """What the log of that boot said about work on the CPU."""


class HostHistory(Value):
    audited_at: datetime | None = None
    services: dict[str, Usual] = {}
    gpus: int = 0
    """The most that it has had."""
    gpus_at: datetime | None = None
    seen: tuple[Mark, ...] = ()
    """The last audit's warnings and worse."""
    told: tuple[Mark, ...] = ()
    """The same, as `notify` last took them."""


class AuditHistory(Document):
    hosts: dict[str, HostHistory] = {}
