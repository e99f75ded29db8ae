"""Undoing a group's last rollout, host by host."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from posixpath import basename

from fleet.errors import ExitCode, FleetError, Refused
from fleet.host.access import Site, open_site
from fleet.host.pool import Failed, visit_hosts
from fleet.inventory import Loaded
from fleet.jobs.promote.options import PromoteOptions
from fleet.jobs.promote.receipts import last_promotion
from fleet.jobs.promote.rollback import rollback
from fleet.jobs.promote.rollout import refused
from fleet.progress import Progress
from fleet.records.promotion import Promotion, Receipt, Rollout
from fleet.window.survey import survey


@dataclass(frozen=True)
class HostPromotion:
    """A host's last promotion of the service. Run ids sort by time."""

    receipt: Receipt | None = None
    promoted_in: str = ""
    rolled_back_in: str = ""

    def is_part_of(self, rollout: Receipt) -> bool:
        own = self.receipt
        return own is not None and all(
            getattr(own, key) == getattr(rollout, key) for key in ("service", "arm", "measured_in")
        )


def roll_back_group(
    loaded: Loaded,
    names: Sequence[str],
    service: str | None,
    options: PromoteOptions,
    progress: Progress,
) -> Rollout:
    """The host that was promoted last goes first. One that the rollout passed over is left."""
    visits = list(visit_hosts(loaded, names, lambda s: _look(s, service), progress))
    unseen = {visit.name: visit.error for visit in visits if isinstance(visit, Failed)}
    seen = {visit.name: visit.result for visit in visits if not isinstance(visit, Failed)}
    receipt = last_rollout(seen, unseen)
    results: list[Promotion] = []
    failed = None
    for name in sorted(seen, key=lambda name: seen[name].promoted_in, reverse=True):
        if not seen[name].is_part_of(receipt):
            update = {"state": "unchanged", "reason": "it does not have this promotion"}
            results.append(_blank(name, receipt).model_copy(update=update))
        elif failed:
            update = {"state": "not_reached", "reason": f"the rollback stopped at {failed}"}
            results.append(_blank(name, receipt).model_copy(update=update))
        else:
            results.append(_one(loaded, name, receipt, options, progress))
            failed = name if results[-1].exit_code != ExitCode.DONE else None
    results += [refused(_blank(name, receipt), error) for name, error in unseen.items()]
    return Rollout(arm=receipt.arm, measured_in=receipt.measured_in, hosts=tuple(results))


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
    undone = max((each.run_id for each in own if each.job == "rollback"), default="")
    if last := last_promotion(site.host, account, *names):
        return HostPromotion(last.receipt, basename(last.folder), undone)
    return HostPromotion(rolled_back_in=undone)


def _one(
    loaded: Loaded, name: str, receipt: Receipt, options: PromoteOptions, progress: Progress
) -> Promotion:
    try:
        with open_site(loaded, name, progress) as site:
            # Two names may lead to one machine, which must not lose two promotions.
            if not _look(site, receipt.service).is_part_of(receipt):
                update = {"state": "unchanged", "reason": "it is already rolled back"}
                return _blank(name, receipt).model_copy(update=update)
            return rollback(site, receipt.service, options, progress)
    except FleetError as error:
        return refused(_blank(name, receipt), error)


def _blank(host: str, receipt: Receipt) -> Promotion:
    return Promotion(
        action="rollback",
        host=host,
        service=receipt.service,
        arm=receipt.arm,
        measured_in=receipt.measured_in,
        state="planned",
    )
