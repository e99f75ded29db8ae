"""What a window's events mean: how long production was down, why it ended, and the proof."""

from fleet.records.window import Requests, Restore
from fleet.window.handle import Event, Window

_CUTS = {
    "aborted": "an operator aborted it",
    "signal": "the runner was told to stop, by a logout, a shutdown or a signal",
    "runner-died": "the runner died",
    "frozen": "the runner froze or overran, and the watchdog ended it",
    "lost": "the runner and its guard both died, as in a reboot",
    "budget": "the downtime budget ran out",
    "intruder": "somebody else started production",
    "disk-full": "the host's disk is full",
    "gpu-tool": "the GPU tool stopped answering, so the driver may be wedged",
    "port-taken": "something else took the arms' port",
    "unkillable": "an arm's process would not die",
    "not-stopped": "production did not stop in time",
    "overloaded": "production died under the load, so no arm was run",
    "too-slow": "no arm could finish within --max-downtime",
    "no-room": "there was no room beside production",
    "crowded": "memory ran short beside production, so the arm was ended",
    "production-ended": "production's process ended beside an arm",
    "production-unwell": "production stopped answering beside an arm",
    "locked": "another window holds the host",
    "busy": "production was never idle within --wait-idle",
    "drain-failed": "the drain command failed",
    "unsteady": "production was starting or stopping",
    "unprepared": "production did not name its model, or the host's disk is full",
    "no-rights": "sudo does not work from inside the guard",
    "changed": "a file changed after it was read",
    "cannot-start": "production could not start again",
    "cannot-hold": "new connections could not be held; `hold: false` goes on without",
    "no-daemon": "the containers' daemon went away",
    "removed": "somebody removed the stopped containers",
    "not-saved": "its container's definition could not be saved",
    "not-reloaded": "the changed files could not be loaded",
    "no-lull": "it gave way to users, and the server was not idle again in time",
    "no-answer": "the controller fell silent",
    "unwritable": "a file cannot be replaced with its owner and mode kept",
}
_REFUSALS = (
    *("locked", "busy", "unsteady", "unprepared", "no-rights"),
    *("changed", "unwritable", "cannot-start", "drain-failed"),
    *("no-room", "too-slow", "not-saved", "refused", "cannot-hold", "no-lull"),
)
_STOPS = ("stopping", "undoing", "ending-second-copy")
_STEPS = {
    "opened": "The window is open",
    "gave-way": "Giving way to a user",
    "awaiting-lull": "Waiting for production to be idle again",
    "booting-second-copy": "Booting a second copy, to serve while production restarts",
    "sampling": "Timing the old configuration, for the bake",
    "holding": "Holding new connections",
    "waiting": "Waiting for production's requests to end",
    "awaiting-port": "Waiting for the old connections to release the port",
    "awaiting-daemon": "Waiting for the containers' daemon",
    "warming": "Reading a new model into the page cache",
    "draining": "Draining production",
    "undraining": "Putting production back in its balancer",
    "stopping": "Stopping production",
    "applied": "Starting the new configuration",
    "serving": "Verifying the new configuration",
    "undoing": "Putting the old configuration back",
    "repairing": "Repairing the window",
    "starting": "Restoring production",
}
_WARNINGS = {
    "edit-kept": "A file was edited meanwhile. That edit is kept in {}.",
    "made-again": "The container {} had been removed, and was made again. No other one was.",
    "no-second-copy": "The second copy did not come up ({}), so requests were held instead.",
    "hung-in-stop": "The server hung while it stopped, with no request left, and was killed.",
    "awaiting-port": "The server could not bind its port until the old connections had expired.",
    "no-boot-unit": "No unit could be written to repair this window after a reboot.",
}
_ARM_STEPS = {
    "boot": "booting",
    "ready": "probing",
    "load": "under load",
    "fill": "filling its context",
}


def arms_in(window: Window, phase: str) -> list[int]:
    """The numbers of the arms that reached this phase, in the order in which they did."""
    said = (event.detail.split() for event in window.events if event.kind == "arm")
    return [int(number) for number, what, *_ in said if what == phase and number != "0"]


def cut_kind(window: Window) -> str | None:
    cut = window.first("cut")
    return cut.detail.partition(" ")[0] if cut else None


def cut_reason(window: Window) -> str | None:
    """Why it ended before its job did."""
    cut = window.first("cut")
    if window.first("finished"):
        return None
    if cut is None:
        return None if window.running else _CUTS["lost"]
    kind, _, more = cut.detail.partition(" ")
    if kind == "refused":
        return more
    return _CUTS.get(kind, kind) + (f" ({more})" if more else "")


def was_refused(window: Window) -> bool:
    """It found that it could not safely begin, and stopped nothing."""
    began = window.state != "untouched" or window.first("beside")
    return not began and cut_kind(window) in (*_REFUSALS, "disk-full")


def outage(window: Window) -> float | None:
    """For how long production has been down, while it is."""
    outages = _outages(window)
    if not (window.running and outages) or outages[-1][1]:
        return None
    return window.now - outages[-1][0].at


def time_down(window: Window) -> float:
    """All of its outages so far, with any that has not ended."""
    return sum((end.at if end else window.now) - stop.at for stop, end in _outages(window))


def downtime(window: Window) -> float | None:
    """Unknown after a repair: production may have come back unseen long before."""
    outages = _outages(window)
    if window.state not in ("restored", "untouched") or (outages and window.first("repairing")):
        return None
    if not outages:
        return 0.0 if window.state == "untouched" or _as_found(window) else None
    spans = [between(*each) for each in outages]
    return None if None in spans else round(sum(filter(None, spans)), 2)


def _outages(window: Window) -> list[tuple[Event, Event | None]]:
    """Each stop, with the token that ended it. A window that gives way has several."""
    on_trial = not window.first("undoing")
    found: list[tuple[Event, Event | None]] = []
    for event in window.events:
        if event.kind == "stopping":
            found.append((event, None))
        elif (
            found and not found[-1][1] and event.kind in ("verified", "serving" if on_trial else "")
        ):
            found[-1] = (found[-1][0], event)
    return found


def between(first: Event | None, second: Event | None) -> float | None:
    return round(second.at - first.at, 2) if first and second else None


def requests_of(window: Window) -> Requests:
    """What the window cost production's users. Each stop says how many requests it found."""
    counts = [event.detail for event in window.events if event.kind in _STOPS]
    cut = sum(map(int, counts)) if all(count.isdigit() for count in counts) else None
    holds = [event.detail for event in window.events if event.kind == "holding"]
    if not holds:
        return Requests(held=0, longest_wait_s=0, cut=cut, turned_away=None if counts else 0)
    reports = [event.detail.split() for event in window.events if event.kind == "released"]
    if len(reports) < len(holds):
        return Requests(cut=cut)
    passed, longest_cs, away = zip(*(map(int, report) for report in reports), strict=True)
    # What fails outside the hold is not counted by anybody.
    saw_all = not any(holds) and window.state in ("restored", "untouched")
    return Requests(
        held=sum(passed),
        longest_wait_s=max(longest_cs) / 100,
        cut=cut,
        turned_away=sum(away) if saw_all or any(away) else None,
    )


def window_warnings(window: Window) -> tuple[str, ...]:
    said = [_WARNINGS[e.kind].format(e.detail) for e in window.events if e.kind in _WARNINGS]
    raise_it = "Raise `drain_timeout` to wait longer."
    if (away := requests_of(window).turned_away) and not window.first("left-stopped"):
        said.append(
            f"Of the requests that arrived, {away} could not be passed on: the wait passed "
            "`max_wait`, the client gave up, or too many were held."
        )
    if cut := requests_of(window).cut:
        requests = "1 request in flight was" if cut == 1 else f"{cut} requests in flight were"
        said.append(f"{requests} cut when the server stopped. {raise_it}")
    elif any(event.detail == "unknown" for event in window.events if event.kind == "stopping"):
        said.append(
            "Requests may have been cut: the server does not say whether it has any, and clients "
            f"were still connected when it stopped. {raise_it}"
        )
    return tuple(dict.fromkeys(said))


def restore_of(window: Window, host: str, journal: str = "", undrain_log: str = "") -> Restore:
    restore = _restore_of(window, host, journal)
    if window.running or not window.drained:
        return restore
    tried = [e.kind for e in window.events if e.kind in ("undrain-failed", "undrain-withheld")]
    whys = {"undrain-failed": "`undrain` failed", "undrain-withheld": "it now gives no token"}
    why = f": {whys[tried[-1]]}" if tried else ""
    said = tuple(undrain_log.splitlines()[-10:]) if tried[-1:] == ["undrain-failed"] else ()
    return restore.model_copy(
        update={
            "drained": True,
            "proof": f"{restore.proof}. It is still drained{why}",
            "journal": restore.journal or said,
            "repair": f"fleet restore --host {host}",
        }
    )


def _proved(kind: str, models: str) -> str:
    if kind == "rank":
        return "its rank runs"
    if kind == "models":
        return f"{models} loaded and answered" if models else "lists its models; none was loaded"
    did = "generated a token" if kind not in ("vector", "ranking") else f"gave a {kind}"
    return f"{models or 'its model'} {did}"


def _restore_of(window: Window, host: str, journal: str) -> Restore:
    if window.state in ("new", "untouched") and not window.running:
        return Restore(state="restored", proof="production was never stopped")
    if window.state == "restored" and window.first("left-stopped"):
        return Restore(state="restored", proof="it was stopped, as asked, and is left so")
    if window.state == "restored" and _as_found(window):
        return Restore(state="restored", proof="it was not serving before, and is left as found")
    stopped = window.last("stopping")
    starts = [
        e for e in window.events if e.kind == "starting" and not (stopped and e.at < stopped.at)
    ]
    last = window.last(window.state)
    kind, _, detail = (last.detail if last else "").partition(" ")
    if window.state == "restored":
        repair = window.last("repairing")
        down = dict.fromkeys(e.detail for e in window.events if e.kind == "left-down")
        left_down = f"; {', '.join(down)} did not start" if down else ""
        first = next((e for e in starts if repair is None or e.at > repair.at), None)
        return Restore(
            state="restored",
            proof=f"it is active, and {_proved(kind, detail)}{left_down}",
            seconds=between(first, window.last("verified")),
            attempts=len(starts) or None,
        )
    proofs = {
        "not-running": "production does not stay running",
        "no-token": "production generated no token in time",
        "other-model": f"production came back with another model, {detail}",
        "old-server": f"the old server, process {detail}, outlived its stop and answers in the "
        "service's place; end it",
        "port-taken": "another process holds production's port, and answers in its place",
        "not-undone": "production runs, but the change could not be undone",
        "dependent": f"production is back, but {detail}, which depends on it, did not start",
    }
    return Restore(
        state="failed" if window.state == "failed" else "unknown",
        proof=proofs.get(kind, "the window ended with no word on production"),
        attempts=len(starts) or None,
        journal=tuple(line for line in journal.splitlines() if line.strip()),
        repair=None if window.dismissed else f"fleet restore --host {host}",
    )


def activity(window: Window) -> str | None:
    """What it is doing now, in a few words."""
    said = (narrate(window, event) for event in reversed(window.events))
    return next(filter(None, said), None)


def narrate(window: Window, event: Event) -> str | None:
    if event.kind == "starting" and window.first("kept"):
        return "Keeping the new configuration"
    if event.kind != "arm":
        return _STEPS.get(event.kind)
    number, phase, *_ = event.detail.split()
    names = window.summary.arms
    if phase not in _ARM_STEPS:
        return None
    if number == "0":
        return (
            "Putting the load on production"
            if phase == "load"
            else "Measuring production as it runs"
        )
    if int(number) > len(names):
        return f"Control arm, production's own launch: {_ARM_STEPS[phase]}"
    if window.summary.job == "tune":
        return f"{names[int(number) - 1]}: {_ARM_STEPS[phase]}"
    return f"Arm {number} of {len(names)}, {names[int(number) - 1]}: {_ARM_STEPS[phase]}"


def _as_found(window: Window) -> bool:
    restored = window.last("restored")
    return restored is not None and restored.detail == "as-found"
