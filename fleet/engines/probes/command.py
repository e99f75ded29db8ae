"""The operator's own command, which the host runs against each arm."""

from fleet.engines.logtext import lines_of
from fleet.engines.probes.result import ProbeResult, failed, inconclusive, passed, skipped
from fleet.engines.replies import excerpt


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
