"""What the logs of engines written in Python have in common."""

import re
from collections.abc import Sequence

from fleet.engines.logtext import CANNOT_START, first_line, last_boot

READY = "Application startup complete"
TORCH_OUT_OF_MEMORY = r"(CUDA|HIP) out of memory|OutOfMemoryError|hipErrorOutOfMemory"

_EXCEPTION = re.compile(r"^(?:\[rank\d+\]: )?[\w.]*(?:Error|Exception)(?:: |$)")
_ONLY_AN_ECHO = re.compile(r"See root cause above|WorkerProc initialization failed|EngineDeadError")
_OTHER_DEATHS = (
    r": error: ",
    r"No module named",
    r"[Aa]ddress already in use",
    r"^(docker|Error): ",
    r": (No such file or directory|command not found|Permission denied)$",
    r"Segmentation fault|Illegal instruction|Bus error",
)


def root_cause(lines: Sequence[str]) -> str | None:
    """The first exception: later ones are raised while handling it, or by processes that saw it."""
    for number, line in enumerate(lines):
        if _EXCEPTION.search(line) and not _ONLY_AN_ECHO.search(line):
            if "validation error" in line:
                return first_line(lines[number:], ["^Value error, |^Assertion failed"]) or line
            return line
    return first_line(lines, (*_OTHER_DEATHS, _ONLY_AN_ECHO.pattern))


def last_python_boot(lines: Sequence[str], *milestones: str) -> int:
    stillborn = rf"^[\w.]+( serve)?: error: |^\S*python[\d.]*: .*No module named|{CANNOT_START}"
    return last_boot(lines, milestones, ready=READY, stillborn=stillborn)


def after_ready(lines: Sequence[str]) -> Sequence[str] | None:
    ready = [number for number, line in enumerate(lines) if READY in line]
    return lines[ready[-1] :] if ready else None
