"""A job on a schedule: a systemd timer of the operator's own, or a line for cron."""

import math
from pathlib import Path
from typing import Literal

from fleet.errors import BadInput, ExitCode, Refused
from fleet.jobs.schedule import alerts, timer
from fleet.jobs.schedule.command import cron_line, timer_argv
from fleet.jobs.schedule.options import ScheduleOptions
from fleet.jobs.schedule.outage_job import rehearse
from fleet.jobs.schedule.timer import Timer, TimerSetup
from fleet.jobs.schedule.unattended import check_logins
from fleet.progress import Progress
from fleet.records.audit import Notification
from fleet.values import Document

_SHORTEST_LIMIT_S = 3600


class Schedule(Document):
    action: Literal["show", "install", "remove", "cron", "test"]
    dry: bool = False
    timer: Timer | None = None
    """That of `--job`. None where it is not installed."""
    timers: tuple[Timer, ...] = ()
    """All that are installed."""
    cron: str | None = None
    files: dict[str, str] = {}
    """What was written or removed, or would be, by path."""
    test_alert: Notification | None = None
    warnings: tuple[str, ...] = ()

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.NO if self.test_alert and not self.test_alert.sent else ExitCode.DONE


def schedule(options: ScheduleOptions, progress: Progress) -> Schedule:
    if options.installs:
        return install(options, progress)
    if options.cron:
        return for_cron(options, progress)
    if options.remove:
        return remove(options)
    return test(options) if options.test_notify else show(options)


def show(options: ScheduleOptions) -> Schedule:
    timers = timer.look()
    own = next((each for each in timers if each.name == _name(options)), None)
    warnings = (*filter(None, map(_lost_folder, timers)), *(timer.concerns() if timers else ()))
    return Schedule(action="show", timer=own, timers=timers, warnings=warnings)


def install(options: ScheduleOptions, progress: Progress) -> Schedule:
    rounds = math.ceil(len(options.names) / options.logins_at_once)
    # Twice the worst case, because the inventory will grow. Other jobs keep their own deadlines.
    longest = max(_SHORTEST_LIMIT_S, math.ceil(2 * rounds * options.timeout))
    name, setup = _name(options), _setup(options)
    files = timer.unit_files(
        name, setup, timer_argv(options), longest if options.job == "audit" else None
    )
    shown = {str(path): text for path, text in files.items()}
    if options.dry:
        _check_notify(options)
        return Schedule(action="install", dry=True, files=shown)
    timer.require_manager()
    warnings, alert = _check(options, progress)
    timer.install(name, files)
    now = show(options)
    changes = {"files": shown, "test_alert": alert, "warnings": (*warnings, *now.warnings)}
    return now.model_copy(update={"action": "install", **changes})


def remove(options: ScheduleOptions) -> Schedule:
    name = _name(options)
    files = {str(path): text for path, text in timer.installed_files(name).items()}
    if files and not options.dry:
        timer.remove(name)
    left = () if options.dry else timer.look()
    return Schedule(action="remove", dry=options.dry, files=files, timers=left)


def for_cron(options: ScheduleOptions, progress: Progress) -> Schedule:
    _ = options.names  # A dry run refuses an unknown host too.
    log = _name(options).removeprefix("fleet-")
    line = cron_line(timer_argv(options), options.at or options.every_s, log)
    warnings, alert = (_check_notify(options), None) if options.dry else _check(options, progress)
    return Schedule(action="cron", dry=options.dry, cron=line, test_alert=alert, warnings=warnings)


def test(options: ScheduleOptions) -> Schedule:
    """Through the command that is given, else the installed timer's, else the inventory's."""
    setup = None if options.own_notify else timer.setup_of(_name(options))
    if setup and (problem := _lost_folder(setup)):
        raise BadInput(problem)
    command = setup.notify if setup and setup.notify else options.notify
    folder = Path(setup.folder) if setup and setup.notify else options.notify_folder
    if not command:
        raise BadInput("There is no notify command to test.", "Give one with --notify.")
    alerts.require_programs(command, folder)
    host = options.hosts[0] if options.hosts else None
    alert = None if options.dry else alerts.send_test(command, folder, options.job, host)
    return Schedule(action="test", dry=options.dry, test_alert=alert)


def _lost_folder(setup: TimerSetup) -> str | None:
    if Path(setup.folder).is_dir():
        return None
    job = " of ".join(filter(None, (setup.job, setup.host)))
    return f"The timer for the {job} runs in {setup.folder}, which is gone. Install it again."


def _check(
    options: ScheduleOptions, progress: Progress
) -> tuple[tuple[str, ...], Notification | None]:
    """Refuses what would fail with nobody there. Returns warnings, and the test alert's fate."""
    warnings = _check_notify(options)
    if options.test_notify and not options.notify:
        raise BadInput("There is no notify command to test.", "Give one with --notify.")
    warnings += check_logins(options, progress, force=options.force)
    if options.job != "audit":
        warnings += rehearse(options, progress)
    if not (options.test_notify and options.notify):
        return warnings, None
    host = None if options.job == "audit" else options.hosts[0]
    alert = alerts.send_test(options.notify, options.notify_folder, options.job, host)
    if not alert.sent:
        raise Refused(f"The test alert failed: {alert.problem}.", "Nothing was scheduled.")
    return warnings, alert


def _check_notify(options: ScheduleOptions) -> tuple[str, ...]:
    try:
        if options.notify:
            alerts.require_programs(options.notify, options.notify_folder)
    except BadInput as error:
        if not options.force:
            raise
        return (error.message,)
    return ()


def _name(options: ScheduleOptions) -> str:
    if options.job == "audit":
        return timer.AUDIT
    return timer.name_of(options.job, options.hosts[0], options.service)


def _setup(options: ScheduleOptions) -> TimerSetup:
    is_audit = options.job == "audit"
    return TimerSetup(
        job=options.job,
        host=None if is_audit else options.hosts[0],
        service=options.service,
        at=str(options.at) if options.at else None,
        every_s=None if options.at else options.every_s,
        notify=options.own_notify or None,
        folder=str(options.folder or "."),
    )
