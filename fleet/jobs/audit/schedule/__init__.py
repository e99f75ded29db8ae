"""The audit on a schedule: a systemd timer of the operator's own, or a line for cron."""

import math
from typing import Literal

from fleet.errors import BadInput
from fleet.jobs.audit.options import AuditOptions
from fleet.jobs.audit.schedule import timer
from fleet.jobs.audit.schedule.command import audit_argv, cron_line
from fleet.jobs.audit.schedule.timer import Timer
from fleet.jobs.audit.schedule.unattended import check_logins
from fleet.progress import Progress
from fleet.values import Document

_SHORTEST_LIMIT_S = 3600


class Schedule(Document):
    action: Literal["show", "install", "remove", "cron"]
    dry: bool = False
    timer: Timer | None = None
    """None where none is installed."""
    cron: str | None = None
    files: dict[str, str] = {}
    """What was written or removed, or would be, by path."""
    warnings: tuple[str, ...] = ()


def show() -> Schedule:
    found = timer.look()
    return Schedule(action="show", timer=found, warnings=timer.concerns() if found else ())


def install(
    options: AuditOptions,
    every: float,
    progress: Progress,
    *,
    force: bool = False,
    dry: bool = False,
) -> Schedule:
    if every < 1:
        raise BadInput("--every is shorter than a second.", "Give a time such as 15m.")
    rounds = math.ceil(len(options.names) / options.parallel)
    # Twice the worst case, because the inventory will grow.
    longest = max(_SHORTEST_LIMIT_S, math.ceil(2 * rounds * options.timeout))
    files = timer.unit_files(audit_argv(options), every, longest)
    shown = {str(path): text for path, text in files.items()}
    if dry:
        return Schedule(action="install", dry=True, files=shown)
    timer.require_manager()
    warnings = (*check_logins(options, progress, force=force), *timer.concerns())
    timer.install(files)
    return Schedule(action="install", timer=timer.look(), files=shown, warnings=warnings)


def remove(*, dry: bool = False) -> Schedule:
    files = {str(path): text for path, text in timer.installed_files().items()}
    if files and not dry:
        timer.remove()
    return Schedule(action="remove", dry=dry, files=files)


def for_cron(
    options: AuditOptions,
    every: float,
    progress: Progress,
    *,
    force: bool = False,
    dry: bool = False,
) -> Schedule:
    options.select_hosts()
    line = cron_line(audit_argv(options), every)
    warnings = () if dry else check_logins(options, progress, force=force)
    return Schedule(action="cron", dry=dry, cron=line, warnings=warnings)
