"""From what a host reported to its findings, and to what the next audit should remember."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from fleet.checks.answer import Response, response_of, responses_by_model
from fleet.checks.service import service_findings
from fleet.inventory.schema import AuditPolicy, HostEntry
from fleet.jobs.audit import host_rules
from fleet.jobs.audit.drift_rules import (
    drift_findings,
    next_usual,
    shape_changes,
    with_crash_loop,
)
from fleet.jobs.audit.history import LastCensus
from fleet.jobs.audit.progress_rules import (
    is_proven_by_users,
    unless_stalled,
    with_counters,
    with_patience,
)
from fleet.jobs.audit.speed_rules import with_changes
from fleet.jobs.audit.window_rules import after_own_change, is_stopped_by_window
from fleet.records.audit import (
    LOADED,
    RANK,
    Finding,
    GpuAudit,
    HostAudit,
    HostState,
    ModelAudit,
    ServiceAudit,
)
from fleet.records.audit_history import HostHistory, Usual
from fleet.service.findings import BLOCKERS, addressed, found
from fleet.service.host_facts import HostFacts
from fleet.service.runtimes import runtime_of
from fleet.service.state import ServiceState
from fleet.values import updated
from fleet.window.handle import Windows

_OF_A_COMPLETION = ("slow", "server-garbled", "server-wedged", "server-error")


@dataclass(frozen=True)
class Expected:
    """What the controller knows of a host before it asks."""

    name: str
    entry: HostEntry
    policy: AuditPolicy
    memory: HostHistory
    censuses: Mapping[tuple[str, str], LastCensus]
    at: datetime
    service: str | None = None
    """The only one to judge."""
    accept: bool = False
    """What is found becomes the reference."""

    @property
    def others(self) -> tuple[str, ...]:
        return tuple(name for name in self.entry.services if self.service not in (None, name))

    def usual(self, name: str) -> Usual:
        usual = self.memory.services.get(name, Usual())
        if not self.accept:
            return usual
        census = self.censuses.get((self.name, name))
        return updated(usual, decode_tps=None, accepted_over=census and census.run_id)

    def skips_completion(self, name: str, state: ServiceState) -> bool:
        """Whether to send no completion. Only a completion can clear a finding about one."""
        doubted = any(m.service == name and m.code in _OF_A_COMPLETION for m in self.memory.seen)
        return not (doubted or self.accept) and is_proven_by_users(state, self.usual(name), self.at)

    @property
    def gpus(self) -> int:
        return 0 if self.accept and not self.service else self.memory.gpus


@dataclass(frozen=True)
class Observed:
    services: Mapping[str, ServiceState | None]
    restart: Mapping[str, list[Finding]]
    """For each service whose next start was looked into."""
    host: HostFacts
    windows: Windows
    now: float
    quick: bool


def judge(expected: Expected, observed: Observed) -> tuple[HostAudit, HostHistory]:
    findings = [addressed(each, expected.name) for each in _about_the_host(expected, observed)]
    blocked = any(each.code in BLOCKERS for each in findings)
    services = []
    usuals = {n: u for n, u in expected.memory.services.items() if n in expected.others}
    for name, service in expected.entry.services.items():
        if name in expected.others:
            continue
        audit, own, usuals[name] = _judge_service(expected, observed, name)
        services.append(updated(audit, can_start=False) if blocked else audit)
        findings += [
            addressed(each, expected.name, name, runtime_of(service).hints()) for each in own
        ]
    survey, memory = observed.host.gpus, expected.memory
    report = updated(
        conclude(expected, findings),
        services=tuple(services),
        gpus=tuple(GpuAudit.model_validate(dict(gpu)) for gpu in survey.gpus),
        driver=survey.driver,
    )
    return report, updated(memory, services=usuals, gpus=max(len(survey.gpus), expected.gpus))


def conclude(
    expected: Expected, findings: Iterable[Finding], state: HostState | None = None
) -> HostAudit:
    """Set the silenced findings aside; the worst of the rest is the host's state."""
    entry = expected.entry

    def is_silenced(each: Finding) -> bool:
        own = entry.services[each.service].silence if each.service else ()
        return each.code in (*expected.policy.silence, *entry.silence, *own)

    ordered = sorted(findings, key=lambda each: -RANK[each.severity])
    counted = tuple(each for each in ordered if not is_silenced(each))
    worst = counted[0].severity if counted else "info"
    return HostAudit(
        host=expected.name,
        state=state or ("ok" if worst == "info" else worst),
        findings=counted,
        other_services=expected.others,
        silenced=tuple(filter(is_silenced, ordered)),
    )


def _about_the_host(expected: Expected, observed: Observed) -> Iterable[Finding]:
    host = observed.host
    if not host.gpus_listed:
        yield found("incomplete", "Its GPUs were not listed in time.")
    else:
        yield from host_rules.card_findings(host.gpus, expected.policy, expected.gpus)
    free_space = dict(host.free_space)
    for state in filter(None, observed.services.values()):
        free_space |= state.free_space
    yield from host_rules.disk_findings(free_space, expected.policy)
    yield from host_rules.window_findings(observed.windows, observed.now)
    if not expected.entry.services:
        yield found("no-services", "The inventory lists no service on it.")


def _judge_service(
    expected: Expected, observed: Observed, name: str
) -> tuple[ServiceAudit, list[Finding], Usual]:
    state, usual = observed.services[name], expected.usual(name)
    if state is None:
        audit = ServiceAudit(name=name, engine=expected.entry.services[name].engine)
        return audit, [found("incomplete", "Nothing was learnt about it in time.")], usual
    response, in_window = response_of(state), observed.windows.locked
    stopped = is_stopped_by_window(observed.windows, name, state)
    skipped = (
        not observed.quick
        and "token" not in state.replies
        and expected.skips_completion(name, state)
    )
    response = unless_stalled(state, response, usual, expected.at)
    response, usual = with_patience(response, usual, state.boot, expected.at)
    usual = with_counters(state, usual, expected.at)
    findings = [
        *service_findings(state, in_window=stopped),
        *_answer_findings(state, response, quick=observed.quick, skipped=skipped),
        *observed.restart.get(name, ()),
    ]
    if not stopped:
        findings, usual = with_crash_loop(state, findings, usual, expected.at, asked=not in_window)
    audit = _summary(name, state, response, findings, checked=name in observed.restart)
    if observed.host.gpus_listed and not in_window:
        ours = {pid for each in observed.services.values() if each for pid in each.pids}
        findings += host_rules.service_gpu_findings(state, ours)
    if response.answer in LOADED:
        usual = after_own_change(observed.windows, name, state, usual)
        restarted = ["a restart"] if usual.boot not in (None, state.boot) else []
        usual = _with_boot(state, with_changes(usual, [*shape_changes(audit, usual)] or restarted))
        findings += host_rules.fallback_finding(state, usual.spill)
    findings += drift_findings(state, audit, usual, expected.censuses.get((expected.name, name)))
    # Where two rules reach the same finding, the first has the better reason.
    unique = {(each.code, each.subject): each for each in reversed(findings)}
    return audit, list(reversed(unique.values())), next_usual(audit, usual, expected.at)


def _answer_findings(
    state: ServiceState, response: Response, *, quick: bool, skipped: bool
) -> Iterable[Finding]:
    if response.answer not in (None, "ok", "ready"):
        fix = "Wake it, unless it sleeps on purpose." if response.stays_asleep else None
        yield found(f"server-{response.answer}", response.message, fix=fix)
    if skipped:
        yield found("not-sampled", "It has answered users recently, so it was sent no completion.")
    if response.too_slow:
        yield found("slow", response.too_slow)
    if (response.cut_short and not (quick or skipped)) or not state.complete:
        yield found("incomplete", "The time ran out before it had been asked everything.")


def _summary(
    name: str, state: ServiceState, response: Response, findings: list[Finding], *, checked: bool
) -> ServiceAudit:
    codes = {each.code for each in findings}
    proved = checked and not codes & {"unchecked", "incomplete"}
    return ServiceAudit(
        name=name,
        engine=state.service.engine,
        state=state.activity,
        answer=response.answer,
        can_start=False if codes & BLOCKERS else proved or None,
        model=state.settings.model or state.served.model_path or state.served.model,
        slots=state.served.shape.slots,
        context_per_slot=state.served.shape.context_per_slot,
        decode_tps=response.decode_tps,
        uptime_s=state.uptime,
        restarts=state.status.restarts,
        task=state.task if state.model or not state.many_models else None,
        models=tuple(_models(state)),
    )


def _models(state: ServiceState) -> Iterable[ModelAudit]:
    responses = responses_by_model(state)
    for model in state.models if state.many_models else ():
        response = responses.get(model.name, Response(None))
        yield ModelAudit(
            name=model.name,
            status=model.status,
            task=model.task,
            answer=response.answer,
            context_per_slot=state.about(model).served.shape.context_per_slot,
            decode_tps=response.decode_tps,
        )


def _with_boot(state: ServiceState, usual: Usual) -> Usual:
    if state.boot_log is None:
        return usual if usual.boot == state.boot else updated(usual, spill=None)
    spill = state.engine.bootlog.read(state.boot_log).spill
    return updated(usual, boot=state.boot, spill=spill)
