"""Auditing one host: one connection, and one deadline for everything."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from fleet.checks.gate import check_launches
from fleet.checks.model_commands import with_model_checks
from fleet.checks.restart import may_lose_gpu, needed_check, restart_findings, unseen_findings
from fleet.errors import BadInput, FleetError, Refused, Unreachable
from fleet.host.base import Host
from fleet.host.openssh.hostkeys import HostKeyRefused
from fleet.host.openssh.login import LoginRefused
from fleet.host.scripts import Script, Sections, script
from fleet.inventory.schema import HostEntry
from fleet.jobs.audit.judge import Expected, Observed, conclude, judge
from fleet.measure.traffic.samples import keep_sample
from fleet.quantities import MIB
from fleet.records.audit import Finding, HostAudit
from fleet.records.audit_history import HostHistory, Usual
from fleet.rendering import Setting
from fleet.service.capture import with_files, with_next_launch
from fleet.service.findings import addressed, found
from fleet.service.host_facts import read_host
from fleet.service.inspect import Depth, inspect_script
from fleet.service.questions import Questioner
from fleet.service.report import read_state
from fleet.service.runtimes import runtime_of
from fleet.service.state import NextLaunch, ServiceState
from fleet.window.handle import read_windows

_PARSER_S = 120
"""vLLM takes longer to import than a whole audit. Its answer is kept, so this is paid once."""


@dataclass(frozen=True)
class TimedRunner:
    """The host, for one service's scripts, until the host's deadline."""

    host: Host
    state: ServiceState
    deadline: float

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, template: str, settings: Mapping[str, Setting], *, timeout: float) -> Sections:
        if self.left < 1:
            raise Unreachable("The time ran out.")
        own = {
            **runtime_of(self.state.service).settings(),
            "PRODUCTION_LOG": self.state.log,
            "PLAIN_VIEW": self.state.plain_view,
        }
        text, seconds = script(template, {**own, **settings}), min(timeout, self.left)
        return self.host.run(text, timeout=seconds, root=self.state.as_root, limit=8 * MIB)


def audit_script(
    entry: HostEntry, memory: HostHistory, seconds: float, *, quick: bool, only: str | None = None
) -> Script:
    """Services other than `only` are looked at too, so that their processes are known."""
    depth = Depth(
        "describe" if quick else "completion", try_start=True, escalate=True, without_key=True
    )
    boots = [memory.services.get(name, Usual()).boot for name in entry.services]
    unasked = [one for name, one in entry.services.items() if only not in (None, name)]
    services = list(entry.services.values())
    return inspect_script(services, depth, seconds, known_boots=boots, unasked=unasked)


def audit_host(
    host: Host, expected: Expected, began: float, timeout: float, *, quick: bool
) -> tuple[HostAudit, HostHistory]:
    """The timeout counts from `began`, when the login did."""
    deadline = began + timeout
    left = deadline - time.monotonic()
    # The script ends early enough for a slow login, and for its output to arrive.
    seconds = left - min(left / 4, 4)
    text = audit_script(
        expected.entry, expected.memory, seconds, quick=quick, only=expected.service
    )
    limit = (2 + 3 * len(expected.entry.services)) * MIB
    try:
        sections = host.run(text, timeout=left, limit=limit)
    except Unreachable:
        if time.monotonic() < deadline:
            raise
        raise Unreachable(f"{host.name} took the login, but did not answer in time.") from None
    try:
        observed = _observe(host, expected, sections, deadline, quick=quick)
        _keep_samples(host, observed, time.monotonic() - began)
        return judge(expected, observed)
    except (LookupError, ValueError) as error:
        raise Refused(f"The report of {host.name} cannot be read: {error!r:.200}.") from error


def _keep_samples(host: Host, observed: Observed, seconds: float) -> None:
    """For `traffic`. Where nothing can be stored, the audit says so as it stores its record."""
    for name, state in observed.services.items():
        if state:
            with suppress(OSError):
                keep_sample(host.name, name, state, seconds)


def not_audited(expected: Expected, error: FleetError) -> HostAudit:
    code = "audit-failed"
    if isinstance(error, Unreachable):
        code = "unreachable"
    elif isinstance(error, (HostKeyRefused, LoginRefused, BadInput)):
        code = "ssh-refused"
    finding = addressed(found(code, error.message, fix=error.fix), expected.name)
    return conclude(expected, [finding], "unreachable")


def _observe(
    host: Host, expected: Expected, sections: Sections, deadline: float, *, quick: bool
) -> Observed:
    windows, facts = read_windows(sections), read_host(sections)
    services, restart = {}, {}
    for number, (name, service) in enumerate(expected.entry.services.items()):
        services[name] = state = read_state(service, facts, sections, number)
        if name in expected.others:
            continue
        if state and state.complete:
            skip_completion = partial(expected.skips_completion, name)
            services[name] = state = _asked_further(
                host, state, deadline, skip_completion, quick=quick
            )
        if state and state.complete and not (state.status.missing or windows.locked):
            restart[name] = next_start(TimedRunner(host, state, deadline), state)
    return Observed(services, restart, facts, windows, float(sections["clock"].text), quick)


def _asked_further(
    host: Host,
    state: ServiceState,
    deadline: float,
    skip_completion: Callable[[ServiceState], bool],
    *,
    quick: bool,
) -> ServiceState:
    runner = TimedRunner(host, state, deadline)
    until = deadline - min(runner.left / 4, 4)
    questioner = Questioner(
        runner,
        "describe" if quick else "completion",
        until,
        without_key=True,
        skip_completion=skip_completion,
    )
    with suppress(Refused):
        state = questioner.follow_up(state)
    named = (model for model in state.models if model.is_named(state.service.model))
    model = next(named, None) if state.many_models else None
    return state.about(model) if model and model.name in state.by_model else state


def next_start(runner: TimedRunner, state: ServiceState) -> list[Finding]:
    """Further scripts are sent only where the first one's findings call for them."""
    if not state.sees_all:
        return unseen_findings(state)
    state, checked = replace(state, next=NextLaunch(why_not="the time ran out")), None
    with suppress(Refused):
        state = with_next_launch(runner, state)
        if needed := needed_check(state):
            if needed == "gate" and state.engine.commandline.parser:
                runner = replace(
                    runner, deadline=max(runner.deadline, time.monotonic() + _PARSER_S)
                )
            gate, seconds = needed == "gate", max(1, int(runner.left))
            [checked] = check_launches(
                runner, state, [state.next], gate=gate, devices=may_lose_gpu(state), seconds=seconds
            )
    if state.api.loads_when_asked:
        state = _with_models_checked(runner, state)
    return restart_findings(state, checked)


def _with_models_checked(runner: TimedRunner, state: ServiceState) -> ServiceState:
    try:
        state = with_files(runner, state, *filter(None, [state.presets_path]))
        return with_model_checks(runner, state, state.models, max(1, int(runner.left)))
    except Refused:
        late = found("incomplete", "Its models' commands were not checked in time.")
        return replace(state, model_problems=(late,))
