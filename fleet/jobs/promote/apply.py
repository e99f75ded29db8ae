"""Writing keys and flags into production's files: what `promote` and `set` have in common."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from fleet.checks import window as checks
from fleet.checks.answer import why_not_serving
from fleet.checks.gate import CheckedLaunch, launch_findings, unseen_launch
from fleet.checks.losses import lost_flags, lost_protections
from fleet.host.access import Site
from fleet.host.command import masked
from fleet.jobs.census.arms import Candidate
from fleet.jobs.promote.baking import announce_bake, bake_seconds
from fleet.jobs.promote.edits import diff_of, files_for, other_readers, reversed_diff
from fleet.jobs.promote.options import ChangeOptions
from fleet.jobs.promote.second_copy import with_second_copy
from fleet.jobs.promote.switch import change_of, switch, update_inventory
from fleet.progress import Progress
from fleet.records.audit import Finding
from fleet.records.bake import RevertManifest
from fleet.records.history import HistoryNote
from fleet.records.promotion import Promotion, Receipt
from fleet.records.shape import Shape
from fleet.service.capture import SANDBOX_FOLDER, follow
from fleet.service.config_file import config_flags
from fleet.service.containers.images import with_images
from fleet.service.findings import caution, refusal
from fleet.service.launch import Changes, portable
from fleet.service.many_models import reach_findings
from fleet.service.overrides import changed, changes_for, in_place
from fleet.service.state import ServiceState
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.bake import BakePlan, Watched, require_lasting, way_back, with_bake
from fleet.window.change import Change


@dataclass(frozen=True)
class Proposal:
    """Production's launch as it is, and as it would be with a candidate's keys and flags."""

    target: Target
    state: ServiceState
    candidate: Candidate
    changes: Changes
    old: CheckedLaunch
    new: CheckedLaunch


def propose(
    target: Target, state: ServiceState, candidate: Candidate, progress: Progress
) -> Proposal:
    changes = changes_for(state, candidate.overrides)
    state = with_images(target, state, [changes.image], progress)
    [coming] = follow(target, state, [(in_place(state, changes, SANDBOX_FOLDER), changes)])
    old, new = checks.check_changed(
        target, state, [(state.next, Changes()), (coming, changes)], progress
    )
    return Proposal(target, state, candidate, changes, old, new)


def apply(
    site: Site,
    proposal: Proposal,
    planned: Promotion,
    options: ChangeOptions,
    progress: Progress,
    *,
    shape: Shape,
    question: str,
) -> Promotion:
    """Checks the proposal, and tries it in a window. It must serve what is given of `shape`."""
    target, state, changes = proposal.target, proposal.state, proposal.changes
    old, new = proposal.old, proposal.new
    findings = [*_findings(proposal, options), *_losses(proposal, options)]
    checks.refuse(findings)
    files = files_for(target, state, changed(state, changes))
    findings += (*other_readers(site, target, files), *reach_findings(state, changes))
    diff = diff_of(state.definition, files)
    planned = updated(planned, diff=diff, warnings=(*planned.warnings, *checks.warnings(findings)))
    if not files:
        return updated(planned, state="unchanged", reason="production has these settings")
    if bake_s := bake_seconds(options.bake_s, state.service):
        require_lasting(target)
        announce_bake(bake_s, progress)
    if options.dry:
        return planned

    # On a server of many models, the inventory describes at most one of them.
    described = state.model is None or state.model.is_named(state.service.model)
    moves = not state.many_models and new.settings.model != old.settings.model
    by_alias = not state.many_models and _inventory_has_alias(proposal)
    model_before = state.service.model if by_alias else old.settings.model
    receipt = Receipt(
        service=target.name,
        arm=planned.arm,
        measured_in=planned.measured_in,
        paths=tuple(file.path for file in files),
        diff=diff,
        model_before=None if state.many_models else model_before,
        context_before=state.served.shape.context_per_slot if described else None,
        api_prefix_before=old.settings.api_prefix,
        tls_before=old.settings.tls,
        other_build=checks.changes_build(state, new.next.launch),
    )
    change = replace(
        change_of(planned.action, state, files, shape, options, new.settings),
        keep_closed=not options.allow_open,
        # A router spells the flags of its models as it likes.
        expect_arguments=()
        if state.many_models
        else _new_arguments(old, new, config_flags(state, changes)),
        receipt=receipt.model_dump_json(),
    )
    change = with_second_copy(site, target, state, old, proposal.candidate, change, progress)
    if bake_s:
        plan = _bake_plan(proposal, change, receipt, bake_s, options.allow_slower)
        change = with_bake(target, change, plan)
    done, replies = switch(
        site, target, change, planned, progress, other_build=receipt.other_build, question=question
    )
    if done.state == "applied" and described:
        served = state.api.served(replies)
        model = new.settings.model if moves else served.model if by_alias else None
        context = shape.context_per_slot or served.shape.context_per_slot
        update_inventory(site, target.name, model, context, progress)
    return done


def not_serving(state: ServiceState) -> Iterator[Finding]:
    if not state.active:
        yield refusal("unit-down", "Production is not running.", "Start it first.")
    elif why := why_not_serving(state):
        fix = "Fix the server, then try again; see `fleet logs`."
        yield refusal("no-token", f"Production generates no token. {why}", fix)


def _bake_plan(
    proposal: Proposal, change: Change, receipt: Receipt, seconds: float, allow_slower: float
) -> BakePlan:
    state, running = proposal.state, proposal.state.running
    coming = state.engine.api.about(state.of_its_kind(proposal.new.settings), state.model)
    diff = reversed_diff(receipt.diff)
    note = HistoryNote(arm=receipt.arm, measured_in=receipt.measured_in, diff=diff)
    undo = way_back(change, receipt.paths, note)
    return BakePlan(
        seconds,
        allow_slower,
        old=Watched(state.engine, state.api),
        new=Watched(state.engine, coming),
        undo=replace(undo, boot_timeout_s=max(undo.boot_timeout_s, state.service.boot_timeout_s)),
        manifest=RevertManifest(
            inventory=state.service.model_dump(include={"model", "context_per_slot"})
        ),
        keeps_prompt_cache=bool(
            running and state.api.would_evict_prompt(running.command, state.replies)
        ),
    )


def _inventory_has_alias(proposal: Proposal) -> bool:
    """It names the model as requests do, and not by its file."""
    named, file = proposal.state.service.model, proposal.old.settings.model or ""
    return bool(named) and named == proposal.state.served.model and not file.endswith(str(named))


def _findings(proposal: Proposal, options: ChangeOptions) -> Iterable[Finding]:
    state, old, new = proposal.state, proposal.old, proposal.new
    production = checks.production_findings(state, old, accept_drift=options.accept_drift)
    return [
        *checks.host_findings(proposal.target, state),
        *unseen_launch(state, new.next),
        *launch_findings(new),
        *(production if state.active else not_serving(state)),
    ]


def _losses(proposal: Proposal, options: ChangeOptions) -> Iterator[Finding]:
    before, after = proposal.old.next.launch, proposal.new.next.launch
    if before is None or after is None:
        return
    if flags := lost_flags(before, after, proposal.changes):
        yield caution("arm-loses", f"Production loses {', '.join(flags)}.")
    for what in lost_protections(before, after):
        message = f"Production would go without {what}."
        fix = "Use settings that keep it, or give --allow-open."
        yield caution("open", message) if options.allow_open else refusal("open", message, fix)


def _new_arguments(old: CheckedLaunch, new: CheckedLaunch, in_a_file: frozenset[str]) -> list[str]:
    """The arguments that prove the edit took effect. Empty if the launch is only a guess."""
    words = (
        portable(new.next.launch.engine, new.command.argv)[1:]
        if new.next.exact and new.next.launch and new.command
        else ()
    )
    return [word for word in words if word not in (*old.argv, *in_a_file) and masked(word) == word]
