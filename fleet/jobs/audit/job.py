"""The audit: look at every host, compare with what was, keep the result, and tell of changes."""

import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from threading import Semaphore

from fleet.errors import FleetError, Refused
from fleet.host.access import Site
from fleet.host.pool import visit_hosts
from fleet.jobs.audit.changes import changes, standing
from fleet.jobs.audit.history import last_censuses, recall, remember
from fleet.jobs.audit.judge import Expected
from fleet.jobs.audit.notify import send
from fleet.jobs.audit.options import AuditOptions
from fleet.jobs.audit.ranks import with_ranks
from fleet.jobs.audit.sightings import prune_audits
from fleet.jobs.audit.visit import audit_host, not_audited
from fleet.jobs.options import python_api
from fleet.paths import write_atomically
from fleet.progress import SILENT, Progress
from fleet.records import store
from fleet.records.audit import KIND, RANK, Audit, HostAudit, Threshold
from fleet.records.audit_history import AuditHistory, HostHistory
from fleet.values import updated

_Results = Mapping[str, tuple[HostAudit, HostHistory]]
_MOST_UNSENT = 500
"""For each host."""


@python_api(AuditOptions)
def run_audit(options: AuditOptions, *, progress: Progress = SILENT) -> Audit:
    """Check hosts and their services, and change nothing on them. By default, all but the lab.

    A host that cannot be reached is a finding. `Audit.exit_code` applies `fail_on`.
    """
    count = len(options.names)
    progress.step(f"Auditing {options.names[0] if count == 1 else f'{count:,} hosts'}")
    # Two audits would slow each other's completions, and tell of the same change twice.
    busy = Refused("Another audit is running.", "Try again when it has ended.")
    with store.alone(store.state_dir() / KIND / "lock", busy):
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


def last_audit(fail_on: Threshold) -> Audit:
    return updated(store.load_run(KIND, None, Audit), fail_on=fail_on)


def _visit(
    options: AuditOptions, memory: AuditHistory, at: datetime, progress: Progress
) -> _Results:
    loaded, censuses = options.loaded, last_censuses(frozenset(options.names))
    logins = Semaphore(options.logins_at_once)

    def expected(name: str) -> Expected:
        known = memory.hosts.get(name, HostHistory())
        policy = loaded.inventory.audit
        return Expected(name, loaded.host(name), policy, known, censuses, at, options.service)

    def work(site: Site) -> tuple[HostAudit, HostHistory]:
        known = replace(expected(site.name), entry=site.entry, accept=options.accept)
        with logins:
            began = time.monotonic()
            site.host.connect(options.timeout)
        audit, history = audit_host(site.host, known, began, options.timeout, quick=options.quick)
        if any(service.workers for service in site.entry.services.values()):
            audit = with_ranks(site, known, audit, options.timeout)
        return audit, history

    outcomes = visit_hosts(loaded, options.names, work, progress, parallel=options.hosts_at_once)
    results = {}
    for name, outcome in outcomes.items():
        if isinstance(outcome, FleetError):
            known = expected(name)
            outcome = not_audited(known, outcome), known.memory
        results[name] = outcome
    return results


def _worst_first(host: HostAudit) -> list[int]:
    severities = [finding.severity for finding in host.findings]
    return [-RANK[host.state], -severities.count("critical"), -severities.count("warning")]


def _tell(
    audit: Audit, results: _Results, options: AuditOptions, progress: Progress
) -> tuple[Audit, dict[str, HostHistory]]:
    """What could not be delivered waits for the next audit, even if it has cleared by then."""
    at, memories, found = audit.started_at, {}, {}
    for host in audit.hosts:
        was = results[host.host][1]
        now = standing(host, was.seen)
        before, unsent = (was.told, was.unsent) if options.notify else (was.seen, ())
        found[host.host] = (*unsent, *changes(host, before, now, at))[-_MOST_UNSENT:]
        memories[host.host] = updated(was, audited_at=at, seen=now)
    audit = updated(audit, changes=tuple(chain.from_iterable(found.values())))
    if not (options.notify and audit.changes):
        return audit, memories
    notification = send(options.notify, audit.model_dump_json(indent=2), options.notify_folder)
    if not notification.sent:
        progress.warn(f"notify failed ({notification.problem}). The next audit tries again.")
    return updated(audit, notification=notification), {
        name: updated(memory, told=memory.seen, unsent=() if notification.sent else found[name])
        for name, memory in memories.items()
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
        prune_audits(options.loaded.inventory.audit.history - 1)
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
