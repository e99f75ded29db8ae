"""Restarting, starting and stopping any service, in a guarded window."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from fleet.checks import window as checks
from fleet.checks.answer import response_of, why_not_serving
from fleet.checks.drift import differences
from fleet.checks.losses import lost_protections
from fleet.checks.restart import restart_findings
from fleet.checks.service import service_findings
from fleet.errors import FleetError, Refused
from fleet.host.access import Site
from fleet.jobs.audit.host_rules import service_gpu_findings
from fleet.jobs.operate.options import OperationOptions
from fleet.jobs.serve.control import ServiceControl
from fleet.jobs.serve.unit import ServiceLayout
from fleet.progress import Progress
from fleet.records.audit import Finding
from fleet.records.operations import Action, Operation
from fleet.service.endpoints import as_changed
from fleet.service.findings import caution, refusal
from fleet.service.runtimes import runtime_of
from fleet.service.served import served_name
from fleet.service.state import ServiceState
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.actions import act
from fleet.window.change import Change, Changed
from fleet.window.group import apply_change
from fleet.window.opening import confirm_outage

_DONE = {"restart": "restarted", "start": "started", "stop": "stopped"}
_CHANGES = ("argv-drift", "image-moved", "binary-replaced", "library-replaced", "model-replaced")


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


def start_at_boot(target: Target, *, wanted: bool) -> None:
    """For a served model. For any other service, that is its owner's choice."""
    if name := served_name(target.service):
        layout = ServiceLayout(name, target.service.scope, target.account)
        ServiceControl(target.host, layout).start_at_boot(wanted=wanted)


def _not_serving(site: Site, name: str, state: ServiceState) -> Iterator[Finding]:
    if why := why_not_serving(state):
        fix = f"If it is not just loading, `fleet restart --host {site.name}` restarts it."
        yield refusal("no-token", f"{name} runs already, and does not serve. {why}", fix)


def _findings(
    target: Target, state: ServiceState, action: Action, options: OperationOptions
) -> Iterator[Finding]:
    if missing := state.status.missing:
        yield missing
        return
    # A service that is down, unsteady or short of disk is what these commands are for.
    passed_over = (
        "unit-down",
        "unsteady",
        "disk-low",
        *(("dependents", "no-hold") if action == "stop" else ()),
    )
    yield from (f for f in checks.host_findings(target, state) if f.code not in passed_over)
    if action == "stop" and state.dependents:
        names = ", ".join(state.dependents)
        yield caution("dependents", f"{names} will stop too, and `fleet start` starts only this.")
    obstacles = list(_obstacles(target, state))
    if action == "stop":
        yield from (caution(each.code, each.message) for each in checks.refusals(obstacles))
        return
    yield from obstacles
    if _is_in_use(state) and not options.accept_drift:
        yield from _unmeasured_change(target, state, obstacles)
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
    yield from (each for each in shared if each.code in (*_CHANGES, "unit-not-reloaded"))
    if (port := checked.settings.port) not in (None, state.service.port):
        message = f"It would start on port {port}, and the inventory says {state.service.port}."
        yield refusal("argv-drift", message, "Correct one of them, or no token could be seen.")


def _is_in_use(state: ServiceState) -> bool:
    """One that turns fleet's key away still serves those who have the old one."""
    return state.active and not checks.is_broken(state)


def _unmeasured_change(
    target: Target, state: ServiceState, findings: Sequence[Finding]
) -> Iterator[Finding]:
    """If a restart applies an edit that fails at boot, fleet has no old files to go back to."""
    changes = [each.message for each in findings if _could_fail_at_boot(state, each)]
    if not (changes or state.next.exact) and state.configuration_touched:
        changes = ["Its script or env file has been edited since it started."]
    if changes:
        yield refusal(
            "argv-drift",
            f"It serves, and a restart would apply a change that has never booted. {changes[0]}",
            f"Undo the edit and try it with `fleet census --host {target.host.name}`, which can "
            "go back. To restart with no way back, give --accept-drift.",
        )


def _could_fail_at_boot(state: ServiceState, finding: Finding) -> bool:
    """A new API key cannot, and a container that is only stopped and started has no new command."""
    if finding.code == "argv-drift":
        changed = differences(state.running, state.next.launch, secrets=False)
        return bool(changed) and state.next.exact and not runtime_of(state.service).resumes
    if finding.code == "image-moved":
        return not runtime_of(state.service).resumes
    return finding.code in _CHANGES and finding.subject != (state.settings.key_file or "")


def _in_a_window(
    site: Site,
    target: Target,
    state: ServiceState,
    planned: Operation,
    options: OperationOptions,
    progress: Progress,
) -> Operation:
    action, was_down = planned.action, state.activity == "inactive"
    change = Change(
        job=action,
        old_endpoint=as_changed(state, state.address),
        leave="stopped" if action == "stop" else "running",
        broken=checks.is_broken(state),
        key_unknown=response_of(state).answer == "unauthorized",
        wait_idle_s=options.wait_idle_s,
    )
    for warning in planned.warnings:
        progress.warn(warning)
    if action == "stop" and not was_down:
        if not progress.confirm(f"Stop {target.name} on {site.name}, until `fleet start`?"):
            raise Refused("Not confirmed.", "Nothing was stopped.")
    elif not was_down:
        worst_s = change.worst_downtime_s + change.budget(target).restore_s
        confirm_outage(target, progress, None, worst_s, other_build=checks.changes_build(state))

    options.before()
    changed = apply_change(site, target, change, progress)
    result = _result(planned, changed)
    if was_down and changed.window.state == "failed":
        # It was down before, so nothing is lost, and the host is not held.
        with suppress(FleetError):
            act(site.host, changed.window, "dismissed")
            result = updated(result, restore=updated(changed.restore, repair=None))
    return result


def _result(planned: Operation, changed: Changed) -> Operation:
    failure = changed.restore.proof if changed.restore.state != "restored" else changed.reason
    return updated(
        planned,
        outcome="failed" if failure else _DONE[planned.action],
        run_id=changed.run_id,
        downtime_s=changed.downtime_s if planned.action != "stop" else None,
        requests=changed.requests,
        restore=changed.restore,
        failure=failure,
        warnings=(*planned.warnings, *changed.warnings),
    )
