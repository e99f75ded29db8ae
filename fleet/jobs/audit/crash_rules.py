"""A server that dies late in every boot, and so is found loading by every audit."""

from collections.abc import Iterator
from datetime import datetime

from fleet.quantities import format_duration
from fleet.records.audit import Finding
from fleet.records.audit_history import Usual
from fleet.service.findings import found
from fleet.service.state import ServiceState
from fleet.values import updated

_DEATHS = 2
"""The first may have been of a server that worked. The second was of its successor."""


def with_crash_loop(
    state: ServiceState, findings: list[Finding], usual: Usual, at: datetime, *, asked: bool
) -> tuple[list[Finding], Usual]:
    """While a window is open no server is `asked`, and only a closed port shows a boot."""
    others = [each for each in findings if each.code != "server-loading"]
    young = state.uptime is not None and state.uptime < state.service.boot_timeout_s
    if len(others) < len(findings) or (not asked and young and not state.addresses):
        usual = updated(usual, loading_since=usual.loading_since or at)
        loop = next(_crash_loop(state, usual, at), None)
        return [loop, *others] if loop else findings, usual
    if (health := state.replies.get("health")) and health.status == 200:
        usual = updated(usual, restarts=state.status.restarts, loading_since=None)
    return findings, usual


def _crash_loop(state: ServiceState, usual: Usual, at: datetime) -> Iterator[Finding]:
    count, before = state.status.restarts or 0, usual.restarts or 0
    # A start by hand sets the count back.
    if (deaths := count - before if count >= before else count) >= _DEATHS:
        message = f"It is loading again, and has died {deaths} times since it was seen to answer."
        yield found("crash-loop", message)
    seconds = (at - (usual.loading_since or at)).total_seconds()
    if seconds > state.service.boot_timeout_s:
        message = f"It was loading {format_duration(seconds)} ago too, and has not answered since."
        yield found("crash-loop", message)
