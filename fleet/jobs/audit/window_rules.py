"""What fleet's own windows explain about a service."""

from fleet.records.audit_history import Usual
from fleet.records.window import WindowSummary
from fleet.service.state import ServiceState
from fleet.values import updated
from fleet.window.handle import Window, Windows

_CHANGING = ("promote", "rollback", "serve")
_SLACK_S = 2


def is_stopped_by_window(windows: Windows, name: str, state: ServiceState) -> bool:
    """A window that does not say what it stops may be anybody's."""
    if not windows.locked or (holder := windows.holder) is None:
        return windows.locked
    unit = (state.service.unit or "").removesuffix(".service")
    stopped = (other.removesuffix(".service") for other in holder.dependents)
    return _is_about(holder, name, state) or unit in stopped


def after_own_change(windows: Windows, name: str, state: ServiceState, usual: Usual) -> Usual:
    """Nothing is usual yet for a server that runs as fleet has just made it."""
    own = [window for window in windows.all if _is_about(window.summary, name, state)]
    kept = [w.summary.run_id for w in own if w.summary.job in _CHANGING and w.first("kept")]
    if not kept or kept[-1] == usual.change:
        return usual
    since = (window for window in own if window.summary.run_id >= kept[-1])
    if any(_started_in(window, state) for window in since):
        usual = Usual(restarts=usual.restarts)
    return updated(usual, change=kept[-1])


def _is_about(summary: WindowSummary, name: str, state: ServiceState) -> bool:
    return summary.service == name or summary.port == state.service.port


def _started_in(window: Window, state: ServiceState) -> bool:
    """One that somebody has restarted since may have been edited too."""
    if state.uptime is None or not window.events:
        return state.uptime is None
    started = state.clock[0] - state.uptime
    return window.events[0].at - _SLACK_S <= started <= window.events[-1].at + _SLACK_S
