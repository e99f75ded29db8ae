"""What earlier audits and censuses knew of each host, to compare with."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from pathlib import Path

from pydantic import AliasPath, Field

from fleet import records
from fleet.audit.record import KIND, Mark
from fleet.progress import Progress
from fleet.values import Document, Value

_FORGOTTEN_AFTER = timedelta(days=90)
_CENSUSES_SEARCHED = 200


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


class HostMemory(Value):
    audited_at: datetime | None = None
    services: dict[str, Usual] = {}
    gpus: int = 0
    """The most that it has had."""
    gpus_at: datetime | None = None
    seen: tuple[Mark, ...] = ()
    """The last audit's warnings and worse."""
    told: tuple[Mark, ...] = ()
    """The same, as `notify` last took them."""


class Memory(Document):
    hosts: dict[str, HostMemory] = {}


class Measured(Value):
    """The little that an audit needs of an arm in a stored census."""

    model: str | None = Field(None, validation_alias=AliasPath("identity", "model", "path"))
    context_per_slot: int | None = Field(
        None, validation_alias=AliasPath("served", "context_per_slot")
    )
    decode_tps: float | None = Field(
        None, validation_alias=AliasPath("probes", "rate", "decode_tps", "median")
    )


class LastCensus(Document):
    run_id: str
    host: str
    service: str
    baseline: Measured | None = None
    arms: tuple[Measured, ...] = ()


def memory_path() -> Path:
    return records.state_dir() / KIND / "memory.json"


def recall(progress: Progress) -> Memory:
    path = memory_path()
    if not path.exists():
        return Memory()
    found = records.read_document(path, Memory)
    if isinstance(found, records.Damaged):
        progress.warn(f"{found}. This audit is compared with no earlier one.")
        return Memory()
    return found


def remember(memory: Memory, hosts: Mapping[str, HostMemory], now: datetime) -> None:
    recent = {
        name: host
        for name, host in memory.hosts.items()
        if host.audited_at and now - host.audited_at < _FORGOTTEN_AFTER
    }
    kept = Memory(hosts={**recent, **hosts})
    records.write_atomically(memory_path(), kept.model_dump_json())


def last_censuses(hosts: Collection[str]) -> dict[tuple[str, str], LastCensus]:
    """By host and service."""
    found: dict[tuple[str, str], LastCensus] = {}
    for run_id in records.run_ids("census")[:_CENSUSES_SEARCHED]:
        census = records.read_run("census", run_id, LastCensus)
        if isinstance(census, LastCensus) and census.host in hosts:
            found.setdefault((census.host, census.service), census)
    return found
