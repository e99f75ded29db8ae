"""What earlier audits knew of each host."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from fleet.records.audit import FindingChange, Mark, Severity
from fleet.values import Document, Value


class Usual(Value):
    """A service as it was when an audit last saw it answer."""

    model: str | None = None
    slots: int | None = None
    context_per_slot: int | None = None
    decode_tps: float | None = None
    """The reference rate: the best since the operator last accepted one."""
    timed_at: datetime | None = None
    """When it was last found at that speed."""
    changes: tuple[str, ...] = ()
    """What has been done to it since then."""
    accepted_over: str | None = None
    """The run id of the census whose rate no longer counts, since the operator accepted another."""
    boot: str | None = None
    spill: str | None = None
    """What the log of that boot said about work on the CPU."""
    restarts: int | None = None
    loading_since: datetime | None = None
    """When it was found loading, if no audit has seen it answer since."""
    change: str | None = None
    """The run id of the last window in which fleet changed it."""
    unanswered_since: Annotated[datetime | None, Field(alias="unheard_since")] = None
    """Since when every audit of that boot has found it at work, and had no answer."""
    counters: str | None = None
    """A digest of the server's own counters of work."""
    counters_since: datetime | None = None


class HostHistory(Value):
    audited_at: datetime | None = None
    services: dict[str, Usual] = {}
    gpus: int = 0
    """The most that it has had since the operator last accepted its number."""
    seen: tuple[Mark, ...] = ()
    """The last audit's warnings and worse."""
    told: tuple[Mark, ...] = ()
    """The same, as the last audit with `notify` found them."""
    unsent: tuple[FindingChange, ...] = ()
    """What `notify` has failed to take since it last worked, oldest first."""


class AuditHistory(Document):
    hosts: dict[str, HostHistory] = {}


class Sighting(Value):
    """One code on one service, over time."""

    host: str
    service: str | None
    code: str
    severity: Severity
    first_seen: datetime
    last_seen: datetime
    open: bool
    """No audit that could look for it has missed it since."""
    silenced: bool = False
    message: str
    """The latest."""


class FindingHistory(Document):
    since: datetime | None = None
    known_since: datetime | None = None
    """When the earliest audit that it rests on began."""
    last_audit: datetime | None = None
    findings: tuple[Sighting, ...] = ()
