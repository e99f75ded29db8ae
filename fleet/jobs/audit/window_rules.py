"""What fleet's own windows explain about a service."""

from fleet.jobs.audit.speed_rules import with_changes
from fleet.records.audit_history import Usual
from fleet.records.window import WindowSummary
from fleet.service.state import ServiceState
from fleet.values import updated
from fleet.window.handle import Window, Windows

_UNCHANGING = ("census", "tune", "restart", "start", "stop")
_SLACK_S = 2


def is_stopped_by_window(windows: Windows, name: str, state: ServiceState) -> bool:
    """A window that does not say what it stops may be anybody's."""
    if not windows.locked or (holder := windows.holder) is None:
        return windows.locked
    unit = (state.service.unit or "").removesuffix(".service")
    stopped = (other.removesuffix(".service") for other in holder.dependents)
    return _is_about(holder, name, state) or unit in stopped


def after_own_change(windows: Windows, name: str, state: ServiceState, usual: Usual) -> Usual:
    """A shape that fleet has just made is no news. Its speed is still held to the reference."""
    own = [window for window in windows.all if _is_about(window.summary, name, state)]
    kept = [w.summary for w in own if w.summary.job not in _UNCHANGING and w.first("kept")]
    if not (new := [summary for summary in kept if summary.run_id > (usual.change or "")]):
        return usual
    usual = with_changes(usual, (f"`fleet {s.job}` by {s.operator} (run {s.run_id})" for s in new))
    since = (window for window in own if window.summary.run_id >= new[-1].run_id)
    if any(_started_in(window, state) for window in since):
        usual = updated(usual, model=None, slots=None, context_per_slot=None, boot=None, spill=None)
    return updated(usual, change=new[-1].run_id)


def _is_about(summary: WindowSummary, name: str, state: ServiceState) -> bool:
    return summary.service == name or summary.port == state.service.port


def _started_in(window: Window, state: ServiceState) -> bool:
    """One that somebody has restarted since may have been edited too."""
    if state.uptime is None or not window.events:
        return state.uptime is None
    started = state.clock[0] - state.uptime
    return window.events[0].at - _SLACK_S <= started <= window.events[-1].at + _SLACK_S
