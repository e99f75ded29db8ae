"""Auditing the other hosts of a model that spans several."""

import time
from contextlib import suppress

from fleet.engines.replies import excerpt
from fleet.errors import FleetError, Refused
from fleet.host.access import Site
from fleet.host.together import on_each
from fleet.inventory.schema import Service
from fleet.jobs.audit.judge import Expected, conclude
from fleet.jobs.audit.rank_rules import RankReport, rank_findings, unreached
from fleet.jobs.audit.visit import TimedRunner, next_start
from fleet.records.audit import Finding, HostAudit, ServiceAudit
from fleet.service.findings import BLOCKERS, addressed
from fleet.service.host_facts import read_host
from fleet.service.inspect import Depth, inspect_script
from fleet.service.report import read_state
from fleet.service.runtimes import runtime_of
from fleet.service.served import joined_ranks, restart_reason, worker_service
from fleet.values import updated

_OF_THE_WHOLE = ("restarts", "crash-loop")
"""Ranks restart together, so the first one's findings stand for all."""


def with_ranks(site: Site, expected: Expected, audit: HostAudit, timeout: float) -> HostAudit:
    findings, services = [*audit.findings, *audit.silenced], []
    for each in audit.services:
        service = site.entry.services[each.name]
        own = _findings(site, service, each, timeout) if service.workers else []
        hints = runtime_of(service).hints()
        findings += (addressed(finding, site.name, each.name, hints) for finding in own)
        blocked = any(finding.code in BLOCKERS for finding in own)
        services.append(updated(each, can_start=False) if blocked else each)
    judged = conclude(expected, findings)
    kept = {name: getattr(judged, name) for name in ("state", "findings", "silenced")}
    return updated(audit, services=tuple(services), **kept)


def _findings(site: Site, service: Service, audit: ServiceAudit, timeout: float) -> list[Finding]:
    with site.others(service.workers) as workers:
        sites = [site, *workers]
        said = on_each(sites, lambda s: _report(s, sites.index(s), service, timeout))
    ranks = [
        unreached(rank, sites[rank].name, each.message) if isinstance(each, FleetError) else each
        for rank, each in enumerate(said)
    ]
    return list(rank_findings(audit, ranks))


def _report(site: Site, rank: int, head: Service, timeout: float) -> RankReport:
    deadline, service = time.monotonic() + timeout, worker_service(head)
    site.host.connect(timeout)
    depth = Depth(try_start=rank > 0, escalate=True)
    sections = site.host.run(inspect_script([service], depth, timeout / 2), timeout=timeout)
    state = read_state(service, read_host(sections), sections)
    if state is None or not state.complete:
        raise Refused("it did not describe its unit in time")
    if state.status.missing:
        return RankReport(rank, site.name, f"has no unit {service.unit}")
    runner = TimedRunner(site.host, state, deadline)
    said = runner.run("serve/rank.sh", {}, timeout=timeout)
    findings = [
        each for each in runtime_of(state.service).findings(state) if each.code not in _OF_THE_WHOLE
    ]
    with suppress(Refused):
        findings += next_start(runner, state) if rank else ()
    error = state.engine.bootlog.read(said["last-log"].text).error
    return RankReport(
        rank=rank,
        host=site.name,
        down=None if state.pids else f"is not running{state.status.why_down}",
        findings=tuple(findings),
        restarts=state.status.restarts or 0,
        held=tuple(said["held"].numbers),
        joined=frozenset(joined_ranks(said["notes"].text.splitlines())) if state.sees_all else None,
        followed=restart_reason(said["last-notes"].text.splitlines()),
        last_error=excerpt(error, 300) if error else None,
    )
