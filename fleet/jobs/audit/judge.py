"""From what a host reported to its findings, and to what the next audit should remember."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import cast

from fleet.host.gpus import GpuSurvey
from fleet.inventory.codes import FindingCode
from fleet.inventory.schema import AuditPolicy, HostEntry
from fleet.jobs.audit import host_rules
from fleet.jobs.audit.answer import Heard, hear
from fleet.jobs.audit.catalog import Found, finding
from fleet.jobs.audit.drift_rules import ACCEPTED_AFTER, drift_findings, next_usual
from fleet.jobs.audit.evidence import Evidence
from fleet.jobs.audit.history import LastCensus
from fleet.jobs.audit.restart_rules import BLOCKERS
from fleet.jobs.audit.unit_rules import port_findings, restarts, unit_exists, unit_findings
from fleet.records.audit import LOADED, RANK, Finding, GpuAudit, HostAudit, HostState, ServiceAudit
from fleet.records.audit_history import HostHistory, Usual
from fleet.window.handle import Windows


@dataclass(frozen=True)
class Expected:
    """What the controller knows of a host before it asks."""

    name: str
    entry: HostEntry
    policy: AuditPolicy
    memory: HostHistory
    censuses: Mapping[tuple[str, str], LastCensus]
    at: datetime


@dataclass(frozen=True)
class Observed:
    services: Mapping[str, Evidence | None]
    restart: Mapping[str, list[Found]]
    """For each service whose next start was looked into."""
    gpus: GpuSurvey | None
    windows: Windows
    free_space: Mapping[str, int]
    now: float


def judge(expected: Expected, observed: Observed) -> tuple[HostAudit, HostHistory]:
    found = [finding(each, expected.name) for each in _about_the_host(expected, observed)]
    blocked = any(each.code in BLOCKERS for each in found)
    services, usuals = [], {}
    for name, service in expected.entry.services.items():
        audit, own, usuals[name] = _judge_service(expected, observed, name)
        services.append(audit.model_copy(update={"can_start": False}) if blocked else audit)
        found += [finding(each, expected.name, name, service) for each in own]
    survey, memory = observed.gpus or GpuSurvey(), expected.memory
    report = conclude(expected, found).model_copy(
        update={
            "services": tuple(services),
            "gpus": tuple(GpuAudit.model_validate(dict(gpu)) for gpu in survey.gpus),
            "driver": survey.driver,
        }
    )
    stale = memory.gpus_at is None or expected.at - memory.gpus_at > ACCEPTED_AFTER
    if len(survey.gpus) >= memory.gpus or stale:
        memory = memory.model_copy(update={"gpus": len(survey.gpus), "gpus_at": expected.at})
    return report, memory.model_copy(update={"services": usuals})


def conclude(
    expected: Expected, found: Iterable[Finding], state: HostState | None = None
) -> HostAudit:
    """Set the silenced findings aside; the worst of the rest is the host's state."""
    entry = expected.entry

    def is_silenced(each: Finding) -> bool:
        own = entry.services[each.service].silence if each.service else ()
        return each.code in (*expected.policy.silence, *entry.silence, *own)

    ordered = sorted(found, key=lambda each: -RANK[each.severity])
    counted = tuple(each for each in ordered if not is_silenced(each))
    worst = counted[0].severity if counted else "info"
    return HostAudit(
        host=expected.name,
        state=state or ("ok" if worst == "info" else worst),
        findings=counted,
        silenced=tuple(filter(is_silenced, ordered)),
    )


def _about_the_host(expected: Expected, observed: Observed) -> Iterable[Found]:
    if observed.gpus is None:
        yield Found("incomplete", "Its GPUs were not listed in time.")
    else:
        yield from host_rules.card_findings(observed.gpus, expected.policy, expected.memory.gpus)
    yield from host_rules.disk_findings(observed.free_space, expected.policy)
    yield from host_rules.window_findings(observed.windows, observed.now)
    if not expected.entry.services:
        yield Found("no-services", "The inventory lists no service on it.")


def _judge_service(
    expected: Expected, observed: Observed, name: str
) -> tuple[ServiceAudit, list[Found], Usual]:
    seen, usual = observed.services[name], expected.memory.services.get(name, Usual())
    if seen is None:
        audit = ServiceAudit(name=name, engine=expected.entry.services[name].engine)
        return audit, [Found("incomplete", "Nothing was learnt about it in time.")], usual
    heard, in_window = hear(seen), observed.windows.locked
    found = [*unit_findings(seen, in_window=in_window), *_heard(seen, heard)]
    if unit_exists(seen) and not in_window:
        found += [*port_findings(seen), *observed.restart.get(name, ())]
    audit = _summary(name, seen, heard, found, checked=name in observed.restart)
    if observed.gpus and not in_window:
        ours = {pid for each in observed.services.values() if each for pid in each.facts.pids}
        found += host_rules.service_gpu_findings(seen, observed.gpus, ours)
    if heard.answer in LOADED:
        usual = _with_boot(seen, usual)
        found += host_rules.fallback_finding(seen, observed.gpus or GpuSurvey(), usual.spill)
    found += drift_findings(seen, audit, usual, expected.censuses.get((expected.name, name)))
    # Where two rules reach the same finding, the first has the better reason.
    unique = {(each.code, each.subject): each for each in reversed(found)}
    return audit, list(reversed(unique.values())), next_usual(audit, usual, expected.at)


def _heard(seen: Evidence, heard: Heard) -> Iterable[Found]:
    if heard.answer not in (None, "ok", "ready"):
        yield Found(cast("FindingCode", f"server-{heard.answer}"), heard.message)
    if heard.too_slow:
        yield Found("slow", heard.too_slow)
    if heard.cut_short or not seen.complete:
        yield Found("incomplete", "The time ran out before it had been asked everything.")


def _summary(
    name: str, seen: Evidence, heard: Heard, found: list[Found], *, checked: bool
) -> ServiceAudit:
    codes = {each.code for each in found}
    proved = checked and not codes & {"unchecked", "incomplete"}
    return ServiceAudit(
        name=name,
        engine=seen.service.engine,
        state=seen.facts.state,
        answer=heard.answer,
        can_start=False if codes & BLOCKERS else proved or None,
        model=seen.settings.model or seen.served.model_path or seen.served.model,
        slots=seen.served.shape.slots,
        context_per_slot=seen.served.shape.context_per_slot,
        decode_tps=heard.decode_tps,
        uptime_s=seen.uptime,
        restarts=restarts(seen),
    )


def _with_boot(seen: Evidence, usual: Usual) -> Usual:
    if seen.log is None:
        return usual if usual.boot == seen.boot else usual.model_copy(update={"spill": None})
    spill = seen.engine.bootlog.read(seen.log).spill
    return usual.model_copy(update={"boot": seen.boot, "spill": spill})
