"""When each finding was first and last seen, in stored audits and in those that were pruned."""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fleet.errors import BadInput
from fleet.jobs.audit.changes import looked_for
from fleet.jobs.audit.history import FORGOTTEN_AFTER
from fleet.paths import write_atomically
from fleet.records import store
from fleet.records.audit import KIND, RANK, Audit, HostAudit, Mark
from fleet.records.audit_history import FindingHistory, Sighting
from fleet.values import updated

_OnHost = dict[tuple[str | None, str], Sighting]


def findings_since(
    seconds: float, hosts: Collection[str] | None = None, service: str | None = None
) -> FindingHistory:
    """Those that were seen in that time or are still open. The open and the worst come first."""
    since = datetime.now(UTC) - timedelta(seconds=seconds)
    history = with_audits(_archive(), _audits(store.run_ids(KIND)))
    if history.last_audit is None:
        raise BadInput(f"No audit is stored in {store.state_dir()}.", "Run `fleet audit` first.")
    wanted = [
        one
        for one in history.findings
        if (one.open or one.last_seen >= since)
        and (hosts is None or one.host in hosts)
        and service in (None, one.service)
    ]
    wanted.sort(key=lambda one: (not one.open, -RANK[one.severity], -one.last_seen.timestamp()))
    return updated(history, since=since, findings=tuple(wanted))


def prune_audits(keep: int) -> None:
    """Their findings outlive them: the usual number of audits covers only two days."""
    if old := store.run_ids(KIND)[keep:]:
        history, cutoff = with_audits(_archive(), _audits(old)), datetime.now(UTC) - FORGOTTEN_AFTER
        recent = tuple(one for one in history.findings if one.last_seen > cutoff)
        known_since = history.known_since and max(history.known_since, cutoff)
        kept = updated(history, findings=recent, known_since=known_since)
        write_atomically(_archive_path(), kept.model_dump_json())
        store.prune_runs(KIND, keep)


def with_audits(history: FindingHistory, audits: Iterable[Audit]) -> FindingHistory:
    """`audits` come oldest first."""
    hosts: dict[str, _OnHost] = {}
    for one in history.findings:
        hosts.setdefault(one.host, {})[one.service, one.code] = one
    first, last = history.known_since, history.last_audit
    for audit in audits:
        first, last = first or audit.started_at, audit.started_at
        for host in audit.hosts:
            _note(hosts.setdefault(host.host, {}), host, audit.started_at)
    findings = tuple(one for known in hosts.values() for one in known.values())
    return FindingHistory(known_since=first, last_audit=last, findings=findings)


def _note(known: _OnHost, host: HostAudit, at: datetime) -> None:
    for key, one in known.items():
        if one.open and looked_for(host, Mark(code=one.code, service=one.service)):
            known[key] = updated(one, open=False)
    for finding in (*host.silenced, *reversed(host.findings)):
        earlier = known.get(key := (finding.service, finding.code))
        known[key] = Sighting(
            host=host.host,
            service=finding.service,
            code=finding.code,
            severity=finding.severity,
            first_seen=earlier.first_seen if earlier else at,
            last_seen=at,
            open=True,
            silenced=finding in host.silenced,
            message=finding.message,
        )


def _audits(newest_first: list[str]) -> Iterator[Audit]:
    for run_id in reversed(newest_first):
        if isinstance(found := store.read_run(KIND, run_id, Audit), store.Damaged):
            found.warn()
        else:
            yield found


def _archive_path() -> Path:
    return store.state_dir() / KIND / "findings.json"


def _archive() -> FindingHistory:
    return store.read_or_empty(_archive_path(), FindingHistory)
