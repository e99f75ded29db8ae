"""fleet's timers in the operator's systemd user manager, on this machine."""

import hashlib
import json
import os
import pwd
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from fleet.errors import Refused
from fleet.paths import write_atomically
from fleet.rendering import render
from fleet.service.unit_words import command_line
from fleet.values import Value

AUDIT = "fleet-audit"

_MARK = "# Written by `fleet schedule`. `fleet schedule --remove` removes it."
_KINDS = ("service", "timer")
_SYSTEMCTL_S = 120


class TimerSetup(Value):
    """What a timer was installed for. Its service unit keeps this."""

    job: str = "audit"
    host: str | None = None
    """Of a census or a tune."""
    service: str | None = None
    at: str | None = None
    every_s: float | None = None
    notify: str | None = None
    folder: str = "."
    """In which it runs."""


class Timer(TimerSetup):
    name: str
    """Of its two units, without their endings."""
    active: bool
    running: bool
    """The job is at work now."""
    command: str | None
    """As the unit spells it."""
    last_ended: str | None
    """As systemd prints a time; `next_run` likewise."""
    last_exit_code: int | None
    next_run: str | None = None


def name_of(job: str, host: str, service: str | None) -> str:
    """Where a unit's name cannot hold the names as they are, a digest tells them apart."""
    names = ":".join(filter(None, (host, service)))
    plain = re.sub(r"[^A-Za-z0-9_.:-]", "_", names)[:100]
    if plain == names and ":" not in host:
        return f"fleet-{job}-{plain}"
    return f"fleet-{job}-{plain}-{hashlib.sha256(repr((host, service)).encode()).hexdigest()[:8]}"


def unit_files(
    name: str, setup: TimerSetup, argv: Sequence[str], longest: int | None
) -> dict[Path, str]:
    values = {
        "mark": _MARK,
        "job": setup.job,
        "setup": json.dumps(setup.model_dump(exclude_none=True)),
        "command": command_line(argv),
        "longest": longest or "infinity",
        "at": setup.at,
        "every": f"{setup.every_s or 0:.9g}",
    }
    return {
        _folder() / f"{name}.{kind}": render(f"schedule/job.{kind}.j2", **values) for kind in _KINDS
    }


def installed_files(name: str) -> dict[Path, str]:
    found = {}
    for path in (_folder() / f"{name}.{kind}" for kind in _KINDS):
        try:
            found[path] = path.read_text(errors="replace")
        except FileNotFoundError:
            continue
        except OSError as error:
            raise Refused(f"Cannot read {path}: {error.strerror}.") from error
        if not found[path].startswith(_MARK):
            raise Refused(f"{path} was not written by fleet.", "Move it away first.")
    return found


def require_manager() -> None:
    try:
        _systemctl("show", "--property=Version")
    except Refused as error:
        raise Refused(
            f"No systemd user manager answers on this machine. {error.message}",
            f"Start one with `{_linger()}` and log in again, or use `fleet schedule --cron`.",
        ) from None


def concerns() -> tuple[str, ...]:
    if Path("/var/lib/systemd/linger", _user()).exists():
        return ()
    return (f"The timer runs only while {_user()} is logged in. `{_linger()}` changes that.",)


def install(name: str, files: Mapping[Path, str]) -> None:
    """A timer that cannot be started leaves the files as they were."""
    before, unit = installed_files(name), f"{name}.timer"
    # A timer that runs counts a new calendar from its last run, and could fire at the reload.
    _systemctl("stop", unit, check=False)
    try:
        _put(files)
        _systemctl("enable", unit)
        _systemctl("start", unit)
    except Refused:
        if before:
            _put(before)
            _systemctl("start", unit, check=False)
        else:
            _delete(name)
        raise


def remove(name: str) -> None:
    """A census or a tune that is at work goes on, and still notifies."""
    require_manager()
    _systemctl("disable", "--now", f"{name}.timer", check=False)
    if name == AUDIT:
        _systemctl("stop", f"{name}.service", check=False)
    _systemctl("reset-failed", f"{name}.service", check=False)
    _delete(name)


def setup_of(name: str) -> TimerSetup | None:
    if not (text := "".join(installed_files(name).values())):
        return None
    if kept := re.search(r"(?m)^X-Fleet=(.*)", text):
        with suppress(ValueError):
            return TimerSetup.model_validate(json.loads(kept[1]))
    # An older fleet wrote only the audit's timer, and no such line.
    every = re.search(r"(?m)^OnUnitInactiveSec=(\d+(?:\.\d+)?)$", text)
    return TimerSetup(every_s=float(every[1]) if every else None)


def look() -> tuple[Timer, ...]:
    """The audit's first."""
    others = (path for job in ("census", "tune") for path in _folder().glob(f"fleet-{job}-*.timer"))
    setups = {name: setup_of(name) for name in (AUDIT, *sorted(path.stem for path in others))}
    if any(setups.values()):
        require_manager()
    return tuple(_timer(name, setup) for name, setup in setups.items() if setup)


def _timer(name: str, setup: TimerSetup) -> Timer:
    service, timer = (_properties(f"{name}.{kind}") for kind in _KINDS)
    command = re.search(r"(?m)^ExecStart=(.*)", "".join(installed_files(name).values()))
    ended = service.get("ExecMainExitTimestamp") or None
    return Timer(
        **dict(setup),
        name=name,
        active=timer.get("ActiveState") == "active",
        running=service.get("ActiveState") == "activating",
        command=command[1] if command else None,
        last_ended=ended,
        last_exit_code=int(service["ExecMainStatus"]) if ended else None,
        next_run=timer.get("NextElapseUSecRealtime") or None,
    )


def _put(files: Mapping[Path, str]) -> None:
    for path, text in files.items():
        try:
            # The command may hold a webhook's secret.
            write_atomically(path, text, mode=0o600)
        except OSError as error:
            raise Refused(f"Cannot write {path}: {error.strerror}.") from error
    _systemctl("daemon-reload")


def _delete(name: str) -> None:
    for file in (f"timers.target.wants/{name}.timer", f"{name}.timer", f"{name}.service"):
        try:
            (_folder() / file).unlink(missing_ok=True)
        except OSError as error:
            raise Refused(f"Cannot remove {_folder() / file}: {error.strerror}.") from error
    _systemctl("daemon-reload")


def _properties(unit: str) -> dict[str, str]:
    wanted = "ActiveState,ExecMainExitTimestamp,ExecMainStatus,NextElapseUSecRealtime"
    shown = _systemctl("show", f"--property={wanted}", unit)
    return dict(re.findall(r"(?m)^(\w+)=(.*)", shown))


def _systemctl(*words: str, check: bool = True) -> str:
    argv = ["systemctl", "--user", *words]
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SYSTEMCTL_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refused(f"`{' '.join(argv)}` did not run: {error}.") from error
    if done.returncode and check:
        raise Refused(f"`{' '.join(argv)}` failed: {' '.join(done.stderr.split())}")
    return done.stdout


def _folder() -> Path:
    return platformdirs.user_config_path() / "systemd" / "user"


def _user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


def _linger() -> str:
    return f"sudo loginctl enable-linger {_user()}"
