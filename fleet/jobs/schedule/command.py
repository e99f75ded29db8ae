"""A job as a command that needs nothing of the shell that scheduled it."""

import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import fleet
from fleet.errors import BadInput
from fleet.jobs.audit.options import AuditOptions
from fleet.jobs.schedule.options import DAYS, ScheduleOptions, TimeOfDay
from fleet.paths import expanded
from fleet.quantities import format_duration
from fleet.records.store import state_dir

FLEET = (sys.executable, "-P", "-m", "fleet.cli")
_OF_ANY_LOGIN = ("HOME", "USER", "LOGNAME", "LANG", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")


def timer_argv(options: ScheduleOptions) -> list[str]:
    is_audit = options.job == "audit"
    folder = ("-C", str(options.folder)) if options.folder else ()
    return [
        shutil.which("env", path=os.defpath) or "env",
        *folder,
        *map("=".join, _variables().items()),
        *FLEET,
        *(_audit_words(options) if is_audit else _runner_words(options)),
    ]


def timer_environment() -> dict[str, str]:
    """What a timer's command finds: nothing that this session has set for itself."""
    return {name: os.environ[name] for name in _OF_ANY_LOGIN if name in os.environ} | _variables()


def job_words(options: ScheduleOptions) -> list[str]:
    """The census or the tune itself."""
    return [options.job, *_flags(_place(options)), *options.job_args]


def _variables() -> dict[str, str]:
    variables = {"PATH": os.environ.get("PATH", os.defpath)}
    for name in ("FLEET_LAB_DIR", "FLEET_CACHE_DIR"):
        if folder := os.environ.get(name):
            variables[name] = str(expanded(folder).absolute())
    variables["FLEET_STATE_DIR"] = str(state_dir())
    if (root := Path(fleet.__file__).parents[1]) != Path(sysconfig.get_path("purelib")):
        variables["PYTHONPATH"] = str(root)
    return variables


def _inventory(options: ScheduleOptions) -> Path | None:
    return options.loaded.path if options.loaded.path.exists() else None


def _place(options: ScheduleOptions) -> list[tuple[str, object]]:
    return [
        ("--inventory", _inventory(options)),
        ("--host", options.hosts[0]),
        ("--service", options.service),
    ]


def _audit_words(options: ScheduleOptions) -> list[str]:
    given = {key: raw for key, raw in options.given.items() if key in AuditOptions.declared}
    given |= {"inventory": _inventory(options), "prometheus": options.prometheus}
    return ["audit", *options.having(given=given).as_words()]


def _runner_words(options: ScheduleOptions) -> list[str]:
    pairs = [*_place(options), ("--at", options.at), ("--notify", options.own_notify or None)]
    # Joined to its flag, since it begins with another.
    more = [f"--job-args={shlex.join(options.job_args)}"] if options.job_args else []
    return ["schedule", "--now", "--job", options.job, *_flags(pairs), *more]


def _flags(pairs: Sequence[tuple[str, object]]) -> list[str]:
    return [str(word) for pair in pairs if pair[1] is not None for word in pair]


def cron_line(argv: Sequence[str], when: float | TimeOfDay, name: str = "audit") -> str:
    """Only the last run's output is kept, in NAME.log: cron would mail every one."""
    folder = state_dir()
    log = _cron_word(str(folder / f"{name}.log"))
    command = " ".join(map(_cron_word, argv))
    return f"{_cron_times(when)} mkdir -p {_cron_word(str(folder))} && {command} >{log} 2>&1"


def _cron_times(every: float | TimeOfDay) -> str:
    if isinstance(every, TimeOfDay):
        days = ",".join(str(DAYS.index(day)) for day in every.days) or "*"
        return f"{every.minute} {every.hour} * * {days}"
    if every == 86400:
        return "0 0 * * *"
    if every % 3600 == 0 and 86400 % every == 0:
        return f"0 */{every / 3600:.0f} * * *"
    if every % 60 == 0 and 3600 % every == 0:
        return f"*/{every / 60:.0f} * * * *"
    raise BadInput(
        f"--every {format_duration(every)}: cron cannot keep that interval.",
        "Use minutes that divide an hour or hours that divide a day, as 15m or 6h.",
    )


def _cron_word(word: str) -> str:
    """cron ends a command at a bare %. Outside quotes, cron and a shell both read \\% as one."""
    if "\n" in word:
        raise BadInput(f"A cron line cannot hold the line break in {word[:60]!r}.")
    return "\\%".join(map(shlex.quote, word.split("%")))
