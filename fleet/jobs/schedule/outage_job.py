"""A census or a tune with nobody watching, in a process of its own so that a crash is told too."""

import json
import os
import subprocess
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from fleet.errors import BadInput, ExitCode, FleetError, NotRestored, Refused
from fleet.jobs.audit.notify import send
from fleet.jobs.schedule.alerts import about
from fleet.jobs.schedule.command import FLEET, job_words, timer_environment
from fleet.jobs.schedule.options import DAYS, ScheduleOptions, TimeOfDay
from fleet.progress import Progress

MAX_LATENESS = timedelta(hours=1)


def rehearse(options: ScheduleOptions, progress: Progress) -> tuple[str, ...]:
    """A dry run with a timer's environment, so that a mistake shows now. Returns warnings."""
    progress.step(f"Checking the {options.job} as its timer would run it")
    argv = [*FLEET, "--dry", *job_words(options), "--format", "json"]
    done = subprocess.run(
        argv, env=timer_environment(), stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if not done.returncode:
        return ()
    document = _parsed(done.stdout.decode(errors="replace")) or {}
    problems = [document["error"]] if "error" in document else document.get("problems", [])
    why = " ".join(problem["message"] for problem in problems) or f"Exit {done.returncode}."
    message = f"The {options.job} would not run now. {why}"
    if options.force:
        return (message,)
    error = BadInput if done.returncode == ExitCode.BAD_INPUT else Refused
    fixes = (problem.get("fix") for problem in problems[:1])
    raise error(message, " ".join(filter(None, (*fixes, "--force schedules it regardless."))))


def run_and_notify(options: ScheduleOptions, progress: Progress) -> tuple[str, int]:
    """Returns the job's JSON and its exit code, which is 1 if all else was well but the alert."""
    # systemd makes up for a time that passed while the machine slept. Users may be back by then.
    if options.at and "TRIGGER_UNIT" in os.environ and is_late(options.at, datetime.now()):
        late = f"The {options.job} was due at {options.at}, and is over an hour late."
        text, code = _failed(Refused(late))
    else:
        text, code = _run([*FLEET, *job_words(options), "--format", "json"])
    if not options.notify:
        return text, code
    environment = {**os.environ, **about(options.job, options.hosts[0], code)}
    if (notification := send(options.notify, text.rstrip(), None, environment)).sent:
        return text, code
    progress.warn(f"notify failed ({notification.problem}).")
    return text, ExitCode.BUG if code in (ExitCode.DONE, ExitCode.NO) else code


def is_late(at: TimeOfDay, now: datetime) -> bool:
    due = now.replace(hour=at.hour, minute=at.minute, second=0, microsecond=0)
    due -= timedelta(days=1 if due > now else 0)
    day = DAYS[due.isoweekday() % 7]
    return now - due > MAX_LATENESS or day not in (at.days or DAYS)


def _run(argv: Sequence[str]) -> tuple[str, int]:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False)
    text = done.stdout.decode(errors="replace")
    if _parsed(text) is not None:
        return text, done.returncode
    ending = f"fleet ended with status {done.returncode} and no result."
    return _failed(NotRestored(ending, "The host restores by itself. Look with `fleet status`."))


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        return dict(json.loads(text))
    except ValueError:
        return None


def _failed(error: FleetError) -> tuple[str, int]:
    return json.dumps(error.document, indent=2) + "\n", int(error.exit_code)
