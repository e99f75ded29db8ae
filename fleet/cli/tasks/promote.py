"""The tasks that change production's settings, and undo that."""

import sys
from functools import partial

from fleet.cli.command import Topic, command, required
from fleet.cli.terminal import Terminal
from fleet.jobs.promote.options import PromoteOptions, RollbackOptions, SetOptions


@command(topic=Topic.CHANGE)
def promote(options: PromoteOptions, terminal: Terminal) -> int:
    """Apply measured settings. If they fail, the old ones return."""
    from fleet.cli.views.promotion import promotion_page, rollout_page
    from fleet.inventory import load
    from fleet.jobs.census.from_host import fetch_runs_of
    from fleet.jobs.census.stored import find_arm
    from fleet.jobs.promote import job
    from fleet.jobs.promote.rollout import roll_out

    loaded, host, group = load(options.inventory), options.host, options.group
    names = loaded.select((), group) if group else loaded.select([required("--host", host)])
    measured_on = [host] if host else names
    fetch_runs_of(measured_on, options.inventory, terminal.progress, options.run)
    census, measured = find_arm(options.arm, options.run, measured_on, options.service)
    if group:
        rollout = roll_out(loaded, names, census, measured, options, terminal.progress)
        terminal.show(rollout, rollout_page)
        return rollout.exit_code
    with terminal.visiting(host, options.inventory) as site:
        promotion = job.promote(site, census, measured, options, terminal.progress)
    terminal.show(promotion, partial(promotion_page, asked=_diff_was_shown(terminal)))
    return promotion.exit_code


@command(topic=Topic.CHANGE)
def set(options: SetOptions, terminal: Terminal) -> int:
    """Change settings with no census. If they fail, the old return."""
    from fleet.cli.views.promotion import promotion_page, rollout_page
    from fleet.jobs.promote.set import change_service
    from fleet.records.promotion import Rollout

    result = change_service.with_options(options, progress=terminal.progress)
    if isinstance(result, Rollout):
        terminal.show(result, rollout_page)
    else:
        terminal.show(result, partial(promotion_page, asked=_diff_was_shown(terminal)))
    return result.exit_code


@command(topic=Topic.CHANGE)
def rollback(options: RollbackOptions, terminal: Terminal) -> int:
    """Undo the last promotion or `set`, byte for byte."""
    from fleet.cli.views.promotion import promotion_page, rollout_page
    from fleet.inventory import load
    from fleet.jobs.promote import rollback as job
    from fleet.jobs.promote.rollout import roll_back_group

    host, service = options.host, options.service
    if options.group:
        loaded = load(options.inventory)
        names = loaded.select([host] if host else [], options.group)
        rollout = roll_back_group(loaded, names, service or None, options, terminal.progress)
        terminal.show(rollout, rollout_page)
        return rollout.exit_code
    with terminal.visiting(required("--host", host), options.inventory) as site:
        undone = job.rollback(site, service, options, terminal.progress)
    terminal.show(undone, partial(promotion_page, asked=_diff_was_shown(terminal)))
    return undone.exit_code


def _diff_was_shown(terminal: Terminal) -> bool:
    return terminal.progress.asks() and sys.stdout.isatty()
