"""Looking at, following, ending and repairing a window, with no state on the controller."""

from datetime import datetime
from posixpath import basename

from fleet.errors import Refused
from fleet.host.access import Site
from fleet.inventory.names import suggestion
from fleet.jobs.census.deciding import Decider
from fleet.jobs.census.job import record
from fleet.jobs.promote.baking import follow_bake, restore_inventory
from fleet.jobs.promote.receipts import LivePromotion, promotions
from fleet.jobs.tune.stored import record_window
from fleet.progress import Progress
from fleet.records.bake import Bake
from fleet.records.census import Census
from fleet.window.actions import act, look_again
from fleet.window.bake_state import act_on_bake, bake_of, revert_of
from fleet.window.handle import Window, Windows
from fleet.window.interrupts import held_back
from fleet.window.opening import operator_name
from fleet.window.status import LiveArm, Status, StatusAfterBake, status_of, status_of_one
from fleet.window.survey import survey
from fleet.window.watch import follow_window, mark_collected, raise_if_refused


def status(site: Site) -> Status:
    account, windows = survey(site.host)
    latest = {kept.receipt.service: kept for kept in promotions(site.host, account)}
    live = tuple(map(_live_arm, latest.values()))
    return status_of(site.name, windows).model_copy(update={"promoted": live})


def attach(site: Site, progress: Progress, run: str | None = None) -> Census | Status:
    """The window that runs, else the newest. Any other that nobody collected is stored too."""
    windows = survey(site.host)[1]
    if not run and (awaited := _awaited_bakes(windows)):
        bakes = tuple(follow_bake(site, bake, progress) for bake in awaited)
        return StatusAfterBake(**{**dict(status(site)), "bakes": bakes})
    window = _named(site, windows, run) if run else _running(site, windows) or _newest(windows)
    if window is None:
        raise Refused(f"{site.name} has had no window that this account can see.")
    result = _follow(site, window, progress)
    for other in windows.all:
        if other is not window and not other.collected and other.state in ("restored", "untouched"):
            try:
                _follow(site, other, progress)
                progress.note(f"Also collected {other.summary.job} {other.summary.run_id}.")
            except Refused as error:
                progress.warn(f"{other.summary.run_id}: {error.message}")
    return result


def abort(site: Site, progress: Progress) -> Census | Status:
    """Ends the window that runs, and waits for its restore. If there is none, it ends any bake."""
    windows = survey(site.host)[1]
    if window := _running(site, windows):
        act(site.host, window, "abort", command="abort")
        return _follow(site, window, progress)
    progress.note(f"No window is open on {site.name}.")
    _end_any_tune(site, windows, progress)
    baking = [folder for folder in windows.bakes if not folder.over]
    for folder in baking:
        act_on_bake(site.host, folder, "end", f"{operator_name()} ended it with `fleet abort`")
        progress.note(f"Ended the bake of {folder.window.summary.service}. The change stays.")
    return status_of(site.name, survey(site.host)[1] if baking else windows)


def restore(site: Site, progress: Progress) -> Status:
    """Ends any window, and tries again each restore that was never verified."""
    windows = survey(site.host)[1]
    if window := _running(site, windows):
        act(site.host, window, "abort", command="restore")
        _follow(site, window, progress, strict=False)
        return status(site)
    _end_any_tune(site, windows, progress)
    unfinished = (*windows.unrestored, *windows.drained)
    broken = [w for w in windows.all if w in unfinished or (w.abandoned and w.state == "new")]
    if not broken:
        progress.note(f"No window on {site.name} needs a restore.")
    journals = {}
    for window in broken:
        service = site.entry.services.get(window.summary.service)
        undrain = service.undrain if service else None
        act(site.host, window, "repair", undrain=undrain, command="restore")
        result = _follow(site, look_again(site.host, window), progress, strict=False)
        restored = result.restore if isinstance(result, Census) else result.windows[0].restore
        journals[window.summary.run_id] = "\n".join(restored.journal if restored else ())
    for folder in windows.bakes:
        if not (folder.over or folder.window.running):
            act_on_bake(site.host, folder, "resume")
    return status_of(site.name, survey(site.host)[1], journals)


def _awaited_bakes(windows: Windows) -> list[Bake]:
    """Those whose end nobody has seen. Another job's window comes first."""
    others = [window for window in windows.all if window.summary.job != "revert"]
    if any(w.running or not (w.collected or _has_bake(windows, w)) for w in others):
        return []
    reverts = ((folder, revert_of(folder, windows)) for folder in windows.bakes)
    return [bake_of(f, windows) for f, w in reverts if not f.over or (w and not w.collected)]


def _has_bake(windows: Windows, window: Window) -> bool:
    return any(folder.window.summary.run_id == window.summary.run_id for folder in windows.bakes)


def _end_any_tune(site: Site, windows: Windows, progress: Progress) -> None:
    """A tune may be between two windows. It looks at its last one before it opens the next."""
    for window in windows.all[-1:]:
        if window.summary.job == "tune" and not window.aborted:
            try:
                act(site.host, window, "abort")
            except Refused as error:
                progress.warn(f"A tune may still be running there. {error.message}")
            else:
                progress.note("If a tune is still running there, it opens no further window.")


def _live_arm(kept: LivePromotion) -> LiveArm:
    began = datetime.strptime(basename(kept.folder)[:15] + "Z", "%Y%m%d-%H%M%S%z")
    return LiveArm(**dict(kept.receipt), since=began, edited=kept.edited)


def _follow(
    site: Site, window: Window, progress: Progress, *, strict: bool = True
) -> Census | Status:
    with held_back():
        # Only the tune that opened a window knows which arm is next.
        is_tune = window.summary.job == "tune"
        ended = follow_window(site, window, progress, None if is_tune else Decider(site))
        if strict:
            raise_if_refused(site, ended)
        if is_tune:
            return record_window(site, ended, progress)
        if window.summary.job == "census":
            return record(site, ended, progress)
        if window.summary.job == "revert":
            restore_inventory(site, ended, progress)
        mark_collected(site, ended)
        return status_of_one(site.name, ended.window, ended.restore)


def _running(site: Site, windows: Windows) -> Window | None:
    """Another account's window can be seen to hold the lock, and no more."""
    if windows.running is None and windows.locked:
        windows.refuse_if_taken(site.name)
    return windows.running


def _newest(windows: Windows) -> Window | None:
    began = [window for window in windows.all if window.first("opened") or not window.collected]
    return next(iter(windows.unrestored), began[-1] if began else None)


def _named(site: Site, windows: Windows, run: str) -> Window:
    known = {window.summary.run_id: window for window in windows.all}
    matches = [window for run_id, window in known.items() if run_id.startswith(run)]
    if not matches:
        raise Refused(f"No window on {site.name} matches the id {run!r}.", suggestion(run, known))
    if len(matches) > 1:
        raise Refused(f"Several windows on {site.name} match the id {run!r}.", "Give more of it.")
    return matches[0]
