"""The audit's timer in the operator's systemd user manager, on this machine."""

import os
import pwd
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import platformdirs

from fleet.errors import Refused
from fleet.paths import write_atomically
from fleet.rendering import render
from fleet.service.unit_words import command_line
from fleet.values import Value

SERVICE, TIMER = "fleet-audit.service", "fleet-audit.timer"

_MARK = "# Written by `fleet schedule`. `fleet schedule --remove` removes it."
_SYSTEMCTL_S = 120


class Timer(Value):
    active: bool
    running: bool
    """An audit is at work now."""
    every_s: float | None
    command: str | None
    """As the unit spells it."""
    last_ended: str | None
    """As systemd prints a time."""
    last_exit_code: int | None


def unit_files(argv: Sequence[str], every: float, longest: int) -> dict[Path, str]:
    values = {"mark": _MARK, "command": command_line(argv), "longest": longest}
    return {
        _folder() / SERVICE: render("audit/audit.service.j2", **values),
        _folder() / TIMER: render("audit/audit.timer.j2", mark=_MARK, every=f"{every:.9g}"),
    }


def installed_files() -> dict[Path, str]:
    found = {}
    for path in (_folder() / SERVICE, _folder() / TIMER):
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


def install(files: Mapping[Path, str]) -> None:
    """A timer that cannot be started leaves the files as they were."""
    before = installed_files()
    try:
        _put(files)
        _systemctl("enable", TIMER)
        _systemctl("restart", TIMER)
    except Refused:
        if before:
            _put(before)
        else:
            _delete()
        raise


def remove() -> None:
    require_manager()
    _systemctl("disable", "--now", TIMER, check=False)
    _systemctl("stop", SERVICE, check=False)
    _systemctl("reset-failed", SERVICE, check=False)
    _delete()


def look() -> Timer | None:
    text = "".join(installed_files().values())
    if not text:
        return None
    require_manager()
    service, timer = _properties(SERVICE), _properties(TIMER)
    every = re.search(r"(?m)^OnUnitInactiveSec=(\d+(?:\.\d+)?)$", text)
    command = re.search(r"(?m)^ExecStart=(.*)", text)
    ended = service.get("ExecMainExitTimestamp") or None
    return Timer(
        active=timer.get("ActiveState") == "active",
        running=service.get("ActiveState") == "activating",
        every_s=float(every[1]) if every else None,
        command=command[1] if command else None,
        last_ended=ended,
        last_exit_code=int(service["ExecMainStatus"]) if ended else None,
    )


def _put(files: Mapping[Path, str]) -> None:
    for path, text in files.items():
        try:
            # The command may hold a webhook's secret.
            write_atomically(path, text, mode=0o600)
        except OSError as error:
            raise Refused(f"Cannot write {path}: {error.strerror}.") from error
    _systemctl("daemon-reload")


def _delete() -> None:
    for name in (f"timers.target.wants/{TIMER}", TIMER, SERVICE):
        try:
            (_folder() / name).unlink(missing_ok=True)
        except OSError as error:
            raise Refused(f"Cannot remove {_folder() / name}: {error.strerror}.") from error
    _systemctl("daemon-reload")


def _properties(unit: str) -> dict[str, str]:
    shown = _systemctl("show", "--property=ActiveState,ExecMainExitTimestamp,ExecMainStatus", unit)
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
