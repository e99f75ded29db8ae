"""The tasks that apply a measured arm to production, and undo that."""

import sys
from typing import TYPE_CHECKING

from fleet.cli.command import command, required
from fleet.jobs.promote.options import PromoteOptions, RollbackOptions

if TYPE_CHECKING:
    from fleet.progress import Progress
    from fleet.records.promotion import Promotion


@command()
def promote(options: PromoteOptions, format: str) -> int:
    """Apply a measured arm to production. If it fails, the old one returns."""
    from fleet.cli.progress import reporting
    from fleet.cli.sites import visiting
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.promotion import rollout_page
    from fleet.inventory import load
    from fleet.jobs.census.stored import find_arm
    from fleet.jobs.promote import job
    from fleet.jobs.promote.rollout import roll_out

    loaded, host, group = load(options.inventory), options.host, options.group
    names = loaded.select((), group) if group else loaded.select([required("--host", host)])
    census, measured = find_arm(
        options.arm, options.run, [host] if host else names, options.service
    )
    if group:
        with reporting(yes=options.yes) as progress:
            rollout = roll_out(loaded, names, census, measured, options, progress)
        show_page(rollout, format, rollout_page)
        return rollout.exit_code
    with visiting(host, options.inventory, yes=options.yes) as (site, progress):
        promotion = job.promote(site, census, measured, options, progress)
    _show(promotion, format, progress)
    return promotion.exit_code


@command()
def rollback(options: RollbackOptions, format: str) -> int:
    """Undo the last promotion, byte for byte."""
    from fleet.cli.progress import reporting
    from fleet.cli.sites import visiting
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.promotion import rollout_page
    from fleet.inventory import load
    from fleet.jobs.promote import rollback as job
    from fleet.jobs.promote.group_rollback import roll_back_group

    host, service = options.host, options.service
    if options.group:
        loaded = load(options.inventory)
        names = loaded.select([host] if host else [], options.group)
        with reporting(yes=options.yes) as progress:
            rollout = roll_back_group(loaded, names, service or None, options, progress)
        show_page(rollout, format, rollout_page)
        return rollout.exit_code
    with visiting(required("--host", host), options.inventory, yes=options.yes) as (site, progress):
        undone = job.rollback(site, service, options, progress)
    _show(undone, format, progress)
    return undone.exit_code


def _show(promotion: "Promotion", format: str, progress: "Progress") -> None:
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.promotion import promotion_page

    asked = progress.asks() and sys.stdout.isatty()
    show_page(promotion, format, lambda done: promotion_page(done, asked=asked))
