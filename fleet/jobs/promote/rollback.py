"""Rollback: put back the files that the last promotion replaced."""

from collections.abc import Sequence
from dataclasses import replace

from fleet.checks.rights import missing_rights
from fleet.errors import Refused
from fleet.host.access import Site
from fleet.jobs.census import host_rules
from fleet.jobs.census.production import question, set_scene
from fleet.jobs.promote.files import read_files
from fleet.jobs.promote.switch import PromoteOptions, change_of, refuse, switch, update_inventory
from fleet.progress import Progress
from fleet.records.promotion import Promotion
from fleet.records.shape import Shape

_SIGNS = {"+": "-", "-": "+"}


def rollback(
    site: Site, service_name: str | None, options: PromoteOptions, progress: Progress
) -> Promotion:
    """It works on a production that has died since, which is when it is most needed."""
    name, service = site.service(service_name)
    progress.step(f"Looking at {name} on {site.name}")
    scene = set_scene(site, name, service, options.guard, curing=True)
    target = scene.target
    refuse(missing_rights(target.account, service, target.guard, scene.around.service.dependents))
    last = read_files(target).last
    if last is None:
        raise Refused(f"{name} on {site.name} has no promotion to undo.", "Nothing was changed.")
    if last.edited:
        raise Refused(
            f"{last.edited[0]} has changed since the promotion, and a rollback would lose that.",
            f"Undo that edit first, or merge by hand from {last.folder} on the host.",
        )
    receipt = last.receipt
    planned = Promotion(
        action="rollback",
        host=site.name,
        service=name,
        arm=receipt.arm,
        measured_in=receipt.measured_in,
        state="planned",
        diff=_reversed(receipt.diff),
        guard=target.guard,
        warnings=tuple(host_rules.host_warnings(target, scene.around)) if scene.active else (),
    )
    if options.dry:
        return planned
    [configured] = scene.inspect(scene.in_place({}))
    change = change_of("rollback", scene, question(scene, configured), last.undo, Shape(), options)
    done = switch(site, scene, replace(change, consumes=last.folder), planned, progress)
    if done.state == "applied":
        model = receipt.model_before if receipt.model_before != configured.settings.model else None
        update_inventory(site, name, model, receipt.context_before, progress)
    return done


def _reversed(diff: Sequence[str]) -> tuple[str, ...]:
    lines = [
        line.replace(" (new)", " (removed)")
        if line.startswith("--- ")
        else _SIGNS.get(line[:1], line[:1]) + line[1:]
        for line in diff
    ]
    for place, line in enumerate(diff):
        if line.startswith("@@ line"):
            lines[place + 1 : place + 3] = reversed(lines[place + 1 : place + 3])
    return tuple(lines)
