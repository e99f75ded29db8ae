"""Promote: apply exactly what a census measured."""

from dataclasses import replace

from fleet.checks.rights import Concern
from fleet.errors import Refused
from fleet.host.access import Site
from fleet.jobs.census import host_rules
from fleet.jobs.census.arm_rules import gpus_of
from fleet.jobs.census.inspection import Inspected
from fleet.jobs.census.production import Scene, question, set_scene
from fleet.jobs.promote import rules
from fleet.jobs.promote.files import edits_for, read_files
from fleet.jobs.promote.switch import PromoteOptions, change_of, refuse, switch, update_inventory
from fleet.progress import Progress
from fleet.records.census import Arm, Census
from fleet.records.promotion import Promotion, Receipt


class Unlike(Refused):
    """The host is not as it was, or not like the one, where the arm was measured."""


def promote(
    site: Site, census: Census, arm: Arm, options: PromoteOptions, progress: Progress
) -> Promotion:
    rules.require_fit(census, arm)
    name, service = site.service(census.service)
    progress.step(f"Looking at {name} on {site.name}")
    scene = set_scene(site, name, service, options.guard)
    refuse(host_rules.unusable(scene.target, scene.around))
    on_host = read_files(scene.target)
    planned = blank(site.name, census, arm).model_copy(update={"guard": scene.target.guard})
    last = on_host.last
    if (
        last
        and not last.edited
        and (last.receipt.measured_in, last.receipt.arm) == (census.run_id, arm.name)
    ):
        return planned.model_copy(update={"state": "unchanged", "reason": "it is already promoted"})

    progress.step("Checking the measurement against the host")
    old, new = scene.inspect(scene.in_place({}), scene.in_place(arm.overrides))
    warnings = _hold_to_measurement(scene, census, arm, old, new)
    answer = question(scene, old)
    refuse(_concerns(scene, old, new, answer.no_token))
    edits = edits_for(scene, arm.overrides, on_host)
    planned = planned.model_copy(update={"diff": edits.diff, "warnings": warnings})
    if not edits.files:
        return planned.model_copy(
            update={"state": "unchanged", "reason": "production has this shape"}
        )
    if options.dry:
        return planned

    receipt = Receipt(
        service=name,
        arm=arm.name,
        measured_in=census.run_id,
        paths=tuple(file.path for file in edits.files),
        diff=edits.diff,
        model_before=old.settings.model,
        context_before=answer.served.shape.context_per_slot,
    )
    change = replace(
        change_of("promote", scene, answer, edits.files, arm.served, options),
        expect_arguments=_new_arguments(scene, old, new),
        receipt=receipt.model_dump_json(),
    )
    done = switch(site, scene, change, planned, progress)
    if done.state == "applied":
        model = new.settings.model if new.settings.model != old.settings.model else None
        update_inventory(site, name, model, arm.served.context_per_slot, progress)
    return done


def blank(host: str, census: Census, arm: Arm) -> Promotion:
    return Promotion(
        action="promote",
        host=host,
        service=census.service,
        arm=arm.name,
        measured_in=census.run_id,
        state="planned",
    )


def _hold_to_measurement(
    scene: Scene, census: Census, arm: Arm, old: Inspected, new: Inspected
) -> tuple[str, ...]:
    """Returns what is worth a warning and no more."""
    gpus = gpus_of(scene.recipe, scene.around, old, old)
    hardware = scene.hardware([gpu.index for gpu in gpus])
    if problem := rules.other_hardware(census.hardware, hardware):
        raise Unlike(problem, rules.AGAIN)
    if scene.around.service.configuration != census.configuration:
        raise Unlike(
            f"The unit, script or env file is not as it was in run {census.run_id}.", rules.AGAIN
        )
    if new.command and (problems := list(rules.changed_since(scene.recipe.engine, arm, new))):
        raise Refused("\n".join(problems), rules.AGAIN)
    return (
        *rules.doubts(census, arm, hardware),
        *host_rules.host_warnings(scene.target, scene.around),
    )


def _concerns(scene: Scene, old: Inspected, new: Inspected, no_token: str | None) -> list[Concern]:
    concerns = [
        *host_rules.host_problems(scene.target, scene.around),
        *host_rules.launch_problems(new),
    ]
    if not scene.active:
        return [*concerns, Concern("Production is not running.", "Start it first.")]
    if no_token:
        concerns.append(Concern(f"Production generates no token: {no_token}", "Cure that first."))
    return [*concerns, *host_rules.restart_problems(scene.recipe, old)]


def _new_arguments(scene: Scene, old: Inspected, new: Inspected) -> list[str]:
    """Seeing these on the new server shows that the edit took effect. A guess shows nothing."""
    if new.captured.command is None:
        return []
    return [
        word for word in rules.portable(scene.recipe.engine, new.argv)[1:] if word not in old.argv
    ]
