"""What a bake's folder says, and what a controller can do to the bake."""

from typing import Literal

from fleet.errors import Refused
from fleet.host.base import Host
from fleet.host.other_account import as_account
from fleet.host.scripts import script
from fleet.records.bake import Bake, BakeState
from fleet.window.handle import BakeFolder, Window, Windows
from fleet.window.outcome import outcome_of

_ENDINGS: tuple[BakeState, ...] = ("passed", "reverted", "failed", "ended")


def bakes_of(windows: Windows) -> tuple[Bake, ...]:
    return tuple(bake_of(folder, windows) for folder in windows.bakes)


def bake_of(folder: BakeFolder, windows: Windows) -> Bake:
    own = folder.window
    began, harm, revert = own.first("baking"), own.first("harm"), own.last("reverting")
    state, reason = _state(folder), harm.detail if harm else None
    if state in ("ended", "failed"):
        ending, window = own.last(state), revert_of(folder, windows)
        why = (
            (ending and ending.detail) or (window and outcome_of(window)[1]) or "no reason is known"
        )
        reason = f"{reason}. That was not undone: {why}" if reason else why
    watched_cs, compared, own_compared = (*folder.progress, 0, 0, 0)[:3]
    return Bake(
        run_id=own.summary.run_id,
        job=own.summary.job,
        service=own.summary.service,
        state=state,
        reason=reason,
        log=folder.log,
        duration_s=float(began.detail) if began and began.detail.isdigit() else None,
        watched_s=round(watched_cs / 100),
        compared=compared,
        own_compared=own_compared,
        reverted_in=revert.detail if revert else None,
    )


def revert_of(folder: BakeFolder, windows: Windows) -> Window | None:
    """The last window in which it tried to undo the change."""
    revert = folder.window.last("reverting")
    return next((w for w in windows.all if revert and w.summary.run_id == revert.detail), None)


def is_unseen_revert(folder: BakeFolder, windows: Windows) -> bool:
    """It has undone its change, which no operator has been shown, and nothing has followed."""
    revert = revert_of(folder, windows)
    if revert is None or _state(folder) != "reverted":
        return False
    return not (revert.collected or windows.changed_after(revert))


def act_on_bake(
    host: Host, folder: BakeFolder, action: Literal["end", "resume", "rollback"], words: str = ""
) -> None:
    """`words` say why it is ended, or are the summary of the rollback's window."""
    own = folder.window
    text = script("bake/act.sh", {"DIR": own.folder, "ACTION": action, "WORDS": words})
    root = own.summary.guard == "system" and own.owner is None
    said = as_account(host, own.owner).run(text, timeout=90, root=root)["action"]
    if not said.ok:
        raise Refused(
            f"The request ({action}) to the bake failed on {host.name}: {said.text.strip()}",
            f"The bake belongs to {own.summary.account}.",
        )


def _state(folder: BakeFolder) -> BakeState:
    own = folder.window
    if folder.over:
        state: BakeState = next((ending for ending in _ENDINGS if own.first(ending)), "ended")
        return "failed" if state == "ended" and own.first("harm") else state
    if not own.running:
        return "unwatched"
    return "reverting" if own.first("harm") or own.first("reverting") else "baking"
