"""Checking a notify command before a timer depends on it."""

import json
import re
import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from fleet.errors import BadInput, ExitCode, FleetError
from fleet.jobs.audit.notify import send
from fleet.jobs.schedule.command import timer_environment
from fleet.records.audit import Audit, FindingChange, Notification
from fleet.records.store import new_run_id
from fleet.service.editing.shell import NAME, statements

_MESSAGE = "This is a test alert from `fleet schedule`. Nothing is wrong."
_CHANGE_THE_SEARCH = ("cd", ".", "source", "export", "eval", "alias")
_IS_THERE = 'p=$(command -v -- "$1") && case $p in */*) test -f "$p" && test -x "$p" ;; esac'


class _TestAlert(FleetError):
    exit_code = ExitCode.DONE


def require_programs(command: str, folder: Path | None) -> None:
    """Asks the shell, with a timer's environment. Nothing of the command is run."""

    def shell(*words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["/bin/sh", *words],
            cwd=folder,
            env=timer_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            check=False,
        )

    if (parsed := shell("-n", "-c", command)).returncode:
        raise BadInput(f"The notify command is not valid for /bin/sh: {parsed.stderr.strip()}")
    for program in _programs(command):
        if shell("-c", f"set -- {program}; {_IS_THERE}").returncode:
            raise BadInput(
                f"The notify command's {program[:200]} does not exist, or is not executable.",
                f"It runs in {folder or Path.cwd()}. Correct it, or give --force.",
            )


def send_test(command: str, folder: Path | None, job: str, host: str | None) -> Notification:
    """A document of the shape that the job sends, with `"test": true`."""
    if job == "audit":
        document = _test_audit().model_dump(mode="json")
    else:
        document = _TestAlert(_MESSAGE).document
    environment = timer_environment() | (about(job, host, 0) if host else {})
    return send(command, json.dumps(document | {"test": True}, indent=2), folder, environment)


def about(job: str, host: str, exit_code: int) -> dict[str, str]:
    """The variables with which the command is told of a census or a tune."""
    return {"FLEET_JOB": job, "FLEET_HOST": host, "FLEET_EXIT_CODE": str(exit_code)}


def _programs(command: str) -> Iterator[str]:
    """Those that it is sure to run, still quoted, for as long as they can be told without that."""
    found = statements(command)
    functions = {statement.function for statement in found}
    for statement in found:
        words = [word.text for word in statement.words]
        program = next((word for word in words if not re.match(f"{NAME}=", word)), "")
        sets_variables = bool(words and not program) or any(w.startswith("PATH=") for w in words)
        if sets_variables or program in _CHANGE_THE_SEARCH:
            return
        is_computed = "`" in program or "$(" in program
        if program and not (statement.conditional or is_computed or program in functions):
            yield program


def _test_audit() -> Audit:
    now = datetime.now(UTC).replace(microsecond=0)
    change = FindingChange(
        host="test", code="test-alert", change="new", at=now, severity="warning", message=_MESSAGE
    )
    return Audit(
        run_id=new_run_id(),
        started_at=now,
        seconds=0,
        quick=True,
        fail_on="warning",
        hosts=(),
        changes=(change,),
    )
