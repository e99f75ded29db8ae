"""What earlier audits and censuses knew of each host, to compare with."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from pathlib import Path

from pydantic import AliasPath, Field

from fleet.paths import write_atomically
from fleet.progress import Progress
from fleet.records import store
from fleet.records.audit import KIND
from fleet.records.audit_history import AuditHistory, HostHistory
from fleet.values import Document, Value

FORGOTTEN_AFTER = timedelta(days=90)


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
    return store.state_dir() / KIND / "memory.json"


def recall(progress: Progress) -> AuditHistory:
    def warn(damaged: store.Damaged) -> None:
        progress.warn(f"{damaged}. This audit is compared with no earlier one.")

    return store.read_or_empty(memory_path(), AuditHistory, warn)


def remember(memory: AuditHistory, hosts: Mapping[str, HostHistory], now: datetime) -> None:
    recent = {
        name: host
        for name, host in memory.hosts.items()
        if host.audited_at and now - host.audited_at < FORGOTTEN_AFTER
    }
    kept = AuditHistory(hosts={**recent, **hosts})
    write_atomically(memory_path(), kept.model_dump_json())


def last_censuses(hosts: Collection[str]) -> dict[tuple[str, str], LastCensus]:
    """By host and service."""
    newest = store.readable_runs("census", LastCensus, hosts=hosts, newest_only=True)
    return {(census.host, census.service): census for census in newest}
