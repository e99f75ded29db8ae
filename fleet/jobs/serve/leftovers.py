"""Windows that a served model left unrestored, none of which may hold its host for good."""

from dataclasses import replace

from fleet.errors import FleetError
from fleet.host.access import Site
from fleet.jobs.serve.listing import Listed
from fleet.progress import Progress
from fleet.window.actions import act
from fleet.window.handle import Window, Windows
from fleet.window.interrupts import held_back
from fleet.window.watch import Watch, mark_collected


def own_windows(windows: Windows, listed: Listed) -> list[Window]:
    return [w for w in windows.all if w.unrestored and _is_of(w, listed)]


def refuse_for_others(windows: Windows, listed: Listed, host: str) -> None:
    """A good launch is the cure for a failed restore of this same service."""
    others = (w for w in windows.all if w.running or w.abandoned or not _is_of(w, listed))
    replace(windows, all=tuple(others)).refuse_if_taken(host)


def undo_cut_replacements(site: Site, windows: Windows, progress: Progress) -> bool:
    """Does what `fleet restore` would for those that died with the host. False for none."""
    cut = [w for w in windows.unrestored if w.abandoned and w.summary.job == "serve"]
    for window in () if windows.open else cut:
        with held_back() as interrupts:
            mark_collected(site, Watch(site, window, progress, interrupts).to_the_end())
    return bool(cut)


def dismiss(site: Site, windows: list[Window], progress: Progress) -> None:
    for window in windows:
        try:
            act(site.host, window, "dismissed")
        except FleetError as error:
            progress.warn(f"Window {window.summary.run_id} still holds the host. {error}")


def _is_of(window: Window, listed: Listed) -> bool:
    return window.summary.service in (listed.name, listed.key)
