"""Promote: apply exactly what a census measured."""

from collections.abc import Iterator
from dataclasses import replace

from fleet.checks import window as checks
from fleet.checks.answer import why_not_serving
from fleet.checks.gate import CheckedLaunch, launch_findings, unseen_launch
from fleet.checks.losses import lost_flags, lost_protections
from fleet.errors import Refused
from fleet.host.access import Site
from fleet.host.command import masked
from fleet.jobs.census.arm_rules import gpus_of
from fleet.jobs.promote import rules
from fleet.jobs.promote.edits import diff_of, files_for, other_readers
from fleet.jobs.promote.options import PromoteOptions
from fleet.jobs.promote.receipts import last_promotion
from fleet.jobs.promote.second_copy import with_second_copy
from fleet.jobs.promote.switch import change_of, switch, update_inventory
from fleet.progress import Progress
from fleet.records.audit import Finding
from fleet.records.census import Arm, Census
from fleet.records.promotion import Promotion, Receipt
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


class HostDiffers(Refused):
    """The host differs in hardware or configuration from the one on which the arm was measured."""


def promote(
    site: Site, census: Census, arm: Arm, options: PromoteOptions, progress: Progress
) -> Promotion:
    rules.require_qualified(census, arm, force=options.force)
    name, service = site.service(census.service)
    progress.step(f"Looking at {name} on {site.name}")
    target, state = checks.look_at(site, name, service, options.guard)
    checks.refuse(checks.unusable(state))
    planned = updated(planned_promotion(site.name, census, arm), guard=target.guard)
    if _is_promoted(target, census, arm):
        checks.refuse(_not_serving(state))
        return updated(planned, state="unchanged", reason="it is already promoted")

    progress.step("Checking the measurement against the host")
    state = checks.about_model(target, state, census.model)
    changes = changes_for(state, arm.overrides)
    state = with_images(target, state, [changes.image], progress)
    [coming] = follow(target, state, [(in_place(state, changes, SANDBOX_FOLDER), changes)])
    old, new = checks.check_changed(
        target, state, [(state.next, Changes()), (coming, changes)], progress
    )
    warnings = _hold_to_measurement(state, census, arm, old, new)
    findings = [*_findings(target, state, old, new, options), *_losses(old, new, changes, options)]
    checks.refuse(findings)
    files = files_for(target, state, changed(state, changes))
    findings += (*other_readers(site, target, files), *reach_findings(state, changes))
    diff, warnings = diff_of(state.definition, files), (*warnings, *checks.warnings(findings))
    planned = updated(planned, diff=diff, warnings=warnings)
    if not files:
        return updated(planned, state="unchanged", reason="production has this shape")
    if options.dry:
        return planned

    # On a server of many models, the inventory describes at most one of them.
    described = state.model is None or state.model.is_named(service.model)
    receipt = Receipt(
        service=name,
        arm=arm.name,
        measured_in=census.run_id,
        paths=tuple(file.path for file in files),
        diff=diff,
        model_before=None if state.many_models else old.settings.model,
        context_before=state.served.shape.context_per_slot if described else None,
        api_prefix_before=old.settings.api_prefix,
        tls_before=old.settings.tls,
        other_build=checks.changes_build(state, new.next.launch),
    )
    change = replace(
        change_of("promote", state, files, arm.served, options, new.settings),
        keep_closed=not options.allow_open,
        # A router spells the flags of its models as it likes.
        expect_arguments=()
        if state.many_models
        else _new_arguments(old, new, config_flags(state, changes)),
        receipt=receipt.model_dump_json(),
    )
    change = with_second_copy(site, target, state, old, arm, change, progress)
    question = rules.question(census, arm)
    done = switch(
        site, target, change, planned, progress, other_build=receipt.other_build, question=question
    )
    if done.state == "applied" and described:
        same = state.many_models or new.settings.model == old.settings.model
        model = None if same else new.settings.model
        update_inventory(site, name, model, arm.served.context_per_slot, progress)
    return done


def planned_promotion(host: str, census: Census, arm: Arm) -> Promotion:
    return Promotion(
        action="promote",
        host=host,
        service=census.service,
        arm=arm.name,
        measured_in=census.run_id,
        state="planned",
    )


def _is_promoted(target: Target, census: Census, arm: Arm) -> bool:
    last = last_promotion(target.host, target.account, target.name)
    if last is None or last.edited:
        return False
    return (last.receipt.measured_in, last.receipt.arm) == (census.run_id, arm.name)


def _hold_to_measurement(
    state: ServiceState, census: Census, arm: Arm, old: CheckedLaunch, new: CheckedLaunch
) -> tuple[str, ...]:
    """Refuse a host or a launch that differs from what was measured. Returns warnings."""
    hardware = state.host.hardware([gpu.index for gpu in gpus_of(state, old, old)])
    if problem := rules.other_hardware(census.hardware, hardware):
        raise HostDiffers(problem, rules.AGAIN)
    if state.configuration != census.configuration:
        raise HostDiffers(
            f"The unit, script or env file is not as it was in run {census.run_id}.", rules.AGAIN
        )
    if new.command and (problems := list(rules.changed_since(state.engine, arm, new))):
        raise Refused("\n".join(problems), rules.AGAIN)
    return tuple(rules.cautions(census, arm, hardware))


def _findings(
    target: Target,
    state: ServiceState,
    old: CheckedLaunch,
    new: CheckedLaunch,
    options: PromoteOptions,
) -> list[Finding]:
    production = checks.production_findings(state, old, accept_drift=options.accept_drift)
    return [
        *checks.host_findings(target, state),
        *unseen_launch(state, new.next),
        *launch_findings(new),
        *(production if state.active else _not_serving(state)),
    ]


def _losses(
    old: CheckedLaunch, new: CheckedLaunch, changes: Changes, options: PromoteOptions
) -> Iterator[Finding]:
    before, after = old.next.launch, new.next.launch
    if before is None or after is None:
        return
    if flags := lost_flags(before, after, changes):
        yield caution("arm-loses", f"Production loses {', '.join(flags)}.")
    for what in lost_protections(before, after):
        message = f"Production would go without {what}."
        fix = "Measure an arm that keeps it, or give --allow-open."
        yield caution("open", message) if options.allow_open else refusal("open", message, fix)


def _not_serving(state: ServiceState) -> Iterator[Finding]:
    if not state.active:
        yield refusal("unit-down", "Production is not running.", "Start it first.")
    elif why := why_not_serving(state):
        fix = "Fix the server, then promote again; see `fleet logs`."
        yield refusal("no-token", f"Production generates no token. {why}", fix)


def _new_arguments(old: CheckedLaunch, new: CheckedLaunch, in_a_file: frozenset[str]) -> list[str]:
    """The arguments that prove the edit took effect. Empty if the launch is only a guess."""
    words = (
        portable(new.next.launch.engine, new.command.argv)[1:]
        if new.next.exact and new.next.launch and new.command
        else ()
    )
    return [word for word in words if word not in (*old.argv, *in_a_file) and masked(word) == word]
