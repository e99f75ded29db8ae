"""Restarting, starting and stopping any service, in a guarded window."""

from collections.abc import Iterator
from contextlib import suppress

from fleet.checks import window as checks
from fleet.checks.answer import no_token
from fleet.checks.losses import lost_protections
from fleet.checks.restart import restart_findings
from fleet.checks.service import service_findings
from fleet.errors import FleetError, Refused
from fleet.host.access import Site
from fleet.jobs.audit.host_rules import service_gpu_findings
from fleet.jobs.operate.options import OperationOptions
from fleet.jobs.serve.boot import start_at_boot
from fleet.progress import Progress
from fleet.records.audit import Finding
from fleet.records.operations import Action, Operation
from fleet.records.store import new_run_id
from fleet.service.endpoints import as_changed
from fleet.service.findings import caution, refusal
from fleet.service.served import served_name
from fleet.service.state import ServiceState
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.actions import act
from fleet.window.interrupts import held_back
from fleet.window.opening import Budget, ask_first, bundle, open_window, restore_budget, summarise
from fleet.window.timeline import cut_reason, downtime, drain_warnings
from fleet.window.watch import Ended, Watch, mark_collected, raise_if_refused

_STOP_S = 150
_DONE = {"restart": "restarted", "start": "started", "stop": "stopped"}
_WORTH_KNOWING = ("argv-drift", "binary-replaced", "model-replaced", "unit-not-reloaded")


def operate(
    site: Site, name: str | None, action: Action, options: OperationOptions, progress: Progress
) -> Operation:
    """They work after a failed restore too, for which they may be the cure."""
    name, service = site.service(name)
    progress.step(f"Looking at {name} on {site.name}")
    target, state = checks.look_at(site, name, service, options.guard, repairing=True)
    result = Operation(
        action=action, host=site.name, service=name, outcome="planned", guard=target.guard
    )
    if action == "start" and state.active:
        checks.refuse(_not_serving(site, name, state))
        result = updated(result, outcome="unchanged")
    else:
        checks.refuse(findings := list(_findings(target, state, action, options)))
        result = updated(result, warnings=checks.warnings(findings))
        if not options.dry:
            result = _in_a_window(site, target, state, result, options, progress)
    if action != "restart" and not (options.dry or result.failure):
        start_at_boot(target, wanted=action == "start")
    return result


def _not_serving(site: Site, name: str, state: ServiceState) -> Iterator[Finding]:
    if why := no_token(state):
        fix = f"If it is not just loading, `fleet restart --host {site.name}` restarts it."
        yield refusal("no-token", f"{name} runs already, and generates no token: {why}", fix)


def _findings(
    target: Target, state: ServiceState, action: Action, options: OperationOptions
) -> Iterator[Finding]:
    if missing := state.status.missing:
        yield missing
        return
    # A service that is down, unsteady or short of disk is what these commands are for.
    passed_over = ("unit-down", "unsteady", "disk-low", *["dependents"] * (action == "stop"))
    yield from (f for f in checks.host_findings(target, state) if f.code not in passed_over)
    if action == "stop" and state.dependents:
        names = ", ".join(state.dependents)
        yield caution("dependents", f"{names} will stop too, and `fleet start` starts only this.")
    obstacles = list(_obstacles(target, state))
    if action == "stop":
        yield from (caution(each.code, each.message) for each in checks.refusals(obstacles))
        return
    yield from obstacles
    if state.running and state.next.launch and state.next.exact and not options.allow_open:
        for lost in lost_protections(state.running, state.next.launch):
            fix = "Put it back, or give --allow-open."
            yield refusal("opens", f"It would come back without {lost}.", fix)
    if served_name(state.service) and state.activity == "inactive":
        for each in service_gpu_findings(state, state.pids):
            if each.code == "gpu-foreign":
                yield refusal(each.code, each.message, "Serve it again, on cards that are free.")


def _obstacles(target: Target, state: ServiceState) -> Iterator[Finding]:
    """Whether it could start, and how it would differ. It need not be serving now."""
    if unusable := list(checks.unusable(state)):
        yield from unusable
        return
    checked = checks.check_production(target, state)
    shared = [*service_findings(state), *restart_findings(state, checked)]
    yield from checks.blocking(shared)
    yield from (each for each in shared if each.code in _WORTH_KNOWING)
    if (port := checked.settings.port) not in (None, state.service.port):
        message = f"It would start on port {port}, and the inventory says {state.service.port}."
        yield refusal("argv-drift", message, "Correct one of them, or no token could be seen.")


def _in_a_window(
    site: Site,
    target: Target,
    state: ServiceState,
    planned: Operation,
    options: OperationOptions,
    progress: Progress,
) -> Operation:
    action, was_down = planned.action, state.activity == "inactive"
    budget = Budget(_STOP_S, restore_budget(target.service), wait_idle_s=options.wait_idle_s)
    for warning in planned.warnings:
        progress.warn(warning)
    if action == "stop" and not was_down:
        if not progress.confirm(f"Stop {target.name} on {site.name}, until `fleet start`?"):
            raise Refused("Not confirmed.", "Nothing was stopped.")
    elif not was_down:
        ask_first(target, progress, None, _STOP_S + budget.restore_s, guess=False)

    options.before()
    summary = summarise(target, new_run_id(), action, budget)
    settings = {
        "ACTION": action,
        "ENDPOINT_0": as_changed(state, state.address),
        "UNSERVING": action == "stop" or not state.active or bool(no_token(state)),
    }
    files = {"manifest.json": '{"schema": 1}'}
    contents = bundle(target, summary, budget, "window/restart.sh", settings, files)
    with held_back() as interrupts:
        ended = Watch(site, open_window(target, contents), progress, interrupts).to_the_end()
        raise_if_refused(site, ended)
        mark_collected(site, ended)
    result = _result(planned, ended)
    if was_down and ended.window.state == "failed":
        # It was down before, so nothing is lost, and the host is not held.
        with suppress(FleetError):
            act(site.host, ended.window, "dismissed")
            result = updated(result, restore=updated(ended.restore, repair=None))
    return result


def _result(planned: Operation, ended: Ended) -> Operation:
    window, restore = ended.window, ended.restore
    failure = restore.proof if restore.state != "restored" else cut_reason(window)
    return updated(
        planned,
        outcome="failed" if failure else _DONE[planned.action],
        run_id=window.summary.run_id,
        downtime_s=downtime(window) if planned.action != "stop" else None,
        restore=restore,
        failure=failure,
        warnings=(*planned.warnings, *drain_warnings(window)),
    )
