"""The audit: look at every host, compare with what was, keep the result, and tell of changes."""

import fcntl
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from fleet.errors import Refused
from fleet.host.access import Site
from fleet.host.pool import PARALLEL, Done, visit_hosts
from fleet.jobs.audit.changes import changes, standing
from fleet.jobs.audit.history import last_censuses, recall, remember
from fleet.jobs.audit.judge import Expected
from fleet.jobs.audit.notify import send
from fleet.jobs.audit.options import TIMEOUT, AuditOptions, parse_threshold, read_options
from fleet.jobs.audit.visit import audit_host, not_audited
from fleet.paths import write_atomically
from fleet.progress import SILENT, Progress
from fleet.records import store
from fleet.records.audit import KIND, RANK, Audit, HostAudit
from fleet.records.audit_history import AuditHistory, HostHistory

_Results = Mapping[str, tuple[HostAudit, HostHistory]]


def run_audit(
    *,
    host: str | Sequence[str] = (),
    group: str | Sequence[str] = (),
    quick: bool = False,
    timeout: str | float = TIMEOUT,
    parallel: str | int = PARALLEL,
    fail_on: str = "warning",
    prometheus: str | Path | None = None,
    notify: str | None = None,
    inventory: str | Path | None = None,
    progress: Progress = SILENT,
) -> Audit:
    """Check hosts and their services, and change nothing on them. By default, all but the lab.

    A host that cannot be reached is a finding. `Audit.exit_code` applies `fail_on`.
    """
    options = read_options(
        host=host,
        group=group,
        quick=quick,
        timeout=timeout,
        parallel=parallel,
        fail_on=fail_on,
        prometheus=prometheus,
        notify=notify,
        inventory=inventory,
    )
    return audit_fleet(options, progress)


def last_audit(fail_on: str) -> Audit:
    threshold = parse_threshold(fail_on)
    return store.load_run(KIND, None, Audit).model_copy(update={"fail_on": threshold})


def audit_fleet(options: AuditOptions, progress: Progress) -> Audit:
    with _alone():
        run_id, at, began = store.new_run_id(), datetime.now(UTC), time.monotonic()
        memory = recall(progress)
        results = _visit(options, memory, at, progress)
        audit = Audit(
            run_id=run_id,
            started_at=at,
            seconds=round(time.monotonic() - began, 2),
            quick=options.quick,
            fail_on=options.fail_on,
            hosts=tuple(sorted((host for host, _ in results.values()), key=_worst_first)),
        )
        audit, memories = _tell(audit, results, options, progress)
        _keep(audit, memory, memories, options, progress)
    return audit


def _visit(
    options: AuditOptions, memory: AuditHistory, at: datetime, progress: Progress
) -> _Results:
    loaded, censuses = options.loaded, last_censuses(frozenset(options.names))

    def expected(name: str) -> Expected:
        known = memory.hosts.get(name, HostHistory())
        return Expected(name, loaded.host(name), loaded.inventory.audit, known, censuses, at)

    def work(site: Site) -> tuple[HostAudit, HostHistory]:
        known = replace(expected(site.name), entry=site.entry)
        return audit_host(site.host, known, timeout=options.timeout, quick=options.quick)

    count = len(options.names)
    progress.step(f"Auditing {options.names[0] if count == 1 else f'{count:,} hosts'}")
    results = {}
    for outcome in visit_hosts(loaded, options.names, work, progress, parallel=options.parallel):
        if isinstance(outcome, Done):
            results[outcome.name] = outcome.result
        else:
            known = expected(outcome.name)
            results[outcome.name] = not_audited(known, outcome.error), known.memory
    return results


def _worst_first(host: HostAudit) -> list[int]:
    severities = [finding.severity for finding in host.findings]
    return [-RANK[host.state], -severities.count("critical"), -severities.count("warning")]


def _tell(
    audit: Audit, results: _Results, options: AuditOptions, progress: Progress
) -> tuple[Audit, dict[str, HostHistory]]:
    """A change that could not be delivered is still a change in the next audit."""
    now = {name: standing(host, was.seen) for name, (host, was) in results.items()}
    before = {name: was.told if options.notify else was.seen for name, (_, was) in results.items()}
    found = [c for h in audit.hosts for c in changes(h.host, before[h.host], now[h.host])]
    audit = audit.model_copy(update={"changes": tuple(found)})
    delivered = False
    if options.notify and found:
        notification = send(options.notify, audit, options.notify_folder)
        audit = audit.model_copy(update={"notification": notification})
        delivered = notification.sent
        if not delivered:
            progress.warn(f"notify failed ({notification.problem}). The next audit tries again.")
    return audit, {
        name: was.model_copy(
            update={
                "audited_at": audit.started_at,
                "seen": now[name],
                "told": now[name] if delivered else was.told,
            }
        )
        for name, (_, was) in results.items()
    }


def _keep(
    audit: Audit,
    memory: AuditHistory,
    memories: Mapping[str, HostHistory],
    options: AuditOptions,
    progress: Progress,
) -> None:
    """A full disk on the controller does not cost the report."""
    try:
        store.prune_runs(KIND, options.loaded.inventory.audit.history - 1)
        store.save_run(KIND, audit.run_id, audit, {})
        remember(memory, memories, audit.started_at)
    except (Refused, OSError) as error:
        progress.warn(f"This audit was not stored: {error}")
    if options.prometheus:
        from fleet.jobs.audit.metrics import prometheus_text

        try:
            write_atomically(options.prometheus, prometheus_text(audit))
        except OSError as error:
            progress.warn(f"Cannot write {options.prometheus}: {error.strerror}.")


@contextmanager
def _alone() -> Iterator[None]:
    """Two audits would slow each other's completions, and tell of the same change twice."""
    folder = store.state_dir() / KIND
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("a")
    except OSError as error:
        raise Refused(
            f"Cannot keep audits in {folder}: {error.strerror}.",
            "Set FLEET_STATE_DIR to a folder that you can write.",
        ) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused("Another audit is running.", "Try again when it has ended.") from None
        yield
