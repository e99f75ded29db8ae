"""apr's log. It has no ledger and no settled wording, so only Rust's and CUDA's own are read."""

from fleet.engines.bootlog import BootLog
from fleet.engines.logtext import CANNOT_START, first_line, last_boot, lines_of

_BANNER = r"^=== APR Serve ==="
_READY = r"(?i)listening on|server ready"
_STILLBORN = rf"^error: (unexpected argument|invalid value)|{CANNOT_START}"
_OUT_OF_MEMORY = (r"(?i)out[ _]of[ _]memory|memory allocation of \d+ bytes failed",)
_ERRORS = (r"(?i)^error(\[\w+\])?: ", CANNOT_START, r"os error \d+")
_ON_THE_CPU = r"(?i)(falling back|fall back|fallback) to (the )?CPU|\[GPU ?(->|→) ?CPU FALLBACK]"


def read(text: str) -> BootLog:
    lines = lines_of(text)
    lines = lines[last_boot(lines, [_BANNER], ready=_READY, stillborn=_STILLBORN) :]
    out_of_memory = first_line(lines, _OUT_OF_MEMORY)
    ready = first_line(lines, [_READY]) is not None
    return BootLog(
        ready=ready,
        out_of_memory=out_of_memory,
        error=(None if ready else out_of_memory) or _panic(lines) or first_line(lines, _ERRORS),
        spill=first_line(lines, [_ON_THE_CPU]),
    )


def _panic(lines: list[str]) -> str | None:
    """Rust puts the place on one line and the message on the next."""
    line = first_line(lines, [r"^thread .* panicked at "])
    if line is None or not line.endswith(":"):
        return line
    place = lines.index(line)
    return " ".join(lines[place : place + 2])
