"""The operator's own command, which the host runs against each arm."""

from fleet.checks.probes.result import failed, inconclusive, passed, skipped
from fleet.engines.logtext import lines_of
from fleet.engines.replies import excerpt
from fleet.records.probes import ProbeResult


def judge_command(status: int | None, output: str) -> ProbeResult:
    """Its last line is kept either way, so that a command can report a score."""
    last = excerpt("".join(lines_of(output)[-1:]), 200)
    if status is None:
        return skipped("not reached")
    if status == 0:
        return passed(last or None)
    if status in (124, 137):
        return inconclusive("timeout", "it did not end in time")
    return failed("exit", f"exit {status}: {last}".removesuffix(": "))
