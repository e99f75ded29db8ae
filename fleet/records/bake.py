"""A bake: the time after a change in which its host watches it, and may undo it."""

from typing import Any, Literal

from fleet.records.window import Job
from fleet.values import Document, Value

BakeState = Literal["baking", "reverting", "passed", "reverted", "failed", "ended", "unwatched"]


class Bake(Value):
    run_id: str
    """Of the window that made the change."""
    job: Job
    service: str
    state: BakeState
    """`failed`: users were worse off, and the change could not be undone. `ended`: something else
    cut it short, and it undid nothing. `unwatched`: its process is gone, as after a logout."""
    reason: str | None = None
    """The harm that it saw, or why it ended."""
    log: tuple[str, ...] = ()
    """The server's last log lines when the bake saw harm, without prompts or secrets."""
    duration_s: float | None = None
    watched_s: float | None = None
    """The time for which a window was open, or the server was away, does not count."""
    compared: int | None = None
    """Samples of users' work whose speed was compared with similar work from before the change."""
    own_compared: int | None = None
    """The same for its own requests. If both are 0, it knows nothing about speed."""
    reverted_in: str | None = None
    """The run id of the window that undid the change, or last tried to."""

    @property
    def is_over(self) -> bool:
        return self.state not in ("baking", "reverting", "unwatched")

    @property
    def saw_harm(self) -> bool:
        return self.state in ("reverting", "reverted", "failed")


class RevertManifest(Document):
    """What a controller needs once a bake has undone a change."""

    inventory: dict[str, Any] = {}
    """The keys of the service's entry that the change may have updated, as they were."""
