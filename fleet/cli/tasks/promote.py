"""The tasks that apply a measured arm to production, and undo that."""

import sys
from typing import TYPE_CHECKING

from invoke.context import Context

from fleet.cli.command import REPORT_FORMATS, command, is_dry, required

if TYPE_CHECKING:
    from fleet.jobs.promote.switch import PromoteOptions
    from fleet.progress import Progress
    from fleet.records.promotion import Promotion

_WINDOW = {
    "wait_idle": "Wait up to this long, as 5m, until production has no request in flight.",
    "boot_timeout": "The longest that the new server may take to boot. Default: the inventory's.",
    "guard": "system, user or process. Default: the strongest that the host allows.",
}


@command(
    {
        "host": "The host to change. With --group, the host on which the arm was measured.",
        "arm": "The name of an arm in a stored census.",
        "run": "The census's run id. Default: the newest that has this arm.",
        "group": "Roll out to this group's hosts, one at a time. May be repeated.",
        "accept_drift": "Go on although production would come back with other flags than it runs.",
        "allow_open": "Let the arm take away production's API key, TLS or loopback address.",
        **_WINDOW,
    },
    repeated=["group"],
    formats=REPORT_FORMATS,
    dashed=["arm"],
)
def promote(
    context: Context,
    host: str = "",
    arm: str = "",
    run: str = "",
    group: list[str] | None = None,
    service: str = "",
    wait_idle: str = "",
    boot_timeout: str = "",
    guard: str = "",
    yes: bool = False,
    inventory: str = "",
    format: str = "text",
    accept_drift: bool = False,
    allow_open: bool = False,
) -> int:
    """Apply a measured arm to production. If it fails, the old one returns."""
    from dataclasses import replace

    from fleet.cli.progress import reporting
    from fleet.cli.sites import visiting
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.promotion import rollout_page
    from fleet.inventory import load
    from fleet.jobs.census.stored import find_arm
    from fleet.jobs.promote import job
    from fleet.jobs.promote.rollout import roll_out

    options = _options(context, guard, wait_idle, boot_timeout)
    options = replace(options, accept_drift=accept_drift, allow_open=allow_open)
    loaded = load(inventory)
    names = loaded.select((), group) if group else loaded.select([required("host", host)])
    census, measured = find_arm(required("arm", arm), run, [host] if host else names, service)
    if group:
        with reporting(yes=yes) as progress:
            rollout = roll_out(loaded, names, census, measured, options, progress)
        show_page(rollout, format, rollout_page)
        return rollout.exit_code
    with visiting(host, inventory, yes=yes) as (site, progress):
        promotion = job.promote(site, census, measured, options, progress)
    _show(promotion, format, progress)
    return promotion.exit_code


@command(
    {"group": "Undo this group's last rollout, one host at a time. May be repeated.", **_WINDOW},
    repeated=["group"],
    formats=REPORT_FORMATS,
)
def rollback(
    context: Context,
    host: str = "",
    service: str = "",
    wait_idle: str = "",
    boot_timeout: str = "",
    guard: str = "",
    yes: bool = False,
    inventory: str = "",
    format: str = "text",
    group: list[str] | None = None,
) -> int:
    """Undo the last promotion, byte for byte."""
    from fleet.cli.progress import reporting
    from fleet.cli.sites import visiting
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.promotion import rollout_page
    from fleet.inventory import load
    from fleet.jobs.promote import rollback as job
    from fleet.jobs.promote.group_rollback import roll_back_group

    options = _options(context, guard, wait_idle, boot_timeout)
    if group:
        loaded = load(inventory)
        names = loaded.select([host] if host else [], group)
        with reporting(yes=yes) as progress:
            rollout = roll_back_group(loaded, names, service or None, options, progress)
        show_page(rollout, format, rollout_page)
        return rollout.exit_code
    with visiting(required("host", host), inventory, yes=yes) as (site, progress):
        undone = job.rollback(site, service, options, progress)
    _show(undone, format, progress)
    return undone.exit_code


def _show(promotion: "Promotion", format: str, progress: "Progress") -> None:
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.promotion import promotion_page

    asked = progress.asks() and sys.stdout.isatty()
    show_page(promotion, format, lambda done: promotion_page(done, asked=asked))


def _options(context: Context, guard: str, wait_idle: str, boot_timeout: str) -> "PromoteOptions":
    from fleet.jobs.census.options import seconds
    from fleet.jobs.promote.switch import PromoteOptions
    from fleet.service.guard import parse_guard

    return PromoteOptions(
        guard=parse_guard(guard),
        wait_idle_s=seconds(wait_idle, "--wait-idle") or 0,
        boot_timeout_s=seconds(boot_timeout, "--boot-timeout"),
        dry=is_dry(context),
    )
