"""Promoting one measurement across a group, host by host."""

from collections.abc import Sequence

from fleet.errors import ExitCode, FleetError, NotRestored
from fleet.host.access import open_site
from fleet.inventory import Loaded
from fleet.jobs.promote.job import Unlike, blank, promote
from fleet.jobs.promote.options import PromoteOptions
from fleet.jobs.promote.rules import require_fit
from fleet.progress import Progress
from fleet.records.census import Arm, Census
from fleet.records.promotion import Promotion, Rollout
from fleet.records.window import Restore


def roll_out(
    loaded: Loaded,
    names: Sequence[str],
    census: Census,
    arm: Arm,
    options: PromoteOptions,
    progress: Progress,
) -> Rollout:
    """The host that was measured goes first. One that is unlike it is passed over."""
    require_fit(census, arm)
    results: list[Promotion] = []
    failed = None
    for name in sorted(names, key=lambda name: name != census.host):
        if failed:
            update = {"state": "not_reached", "reason": f"the rollout stopped at {failed}"}
            results.append(blank(name, census, arm).model_copy(update=update))
            continue
        results.append(_one(loaded, name, census, arm, options, progress))
        if results[-1].exit_code != ExitCode.DONE:
            failed = name
    return Rollout(arm=arm.name, measured_in=census.run_id, hosts=tuple(results))


def _one(
    loaded: Loaded, name: str, census: Census, arm: Arm, options: PromoteOptions, progress: Progress
) -> Promotion:
    try:
        with open_site(loaded, name, progress) as site:
            if census.service not in site.entry.services:
                raise Unlike(f"It has no service {census.service}.")
            return promote(site, census, arm, options, progress)
    except Unlike as error:
        update = {"state": "skipped", "reason": error.message}
        return blank(name, census, arm).model_copy(update=update)
    except FleetError as error:
        return refused(blank(name, census, arm), error)


def refused(planned: Promotion, error: FleetError) -> Promotion:
    repair = f"fleet attach --host {planned.host}"
    unseen = Restore(state="unknown", proof=error.message, repair=repair)
    restore = unseen if isinstance(error, NotRestored) else None
    return planned.model_copy(update={"state": "refused", "reason": str(error), "restore": restore})
