"""The audit's schedule."""

from collections.abc import Iterator

from fleet.cli.views.page import Page, Verbatim, labelled
from fleet.jobs.audit.schedule import Schedule
from fleet.jobs.audit.schedule.timer import SERVICE, Timer
from fleet.quantities import format_duration

_ENDINGS = {0: "no findings that fail", 3: "refused", 4: "findings"}


def schedule_page(schedule: Schedule) -> Page:
    if schedule.timer:
        return Page(_title(schedule.timer), [], [labelled(_notes(schedule.timer))])
    if not schedule.files:
        return Page("No audit is scheduled.", ["`fleet schedule --install` adds one."], [])
    if schedule.action == "remove":
        title = "Would remove the timer." if schedule.dry else "The timer is removed."
        return Page(title, list(schedule.files), [])
    files = [Verbatim(path, text.splitlines()) for path, text in schedule.files.items()]
    return Page("Would write these, and start the timer.", [], files)


def _title(timer: Timer) -> str:
    if not timer.active:
        return "The timer is installed but stopped. `fleet schedule --install` starts it."
    return f"The audit runs every {format_duration(timer.every_s)}."


def _notes(timer: Timer) -> Iterator[tuple[str, str | None]]:
    last, code = "running now" if timer.running else "none yet", timer.last_exit_code
    if code is not None:
        last = f"{timer.last_ended}, exit {code} ({_ENDINGS.get(code, 'it failed')})"
    yield "last run", last
    yield "report", f"fleet audit --last, or journalctl --user -u {SERVICE}"
    yield "command", timer.command
