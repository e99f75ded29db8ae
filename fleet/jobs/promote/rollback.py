"""Rollback: put back the files that the last promotion replaced."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from fleet.checks import window as checks
from fleet.errors import Refused
from fleet.host.access import Site
from fleet.jobs.promote.receipts import last_promotion
from fleet.jobs.promote.switch import PromoteOptions, change_of, switch, update_inventory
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
    target, state = checks.look_at(site, name, service, options.guard, repairing=True)
    checks.refuse(target.missing_rights(state.dependents))
    last = last_promotion(target)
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
        diff=reversed_diff(receipt.diff),
        guard=target.guard,
        warnings=checks.warnings(checks.host_findings(target, state)) if state.active else (),
    )
    if options.dry:
        return planned
    change = change_of("rollback", state, last.undo, Shape(), options)
    done = switch(site, target, replace(change, consumes=last.folder), planned, progress)
    if done.state == "applied":
        promoted = state.next.launch and state.next.launch.settings.model
        model = receipt.model_before if receipt.model_before != promoted else None
        update_inventory(site, name, model, receipt.context_before, progress)
    return done


def reversed_diff(diff: Sequence[str]) -> tuple[str, ...]:
    lines = [
        line.replace(" (new)", " (removed)")
        if line.startswith("--- ")
        else _SIGNS.get(line[:1], line[:1]) + line[1:]
        for line in diff
    ]
    runs = groupby(lines, key=lambda line: line[:1] in _SIGNS and not line.startswith("--- "))
    return tuple(line for _, run in runs for line in sorted(run, key=lambda line: line[:1] == "+"))
