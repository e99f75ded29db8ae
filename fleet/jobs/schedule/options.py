"""The options of schedule. They are parsed before any host is contacted."""

import re
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from fleet.errors import BadInput
from fleet.jobs.audit.options import AuditOptions
from fleet.jobs.options import JobOption, duration, one_of, switch, text, value

DAYS = ("Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat")
"""In cron's order."""
_LONG_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_OF_EVERY_JOB = ("host", "service", "notify", "inventory")
_AUDIT_ONLY = [key for key in AuditOptions.declared if key not in _OF_EVERY_JOB]
_WHAT_IT_RUNS = (*_AUDIT_ONLY, "job_args", "notify")


class TimeOfDay(NamedTuple):
    """By this machine's clock and time zone."""

    hour: int
    minute: int
    days: tuple[str, ...] = ()
    """With none, every day."""

    def __str__(self) -> str:
        """As --at takes it, which is also a calendar event of systemd's."""
        return f"{','.join(self.days)} {self.hour:02}:{self.minute:02}".strip()


def _time_of_day(raw: object, flag: str) -> TimeOfDay:
    found = re.fullmatch(
        r"(?:([a-z, ]+) )?([01]?[0-9]|2[0-3]):([0-5][0-9])", str(raw).lower().strip()
    )
    named = set(found[1].replace(",", " ").split()) if found and found[1] else set()
    spellings = {name[:end]: name[:3].title() for name in _LONG_DAYS for end in (3, None)}
    if not found or not named <= spellings.keys():
        raise BadInput(
            f"{flag} {str(raw)[:60]!r} is not a time of day.",
            "Write it on the 24-hour clock, as 03:00 or 'Sat,Sun 03:00'.",
        )
    days = tuple(day for day in DAYS if day in map(spellings.get, named))
    return TimeOfDay(int(found[2]), int(found[3]), days)


def _words(raw: object, flag: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(str(raw)))
    except ValueError as error:
        raise BadInput(f"{flag} cannot be split into words: {error}.") from None


class ScheduleOptions(AuditOptions, without=("accept", "fail_on", "last", "since")):
    service = value("The one service to audit, measure or tune.", lambda raw, _: str(raw))
    own_notify = text(
        "A shell command that gets the JSON: of an audit when something has changed, and of every "
        "census or tune.",
        keyword="notify",
    )
    job = value(
        "What to run: audit, census or tune.", one_of("audit", "census", "tune"), default="audit"
    )
    job_args: JobOption[tuple[str, ...]] = value(
        "More options for the census or tune, as one quoted text.", _words, unset=(), dashed=True
    )
    every_s = value(
        "The time between audits. Alone, it implies --install.", duration, default="15m"
    )
    at = value(
        "This machine's time of day, as 03:00 or 'Sun 03:00'. Alone, it implies --install.",
        _time_of_day,
    )
    install = switch("Install the timer, or replace it. Without --at, it runs once at once.")
    remove = switch("Remove the timer of --job. Stored results stay.")
    cron = switch("Print a line for crontab, and install nothing.")
    now = switch("Run the census or tune once and notify, as its timer does.")
    test_notify = switch("Send a test alert through the notify command.")
    force = switch("Go on although a login, the notify command or pre-flight fails its check.")

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        timed = "every" in self.given or self.at is not None
        self.installs = self.install or (timed and not (self.cron or self.now or self.remove))
        if self.installs + self.remove + self.cron + self.now > 1:
            raise BadInput("Give only one of --install, --remove, --cron and --now.")
        if self.test_notify and (self.remove or self.now):
            raise BadInput("--test-notify does not go with --remove or --now.")
        if "every" in self.given and self.at:
            raise BadInput("Give --every or --at, not both.")
        if self.every_s < 1:
            raise BadInput("--every is shorter than a second.", "Give a time such as 15m.")
        if self.job == "audit":
            self._check_audit()
        else:
            self._check_outage()
        if not (self.installs or self.cron or self.now):
            self._check_unused()

    def _check_audit(self) -> None:
        if self.job_args or self.now:
            raise BadInput("--job-args and --now need --job census or --job tune.")

    def _check_outage(self) -> None:
        if len(self.hosts) != 1:
            raise BadInput(f"A {self.job} needs one --host.", "Schedule each host by itself.")
        if own := [key for key in _AUDIT_ONLY if key in self.given]:
            raise BadInput(f"--{own[0]} is the audit's.", f"Give the {self.job}'s in --job-args.")
        if (self.installs or self.cron) and self.at is None:
            raise BadInput(
                f"A {self.job} stops production, so it needs a time of day.",
                "Give --at 03:00, or --at 'Sun 03:00' for once a week.",
            )

    def _check_unused(self) -> None:
        keys = (*_WHAT_IT_RUNS, *(("host", "service") if self.job == "audit" else ()))
        used = ("notify",) if self.test_notify else ()
        if unused := [key for key in keys if key in self.given and key not in used]:
            raise BadInput(f"{self.declared[unused[0]][1].flag} needs --install, --at or --cron.")

    @property
    def notify(self) -> str | None:
        """The inventory's command expects an audit's JSON, and gets no other."""
        return super().notify if self.job == "audit" else self.own_notify or None

    @property
    def folder(self) -> Path | None:
        """The operator's commands and options may name files from where they stood."""
        return Path.cwd() if self.own_notify or self.job_args else None
