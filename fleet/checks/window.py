"""Whether production may be stopped: the audit's rules, and those that only a window needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fleet.checks.answer import response_of, why_not_serving
from fleet.checks.drift import differences
from fleet.checks.gate import CheckedLaunch, check_launches, not_checked, unseen_launch
from fleet.checks.model_commands import with_model_checks
from fleet.checks.restart import restart_findings
from fleet.checks.service import service_findings
from fleet.errors import Refused
from fleet.host.access import Site
from fleet.inventory.schema import Service
from fleet.progress import SILENT, Progress
from fleet.records.audit import Finding
from fleet.records.window import Guard
from fleet.service.capture import with_files, with_next_launch, with_sources
from fleet.service.config_file import edited_config
from fleet.service.fetching import with_fetched_models
from fleet.service.findings import BLOCKERS, caution, refusal
from fleet.service.guard import logout_risk
from fleet.service.inspect import Depth, inspect, questioner, with_target
from fleet.service.launch import Changes, Launch
from fleet.service.many_models import (
    chosen_model,
    model_findings,
    of_the_model,
    require_own_command,
)
from fleet.service.runtimes import runtime_of
from fleet.service.state import NextLaunch, ServiceState
from fleet.service.target import Target
from fleet.window.hold import hold_findings, holding_for
from fleet.window.survey import find_target

MIN_DISK_MIB = 200

_WORTH_A_WARNING = ("unit-not-enabled", "unit-not-reloaded")
_NO_UNIT = "Check `unit` and `scope` in the inventory."
_FIX_FIRST = "Correct that first, or the restore would fail."


def look_at(
    site: Site, name: str, service: Service, guard: Guard | None, *, repairing: bool = False
) -> tuple[Target, ServiceState]:
    """Inspect a service before a window. `repairing` allows it after a failed restore."""
    target, windows = find_target(site.host, name, service, guard)
    windows.refuse_if_taken(site.name, repairing=repairing)
    state = inspect(target, Depth(ask="token", try_start=True, room=True))
    if not any(unusable(state)):
        state = with_files(with_target(target, state), state, *filter(None, [state.presets_path]))
        state = with_sources(target, state)
        state = with_next_launch(with_target(target, state), state)
        # A restore loads these again.
        loaded = [model for model in state.models if model.resident]
        state = with_model_checks(with_target(target, state), state, loaded)
    target = with_target(target, state)
    return replace(
        target, holding=holding_for(state), configuration=state.configuration, needs=_needs(state)
    ), state


def about_model(target: Target, state: ServiceState, name: str | None) -> ServiceState:
    """On a server of many models, the state as it concerns the one that a job is about."""
    if (model := chosen_model(state, name)) is None:
        return state
    require_own_command(state, model)
    if model.name not in state.by_model:
        state = questioner(target, Depth(ask="token")).of_model(state, model)
    return state.about(model)


def check_production(target: Target, state: ServiceState) -> CheckedLaunch:
    return check_changed(target, state, [(state.next, Changes())])[0]


def check_changed(
    target: Target,
    state: ServiceState,
    launches: Sequence[tuple[NextLaunch, Changes]],
    progress: Progress = SILENT,
) -> list[CheckedLaunch]:
    """Each launch with the changes that led to it. Its model is on the host afterwards."""
    own = [of_the_model(state, launch, changes) for launch, changes in launches]
    return check_launches(target, state, with_fetched_models(target, state, own, progress))


def unusable(state: ServiceState) -> Iterator[Finding]:
    """Problems with the service's definition that rule out every further check."""
    if missing := state.status.missing:
        yield missing.model_copy(update={"fix": missing.fix or _NO_UNIT})
    elif not state.definition.words:
        yield from blocking(runtime_of(state.service).findings(state))
        yield refusal("no-command", *runtime_of(state.service).no_command(state))
    for problem in state.file_problems:
        fix = "Correct it on the host. fleet does not repair that file."
        yield refusal("config-unreadable", problem, fix)


def host_findings(target: Target, state: ServiceState) -> Iterator[Finding]:
    yield from target.missing_rights(state.dependents)
    yield from filter(None, [logout_risk(target.account, target.guard)])
    yield from runtime_of(state.service).window_findings(state)
    if state.activity == "inactive":
        yield caution("unit-down", "Production is not running. It will be left that way.")
    elif not state.active:
        message = f"Production's state is {state.activity}."
        yield refusal("unsteady", message, "Wait until it has settled.")
    launch = state.running or state.next.launch
    for gpu in state.gpus(launch.command.env if launch else state.values):
        if gpu.fault:
            message = f"GPU {gpu.index} reads `{gpu.fault}`, so nothing could start on it."
            yield refusal("gpu-failed", message, "Reset it, or reboot the host.")
    if (free := state.host.state_free_mib) is not None and free < MIN_DISK_MIB:
        yield refusal(
            "disk-low",
            f"Only {free} MiB are free under {target.state}.",
            f"A window needs {MIN_DISK_MIB} MiB for its logs.",
        )
    yield from hold_findings(state)
    if names := ", ".join(state.dependents):
        yield caution("dependents", f"{names} will stop with production, and be started again.")


def production_findings(
    state: ServiceState, checked: CheckedLaunch, *, accept_drift: bool = False
) -> Iterator[Finding]:
    """Whether production, once stopped, would come back as it is, and could prove that."""
    if not state.active:
        return
    shared = [*service_findings(state), *restart_findings(state, checked)]
    late = (
        [refusal("flags-rejected", "; ".join(checked.gate.problems))] if checked.timed_out else []
    )
    unseen = unseen_launch(state, state.next)
    yield from blocking([*unseen, *late, *(each for each in shared if each.code != "script-fails")])
    yield from (each for each in shared if each.code in _WORTH_A_WARNING)
    yield from (caution("unchecked", why) for why in not_checked(checked))
    yield from _changes(state, checked)
    yield from model_findings(state)
    for drift in (each for each in shared if each.code in ("argv-drift", "image-moved")):
        own = differences(state.running, state.next.launch, libraries=False)
        matters = (own or drift.code == "image-moved") and not runtime_of(state.service).resumes
        # Even a container that resumes reads its config file anew.
        matters = matters or (drift.subject is not None and drift.subject == edited_config(state))
        if accept_drift or not (matters and state.next.exact):
            yield drift
        else:
            yield refusal(
                drift.code,
                f"Production would not come back as it runs now. {drift.message}",
                "Undo the edit, restart it yourself, or give --accept-drift.",
            )
    if why := why_not_serving(state):
        yield refusal(
            "no-token",
            f"Production generates no token at {state.url}. {why}",
            "A restore could not be verified. Check `port` in the inventory, and the service.",
        )


def worker_findings(target: Target, state: ServiceState) -> list[Finding]:
    """What would keep a worker rank, which answers no request, from starting again."""
    if problems := list(unusable(state)):
        return problems
    next_start = restart_findings(state, check_production(target, state))
    own = runtime_of(state.service).findings(state)
    return [*target.missing_rights(), *blocking([*own, *next_start])]


def is_broken(state: ServiceState) -> bool:
    """It runs, or tries to, and serves nobody. One that only rejects fleet's key is not broken."""
    if not state.active:
        return state.activity != "inactive"
    response = response_of(state)
    return not (response.serves or response.answer == "unauthorized")


def changes_build(state: ServiceState, coming: Launch | None = None) -> bool:
    """Whether another program would bind production's port. `coming` replaces its next launch."""
    now, then = state.running, coming or state.next.launch
    if not (now and then) or now.container:
        return False
    replaced = state.pid is not None and state.processes[state.pid].same_program is False
    return replaced or state.located(now.argv[0]) != state.located(then.argv[0])


def refusals(findings: Iterable[Finding]) -> list[Finding]:
    return [each for each in findings if each.severity == "critical"]


def warnings(findings: Iterable[Finding]) -> tuple[str, ...]:
    mild = (each for each in findings if each.severity != "critical")
    return tuple(f"{each.message} {each.fix}" if each.fix else each.message for each in mild)


def refuse(findings: Iterable[Finding]) -> None:
    if found := refusals(findings):
        fixes = dict.fromkeys(filter(None, (each.fix for each in found)))
        messages = "\n".join(each.message for each in found)
        raise Refused(messages, "\n".join(fixes) or "Nothing was changed.")


def blocking(findings: Iterable[Finding]) -> Iterator[Finding]:
    for each in findings:
        if each.code in BLOCKERS:
            message = f"Production could not start again: {each.message}"
            yield each.model_copy(update={"message": message, "fix": each.fix or _FIX_FIRST})


def _needs(state: ServiceState) -> tuple[str, ...]:
    """The files of a running production's next start that the host has now, by its own paths."""
    launch = state.next.launch if state.active else None
    paths = (launch.argv[0], *launch.settings.files) if launch else ()
    return tuple(path for path in map(state.located, paths) if state.files.seen(path))


def _changes(state: ServiceState, checked: CheckedLaunch) -> Iterator[Finding]:
    port, now, then = checked.settings.port, state.settings.model, checked.settings.model
    if port not in (None, state.service.port):
        said = state.service.port
        message = f"Production would start on port {port}, and the inventory says {said}."
        yield refusal("argv-drift", message, _FIX_FIRST)
    if not state.next.exact and state.next.launch:
        source = "the running server" if state.service.flags is None else "the inventory"
        message = f"The script cannot be run in isolation here, so flags were taken from {source}."
        yield caution("unchecked", message)
    elif now and then and now != then:
        yield refusal(
            "argv-drift",
            f"Production runs {now}, and would come back with {then}.",
            "Restart it yourself if that is meant, or put the configuration back.",
        )
