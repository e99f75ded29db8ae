"""A controller's part in a bake, which needs none: announcing it, and waiting for its end."""

import time
from contextlib import suppress

from pydantic import ValidationError

from fleet.errors import FleetError
from fleet.host.access import Site
from fleet.inventory.editor import put_service
from fleet.inventory.schema import Service
from fleet.progress import Progress
from fleet.quantities import format_duration
from fleet.records.bake import Bake, RevertManifest
from fleet.window.bake_state import act_on_bake, bake_of, revert_of
from fleet.window.handle import BakeFolder, Window, Windows
from fleet.window.survey import survey
from fleet.window.watch import Ended, follow_window, mark_collected

_LOOK_EVERY_S = 3
_PATIENCE_S = 600
"""For how long a host that is lost, as in a reboot, is dialled again."""


def bake_seconds(given: float | None, service: Service | None) -> float:
    """0 for no bake."""
    return (service.bake_s or 0) if given is None and service else given or 0


def announce_bake(seconds: float, progress: Progress) -> None:
    progress.note(
        f"The host then watches it for {format_duration(seconds)}, and undoes it if users are "
        "worse off."
    )


def begun_bake(site: Site, window: Window) -> Bake:
    """That of a change that has just been kept."""
    summary = window.summary
    unseen = Bake(run_id=summary.run_id, job=summary.job, service=summary.service, state="baking")
    if window.first("no-bake"):
        why = "it did not begin, since a file was edited meanwhile or the host's disk is full"
        return unseen.model_copy(update={"state": "ended", "reason": why})
    with suppress(FleetError):
        windows = survey(site.host)[1]
        return next((bake_of(f, windows) for f in windows.bakes if _is_of(f, unseen)), unseen)
    return unseen


def follow_bake(site: Site, bake: Bake, progress: Progress) -> Bake:
    """Returns it as last seen: over, unless Ctrl-C came or the host was lost. Neither ends it."""
    give_up, resumed = time.monotonic() + _PATIENCE_S, False
    with suppress(KeyboardInterrupt):
        while time.monotonic() < give_up:
            try:
                windows = survey(site.host)[1]
                folder = next((each for each in windows.bakes if _is_of(each, bake)), None)
                if folder is None:
                    return bake.model_copy(update={"state": "ended", "reason": "a change followed"})
                bake = bake_of(folder, windows)
                if bake.is_over:
                    _collect(site, folder, windows, progress)
                    return bake
                if bake.state != "unwatched":
                    give_up, resumed = time.monotonic() + _PATIENCE_S, False
                elif not resumed:
                    act_on_bake(site.host, folder, "resume")
                    resumed = True
                progress.step(_doing(site, bake))
            except FleetError:
                progress.step(f"Reconnecting to {site.name}, which bakes on by itself")
            time.sleep(1 if bake.state == "reverting" else _LOOK_EVERY_S)
    return bake


def restore_inventory(site: Site, ended: Ended, progress: Progress) -> None:
    """After a bake's revert, the entry describes the old configuration again."""
    if ended.lost:
        return
    window = ended.window
    name, later = window.summary.service, survey(site.host)[1].changed_after(window)
    if window.collected or later or not window.first("kept") or name not in site.entry.services:
        return
    service = site.entry.services[name]
    try:
        old = RevertManifest.model_validate_json(
            ended.evidence.get("manifest.json", "{}")
        ).inventory
        entry = Service.model_validate(service.model_dump(by_alias=True) | old)
        if entry != service:
            stale = {key: value for key, value in entry if value != getattr(service, key)}
            put_service(site.inventory_path, site.name, name, service.model_copy(update=stale))
            progress.note(f"Put the entry of {name} in {site.inventory_path} back as it was.")
    except (FleetError, ValidationError) as error:
        progress.warn(f"The inventory's entry of {name} is now out of date: {error}")


def _collect(site: Site, folder: BakeFolder, windows: Windows, progress: Progress) -> None:
    if (window := revert_of(folder, windows)) and not window.collected:
        ended = follow_window(site, window, progress)
        restore_inventory(site, ended, progress)
        mark_collected(site, ended)


def _is_of(folder: BakeFolder, bake: Bake) -> bool:
    return folder.window.summary.run_id == bake.run_id


def _doing(site: Site, bake: Bake) -> str:
    if bake.state == "reverting":
        return f"{site.name} is undoing the change"
    return f"Waiting for the bake on {site.name}, of {format_duration(bake.duration_s)}"
