"""Promoting one measurement across a group, and undoing that, host by host."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from posixpath import basename

from fleet.errors import ExitCode, FleetError, NotRestored, Refused
from fleet.host.access import Site, open_site
from fleet.host.pool import visit_hosts
from fleet.inventory import Loaded
from fleet.jobs.promote.baking import follow_bake
from fleet.jobs.promote.job import HostDiffers, planned_promotion, promote
from fleet.jobs.promote.options import PromoteOptions
from fleet.jobs.promote.receipts import last_promotion
from fleet.jobs.promote.rollback import bake_to_answer, planned_rollback, rollback
from fleet.jobs.promote.rules import require_qualified
from fleet.progress import Progress
from fleet.records.bake import Bake
from fleet.records.census import Arm, Census
from fleet.records.promotion import Promotion, Receipt, Rollout
from fleet.records.window import Restore
from fleet.values import updated
from fleet.window.bake_state import bake_of
from fleet.window.survey import survey


@dataclass(frozen=True)
class HostPromotion:
    """A host's last promotion of the service. Run ids sort by time."""

    receipt: Receipt | None = None
    promoted_in: str = ""
    rolled_back_in: str = ""
    undone_change: str = ""
    """The run id of a change that its bake has undone, which no operator has been shown."""

    def is_part_of(self, rollout: Receipt) -> bool:
        own = self.receipt
        return own is not None and all(
            getattr(own, key) == getattr(rollout, key) for key in ("service", "arm", "measured_in")
        )


def roll_out(
    loaded: Loaded,
    names: Sequence[str],
    census: Census,
    arm: Arm,
    options: PromoteOptions,
    progress: Progress,
) -> Rollout:
    """The host that was measured goes first. A host that differs from it is skipped."""
    require_qualified(census, arm, force=options.force)

    def apply(site: Site) -> Promotion:
        if census.service not in site.entry.services:
            raise HostDiffers(f"It has no service {census.service}.")
        return promote(site, census, arm, options, progress)

    in_order = sorted(names, key=lambda name: name != census.host)
    plans = (planned_promotion(name, census, arm) for name in in_order)
    hosts = change_in_turn(loaded, plans, apply, progress, dry=options.dry)
    return Rollout(arm=arm.name, measured_in=census.run_id, hosts=hosts)


def change_in_turn(
    loaded: Loaded,
    plans: Iterable[Promotion],
    change: Callable[[Site], Promotion],
    progress: Progress,
    *,
    dry: bool,
) -> tuple[Promotion, ...]:
    """The first host that bakes the change must pass before another gets it."""
    plans, proven = list(plans), False

    def change_and_wait(site: Site) -> Promotion:
        nonlocal proven
        result = change(site)
        bake = None if dry else result.bake or _bake_under_way(site, result)
        if proven or bake is None or result.exit_code or site.name == plans[-1].host:
            return result
        bake = follow_bake(site, bake, progress)
        proven = bake.state == "passed"
        if bake.state == "reverted":
            return updated(result, state="reverted", reason=bake.reason, log=bake.log, bake=bake)
        unfinished = None if bake.is_over else "the end of its bake was not seen"
        return updated(result, bake=bake, reason=unfinished or result.reason)

    def halts(result: Promotion) -> bool:
        return result.exit_code != ExitCode.DONE or (result.bake is not None and not proven)

    return tuple(_in_turn("rollout", loaded, plans, change_and_wait, progress, halts))


def _bake_under_way(site: Site, result: Promotion) -> Bake | None:
    """From an earlier rollout of the same change: one that goes on, or that could not undo harm."""
    if result.state != "unchanged":
        return None
    windows = survey(site.host)[1]
    bakes = (bake_of(f, windows) for f in windows.bakes if not windows.changed_after(f.window))
    own = (bake for bake in bakes if bake.service == result.service)
    return next((bake for bake in own if bake.state == "failed" or not bake.is_over), None)


def roll_back_group(
    loaded: Loaded,
    names: Sequence[str],
    service: str | None,
    options: PromoteOptions,
    progress: Progress,
) -> Rollout:
    """The host that was promoted last goes first. A host that was skipped is left alone."""
    visits = visit_hosts(loaded, names, lambda s: _look(s, service), progress)
    unseen = {name: visit for name, visit in visits.items() if isinstance(visit, FleetError)}
    seen = {name: visit for name, visit in visits.items() if not isinstance(visit, FleetError)}
    if undone := undone_by_bakes(seen):
        hosts = []
        for name in undone:
            with open_site(loaded, name, progress) as site:
                hosts.append(rollback(site, service, options, progress))
        return Rollout(arm=hosts[0].arm, measured_in=None, hosts=tuple(hosts))
    receipt = last_rollout(seen, unseen)

    def plan(name: str) -> Promotion:
        planned = planned_rollback(name, receipt)
        if seen[name].is_part_of(receipt):
            return planned
        return updated(planned, state="unchanged", reason="it does not have this promotion")

    def undo(site: Site) -> Promotion:
        # Two names may lead to one machine, which must not lose two promotions.
        if _look(site, receipt.service).is_part_of(receipt):
            return rollback(site, receipt.service, options, progress)
        return updated(plan(site.name), state="unchanged", reason="it is already rolled back")

    in_order = sorted(seen, key=lambda name: seen[name].promoted_in, reverse=True)
    results = list(_in_turn("rollback", loaded, map(plan, in_order), undo, progress))
    results += [_refused(planned_rollback(name, receipt), error) for name, error in unseen.items()]
    return Rollout(arm=receipt.arm, measured_in=receipt.measured_in, hosts=tuple(results))


def undone_by_bakes(seen: Mapping[str, HostPromotion]) -> list[str]:
    """The hosts whose revert is the newest news. No rollback may reach past it unseen."""
    newest = max((host.promoted_in for host in seen.values()), default="")
    return [name for name, host in seen.items() if host.undone_change > newest]


def last_rollout(seen: Mapping[str, HostPromotion], unseen: Mapping[str, FleetError]) -> Receipt:
    newest = max(seen.values(), key=lambda host: host.promoted_in, default=HostPromotion())
    # After a rollback that missed a host, the newest promotion in sight may be the one before.
    since = any(host.rolled_back_in > newest.promoted_in for host in seen.values())
    if unseen and (since or newest.receipt is None):
        lines = (f"{name}: {error.message}" for name, error in unseen.items())
        raise Refused(
            "\n".join(("The last rollout cannot be told without these hosts.", *lines)),
            "Nothing was changed. `fleet rollback --host H` undoes one host's.",
        )
    if newest.receipt is None:
        raise Refused("No host of this group has a promotion to undo.", "Nothing was changed.")
    return newest.receipt


def _look(site: Site, service: str | None) -> HostPromotion:
    if not site.entry.services or (service and service not in site.entry.services):
        return HostPromotion()
    names = [service] if service else list(site.entry.services)
    account, windows = survey(site.host)
    own = [window.summary for window in windows.all if window.summary.service in names]
    undone = max((each.run_id for each in own if each.job in ("rollback", "revert")), default="")
    last = last_promotion(site.host, account, *names)
    promoted_in = basename(last.folder) if last else ""
    folder = bake_to_answer(windows, names, promoted_in)
    by_bake = folder.window.summary.run_id if folder and folder.over else ""
    return HostPromotion(last.receipt if last else None, promoted_in, undone, by_bake)


def _in_turn(
    job: str,
    loaded: Loaded,
    plans: Iterable[Promotion],
    change: Callable[[Site], Promotion],
    progress: Progress,
    halts: Callable[[Promotion], bool] = lambda result: result.exit_code != ExitCode.DONE,
) -> Iterator[Promotion]:
    """Change each host whose state is `planned`, until one fails. Yields every host's result."""
    failed = None
    for plan in plans:
        if plan.state != "planned":
            result = plan
        elif failed:
            result = updated(plan, state="not_reached", reason=f"the {job} stopped at {failed}")
        else:
            try:
                with open_site(loaded, plan.host, progress) as site:
                    result = change(site)
            except HostDiffers as error:
                result = updated(plan, state="skipped", reason=error.message)
            except FleetError as error:
                result = _refused(plan, error)
            failed = plan.host if halts(result) else None
        yield result


def _refused(planned: Promotion, error: FleetError) -> Promotion:
    repair = f"fleet attach --host {planned.host}"
    unseen = Restore(state="unknown", proof=error.message, repair=repair)
    restore = unseen if isinstance(error, NotRestored) else None
    return updated(planned, state="refused", reason=str(error), restore=restore)
