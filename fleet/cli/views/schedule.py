"""The audit's schedule."""

from collections.abc import Iterator

from fleet.cli.output import show
from fleet.cli.views.page import Cell, Note, Notes, Page, Verbatim
from fleet.cli.views.page_text import TextPage
from fleet.jobs.audit.schedule import Schedule
from fleet.jobs.audit.schedule.timer import SERVICE, Timer
from fleet.quantities import format_duration

_ENDINGS = {0: "no findings that fail", 3: "refused", 4: "findings"}


def show_schedule(schedule: Schedule, format: str) -> None:
    # A cron line goes into `crontab` through a pipe, so it is never wrapped.
    is_line = schedule.cron and format == "text"
    show(schedule, "line" if is_line else format, _text, line=lambda s: f"{s.cron}\n")


def _text(schedule: Schedule) -> TextPage:
    if schedule.timer:
        return TextPage(Page(_title(schedule.timer), [], [Notes("", list(_notes(schedule.timer)))]))
    if not schedule.files:
        return TextPage(
            Page("No audit is scheduled.", ["`fleet schedule --install` adds one."], [])
        )
    if schedule.action == "remove":
        title = "Would remove the timer." if schedule.dry else "The timer is removed."
        return TextPage(Page(title, list(schedule.files), []))
    files = [Verbatim(path, text.splitlines()) for path, text in schedule.files.items()]
    return TextPage(Page("Would write these, and start the timer.", [], files))


def _title(timer: Timer) -> str:
    if not timer.active:
        return "The timer is installed but stopped. `fleet schedule --install` starts it."
    return f"The audit runs every {format_duration(timer.every_s)}."


def _notes(timer: Timer) -> Iterator[Note]:
    last, code = "at work now" if timer.running else "none yet", timer.last_exit_code
    if code is not None:
        last = f"{timer.last_ended}, exit {code} ({_ENDINGS.get(code, 'it failed')})"
    yield Note(Cell("last run"), last)
    yield Note(Cell("report"), f"fleet audit --last, or journalctl --user -u {SERVICE}")
    yield Note(Cell("command"), timer.command or "")
