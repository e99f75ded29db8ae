"""Set: a change that nobody measured, with a promotion's checks, revert and rollback."""

from collections.abc import Iterator

from fleet.checks import window as checks
from fleet.checks.gate import unseen_launch
from fleet.errors import BadInput
from fleet.host.access import Site, open_site
from fleet.inventory import Loaded, load
from fleet.jobs.census.arm_rules import change_findings
from fleet.jobs.census.arms import Candidate
from fleet.jobs.census.preflight import service_to_measure
from fleet.jobs.options import python_api
from fleet.jobs.promote.apply import Proposal, apply, propose
from fleet.jobs.promote.options import SetOptions
from fleet.jobs.promote.rollout import change_in_turn
from fleet.progress import SILENT, Progress
from fleet.records.audit import Finding
from fleet.records.promotion import Promotion, Rollout
from fleet.records.shape import Shape
from fleet.service.findings import refusal
from fleet.service.http import local_url
from fleet.values import updated


@python_api(SetOptions, required="change", dry=True)
def change_service(options: SetOptions, *, progress: Progress = SILENT) -> Promotion | Rollout:
    """Change a service's keys or flags, in a guarded window. With `group`, host by host.

    The arguments are the options of `fleet set`. A change that failed and was undone is a result,
    whose `state` is `reverted`. A FleetError means that none was tried.
    """
    if options.change is None:
        raise BadInput("--change is required.")
    loaded = load(options.inventory)
    if options.group:
        return _roll_out(loaded, options, progress)
    if not options.host:
        raise BadInput("--host or --group is required.")
    with open_site(loaded, options.host, progress) as site:
        return set_on(site, options, progress)


def _roll_out(loaded: Loaded, options: SetOptions, progress: Progress) -> Rollout:
    """A host that lacks the service is skipped."""

    def plan(host: str) -> Promotion:
        names = list(loaded.host(host).services)
        planned = _planned(host, options.service or ", ".join(names), options.change)
        if options.service in names if options.service else names:
            return planned
        return updated(planned, state="skipped", reason="It does not have the service.")

    def change(site: Site) -> Promotion:
        return set_on(site, options, progress)

    names = loaded.select([options.host] if options.host else [], options.group)
    hosts = change_in_turn(loaded, map(plan, names), change, progress, dry=options.dry)
    return Rollout(arm=options.change.name, measured_in=None, hosts=hosts)


def set_on(site: Site, options: SetOptions, progress: Progress) -> Promotion:
    name, service = service_to_measure(site, options.service)
    progress.step(f"Looking at {name} on {site.name}")
    target, state = checks.look_at(site, name, service, options.guard)
    checks.refuse(checks.unusable(state))

    progress.step("Checking the change")
    state = checks.about_model(target, state, options.model)
    proposal = propose(target, state, options.change, progress)
    checks.refuse(findings := list(_findings(proposal)))
    planned = updated(
        _planned(site.name, name, options.change),
        guard=target.guard,
        warnings=checks.warnings(findings),
    )
    question = "Stop production, and make this change?"
    return apply(site, proposal, planned, options, progress, shape=Shape(), question=question)


def _planned(host: str, service: str, change: Candidate) -> Promotion:
    return Promotion(
        action="set", host=host, service=service, arm=change.name, measured_in=None, state="planned"
    )


def _findings(proposal: Proposal) -> Iterator[Finding]:
    """What a census's pre-flight would have found in an arm with these settings."""
    state, old, new = proposal.state, proposal.old, proposal.new
    if any(unseen_launch(state, new.next)):
        return
    for each in change_findings(proposal.target, state, old, new, proposal.changes):
        yield updated(each, message=f"With this change, {each.message}.")
    before, after = (local_url(one.settings.bind, one.settings.port or 0) for one in (old, new))
    if before != after:
        yield refusal(
            "arm-port",
            f"The server would move from {before} to {after}, where its clients are not held.",
            "Edit that by hand, correct the inventory, and run `fleet restart --accept-drift`.",
        )
