"""The audit as a command that needs nothing of the shell that scheduled it."""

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
from fleet.paths import expanded
from fleet.quantities import format_duration
from fleet.records.store import state_dir


def audit_argv(options: AuditOptions) -> list[str]:
    variables = {"PATH": os.environ.get("PATH", os.defpath)}
    if lab := os.environ.get("FLEET_LAB_DIR"):
        variables["FLEET_LAB_DIR"] = str(expanded(lab).absolute())
    variables["FLEET_STATE_DIR"] = str(state_dir())
    if (root := Path(fleet.__file__).parents[1]) != Path(sysconfig.get_path("purelib")):
        variables["PYTHONPATH"] = str(root)
    own_notify = options.own_notify or None
    pairs = [
        ("--inventory", options.loaded.path if options.loaded.path.exists() else None),
        *(("--host", name) for name in options.hosts),
        *(("--group", name) for name in options.groups),
        ("--timeout", f"{options.timeout:.9g}"),
        ("--parallel", options.parallel),
        ("--prometheus", options.prometheus),
        ("--notify", own_notify),
    ]
    return [
        shutil.which("env", path=os.defpath) or "env",
        *(("-C", str(Path.cwd())) if own_notify else ()),
        *map("=".join, variables.items()),
        *(sys.executable, "-P", "-m", "fleet.cli", "audit"),
        *(str(word) for pair in pairs if pair[1] is not None for word in pair),
        *(["--quick"] if options.quick else []),
    ]


def cron_line(argv: Sequence[str], every: float) -> str:
    """Only the last run's output is kept: cron would mail every one."""
    folder = state_dir()
    log = _cron_word(str(folder / "audit.log"))
    command = " ".join(map(_cron_word, argv))
    return f"{_cron_times(every)} mkdir -p {_cron_word(str(folder))} && {command} >{log} 2>&1"


def _cron_times(every: float) -> str:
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
