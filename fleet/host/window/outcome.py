"""How a window ended, as every job that opens one reports it."""

from typing import Literal

from fleet.values import Value

Guard = Literal["system", "user", "process"]


class Restore(Value):
    state: Literal["restored", "failed", "unknown"]
    proof: str | None = None
    """What showed that production is back, or why nothing did."""
    seconds: float | None = None
    """From the start command to the first generated token."""
    attempts: int | None = None
    journal: tuple[str, ...] = ()
    """The unit's last lines, where the restore was not verified."""
    repair: str | None = None
    """The command to run next, where the restore was not verified."""
