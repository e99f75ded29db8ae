"""Starting a model in a window on each of its hosts. What it replaces comes back if it fails."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from posixpath import basename

from fleet.checks import window as checks
from fleet.checks.answer import response_of
from fleet.engines.logtext import lines_of
from fleet.host.files import FileChange
from fleet.jobs.promote.baking import announce_bake, bake_seconds, begun_bake
from fleet.jobs.serve import baking, smoke
from fleet.jobs.serve.control import secret_settings
from fleet.jobs.serve.deployment import Deployment, inventory_entry
from fleet.jobs.serve.node import Node, on_nodes
from fleet.jobs.serve.unit import unit_diff
from fleet.jobs.serve.verdict import after_boot, after_death, boot_failure, log_tail
from fleet.progress import Progress
from fleet.quantities import MIB
from fleet.records.history import HistoryNote
from fleet.records.serving import ServedModel, Serving
from fleet.records.window import Requests, Restore, total_requests
from fleet.rendering import Setting, assignments
from fleet.service.containers.gpus import require_safe_reload
from fleet.service.http import NO_ENDPOINT, is_loopback
from fleet.service.served import restart_reason, worker_service
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.change import Change, Changed, NewBoot
from fleet.window.group import Member, apply_changes, group_warnings
from fleet.window.opening import confirm_outage
from fleet.window.timeline import between

_LOAD_MIB_PER_S = 500
_USUAL_SHARE_OF_TIMEOUT = 0.05
_BEARABLE = ("script-fails", "argv-drift", "no-token")
"""It has no script to doubt, and the diff shows its edits. One that is not broken and gives no
token only rejects fleet's key."""
_WORTH_KNOWING = ("argv-drift", "dependents", "logout")


@dataclass(frozen=True)
class _OldService:
    target: Target
    broken: bool = False
    key_unknown: bool = False
    can_be_timed: bool = False


def launch(nodes: Sequence[Node], deployments: Sequence[Deployment], progress: Progress) -> Serving:
    if any(node.state.passed for node in nodes):
        progress.step(f"Checking that the old {nodes[0].listed.key} could start again")
    olds = on_nodes(nodes, lambda node: _check_old(node, deployments[node.rank]))

    bakes = _will_bake(nodes[0], olds[0], progress)

    def members() -> list[Member]:
        plain = [_member(node, olds[node.rank], deployments) for node in nodes]
        return [baking.baked(nodes[0], plain[0], deployments[0])] if bakes else plain

    if any(node.state.live for node in nodes):
        _confirm(nodes[0], members()[0], deployments[0], progress)
    nodes = on_nodes(nodes, lambda node: node.checked_again(deployments[node.rank]))
    copies = tuple(filter(None, on_nodes(nodes, _save_hand_edit)))
    plan, latency_s = deployments[0].plan, nodes[0].options.latency_limit_s(deployments[0].plan)

    def judge(boot: NewBoot) -> Serving:
        return after_boot(plan, boot.log, boot.replies, latency_s)

    changes = apply_changes(members(), progress, lambda boot: judge(boot).failure)
    result = _blame(plan, nodes, changes) or judge(changes[0].boot)
    bake = begun_bake(nodes[0].site, changes[0].window) if bakes and changes[0].kept else None
    return _outcome(
        updated(result, warnings=(*result.warnings, *copies), bake=bake), nodes, changes
    )


def _will_bake(head: Node, old: _OldService, progress: Progress) -> bool:
    if not (seconds := baking.seconds_of(head)):
        if head.options.hosts and bake_seconds(head.options.bake_s, head.listed.entry):
            progress.warn(f"It will not be baked. {baking.ONE_HOST}")
        return False
    if head.state.passed and not old.can_be_timed:
        why = "what it replaces is down, rejects fleet's key, or is on several hosts"
        progress.warn(f"It will not be baked: {why}.")
        return False
    announce_bake(seconds, progress)
    return True


def _check_old(node: Node, deployment: Deployment) -> _OldService:
    """Refused where it serves now, and could not come back."""
    old, existing, layout = node.state.passed, node.state.existing, node.control.layout
    if not (old and existing):
        return _OldService(node.control.target(deployment.plan.port, name=node.listed.key))
    if layout.scope == "system":
        require_safe_reload(node.site.host, layout.account, layout.container)
    for warning in node.undone():
        node.progress.warn(warning)
    service = inventory_entry(old, old.plan, node.listed.entry)
    service = worker_service(service) if old.is_worker else service
    target, state = checks.look_at(node.site, node.listed.key, service, None, repairing=True)
    checks.refuse(target.missing_rights(state.dependents))
    if old.is_worker:
        checks.refuse(checks.worker_findings(target, state) if state.active else ())
        return _OldService(target, broken=existing.running and not state.active)
    if not state.active or checks.is_broken(state):
        # One that dies over and over may be between two starts.
        return _OldService(target, broken=existing.running or state.activity != "inactive")
    checked = checks.check_production(target, state)
    findings = [
        *checks.host_findings(target, state),
        *checks.production_findings(state, checked, accept_drift=True),
    ]
    stop = shlex.join(["fleet", "stop", "--host", node.name, "--name", node.listed.key])
    give_up = f"Nothing was stopped. To do without a way back, run `{stop}` first."
    blocking = [each for each in checks.refusals(findings) if each.code not in _BEARABLE]
    checks.refuse(updated(each, fix=f"{each.fix or ''} {give_up}".strip()) for each in blocking)
    for each in findings:
        if each.code in _WORTH_KNOWING:
            node.progress.warn(each.message)
    key_unknown = response_of(state).answer == "unauthorized"
    return _OldService(target, key_unknown=key_unknown, can_be_timed=not (old.hosts or key_unknown))


def _confirm(head: Node, member: Member, deployment: Deployment, progress: Progress) -> None:
    new, old = deployment.manifest, head.state.passed
    usual_s = _USUAL_SHARE_OF_TIMEOUT * head.control.server(new).engine.launcher.boot_timeout_s
    expected_s = deployment.weights_bytes / MIB / _LOAD_MIB_PER_S + usual_s
    builds = {(each.plan.argv[0], each.plan.engine_version) for each in (old or new, new)}
    confirm_outage(
        member.target,
        progress,
        expected_s,
        member.change.worst_downtime_s,
        guess=True,
        other_build=len(builds) > 1 and not new.runtime,
    )


def _save_hand_edit(node: Node) -> str | None:
    if not (node.state.existing and node.state.existing.has_hand_edit):
        return None
    path = node.control.save_unit()
    return f"The unit on {node.name} had been edited by hand. A copy is in {path}."


def _member(node: Node, was: _OldService, deployments: Sequence[Deployment]) -> Member:
    deployment, old, layout = deployments[node.rank], node.state.passed, node.control.layout
    new, plan = node.control.server(deployment.manifest), deployment.plan
    api, latency_s = new.api, node.options.latency_limit_s(plan)
    answers_now = old and not old.is_worker
    settings: dict[str, Setting] = {
        **node.control.settings(),
        "FIRST_LAUNCH": old is None,
        "CLAIMS": node.state.claims,
        "NEEDS_LINGER": layout.scope == "user" and not layout.account.lingers,
        "NEW_FILES": _own_files(deployment.manifest),
        "OLD_FILES": _own_files(old) if old else (),
        "RANK": node.rank,
        "ADDRESSES": [rank.address for each in deployments for rank in each.plan.ranks],
        "MASTER_PORT": plan.master_port,
    }
    change = Change(
        job="serve",
        old_endpoint=node.control.server(old).endpoint if old and answers_now else NO_ENDPOINT,
        new_endpoint=NO_ENDPOINT if node.rank else new.endpoint,
        files=list(_files(node, deployment)),
        boot_timeout_s=deployment.manifest.boot_timeout_s,
        reload=True,
        broken=was.broken,
        key_unknown=was.key_unknown,
        keep_closed=plan.has_api_key and not is_loopback(plan.bind),
        new_log=plan.log,
        requests=() if node.rank else (*smoke.requests(api), *api.describe()),
        first_token_timeout_s=smoke.warm_up_s(latency_s),
        request_timeout_s=latency_s + 5,
        note=HistoryNote(model=plan.model, diff=_diff(node, deployment)),
        template="serve/window.sh",
        settings=settings,
        private_files={"secrets": assignments(secret_settings(node.options, node.secrets))},
    )
    return Member(node.site, was.target, change)


def _diff(node: Node, deployment: Deployment) -> tuple[str, ...]:
    """Of a first launch's unit, only the lines that say how the server runs."""
    if node.state.passed:
        return tuple(node.diff(deployment))
    wanted = ("--- ", "+ExecStart=", "+Environment=")
    return tuple(line for line in unit_diff("", deployment.plan) if line.startswith(wanted))


def _own_files(manifest: ServedModel) -> list[str]:
    return [*manifest.files, manifest.secrets or ""]


def _files(node: Node, deployment: Deployment) -> Iterator[FileChange]:
    """Until it has passed, the new unit is either not enabled, or only where no reboot keeps it."""
    layout, existing = node.control.layout, node.state.existing
    if not (existing and node.state.passed):
        yield from (FileChange(path, text) for path, text in deployment.files.items())
        return
    trial, read = layout.trial_path(existing.runtime_dir), deployment.manifest.files
    for path, text in deployment.files.items():
        before = existing.unit_digest if path == layout.unit_path else None
        yield FileChange(path, text, before, when=None if basename(path) in read else "passed")
    yield FileChange(trial, deployment.plan.unit_text, when="trial")
    for path in existing.promotions:
        yield FileChange(f"{trial}.d/{basename(path)}", "[Service]\n", when="trial")
        yield FileChange(path, None, when="passed")


def _blame(plan: Serving, nodes: Sequence[Node], changes: Sequence[Changed]) -> Serving | None:
    """Where a rank died, or the first never came as far as its smoke test."""
    tested = changes[0].window.first("serving") is not None
    dead = [
        (node, changed)
        for node, changed in zip(nodes, changes, strict=True)
        if changed.rejected_as in ("died", "fatal") and (node.rank or not tested)
    ]
    # A rank that its watch ended only followed another.
    causes = [each for each in dead if not restart_reason(lines_of(each[1].boot.log))] or dead
    if not causes and (tested or changes[0].rejected_as is None):
        return None if tested else updated(plan, context_length=None)
    results = []
    for node, changed in reversed(causes or [(nodes[0], changes[0])]):
        what = boot_failure(changed.rejected_as, changed.reason, tested=tested)
        result = after_death(plan, what, changed.boot.log, changed.boot.ending)
        where = f"Rank {node.rank} on {node.name}: " if nodes[1:] else ""
        results.append(updated(result, failure=f"{where}{result.failure}"))
    return updated(results[0], failure="\n".join(str(each.failure) for each in results))


def _outcome(result: Serving, nodes: Sequence[Node], changes: Sequence[Changed]) -> Serving:
    head, replaces = changes[0], any(node.state.live for node in nodes)
    if head.kept:
        outcome = "replaced" if replaces else "started"
    else:
        outcome = "reverted" if any(node.state.passed for node in nodes) else "withdrawn"
        result = updated(
            result,
            failure=result.failure or f"Not kept: {head.reason}",
            log_tail=result.log_tail or log_tail(head.boot.log),
        )
    restore = _restore(nodes, changes)
    warnings = group_warnings([node.site for node in nodes], changes)
    return updated(
        result,
        outcome=outcome,
        curl=result.curl if head.kept and restore.state == "restored" else None,
        boot_s=between(head.window.first("applied"), head.window.first("serving")),
        downtime_s=head.downtime_s if replaces else None,
        requests=_requests(nodes, changes),
        restore=restore if outcome == "reverted" or not restore.complete else None,
        warnings=(*result.warnings, *warnings, *_unconfirmed(nodes, changes)),
    )


def _served_alone(node: Node) -> bool:
    return node.state.live is not None and not node.state.live.is_worker


def _requests(nodes: Sequence[Node], changes: Sequence[Changed]) -> Requests:
    """The total of every host that had users."""
    had_users = (node for node in nodes if node.rank == 0 or _served_alone(node))
    return total_requests([changes[node.rank].requests for node in had_users])


def _restore(nodes: Sequence[Node], changes: Sequence[Changed]) -> Restore:
    """The first rank's token shows that all ranks run, so a worker's silence is only a warning."""
    head = changes[0]
    for node in nodes[1:] if head.restore.complete else ():
        own = changes[node.rank].restore
        needs_own_proof = _served_alone(node) and not head.kept
        if own.state == "failed" or (needs_own_proof and not own.complete):
            return updated(own, proof=f"on {node.name}, {own.proof}")
    return head.restore


def _unconfirmed(nodes: Sequence[Node], changes: Sequence[Changed]) -> Iterator[str]:
    for node, changed in zip(nodes[1:], changes[1:], strict=True):
        if changed.restore.state != "restored" or changed.kept != changes[0].kept:
            why = changed.reason if changed.restore.state == "restored" else changed.restore.proof
            status = f"`fleet status --host {node.name}`"
            yield f"{node.name} did not confirm its part: {why}. See {status}."
