"""How a window ended, as every job that opens one reports it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from fleet.values import Document, Value

Guard = Literal["system", "user", "process"]


class Restore(Value):
    state: Literal["restored", "failed", "unknown"]
    """`failed`: it does not stay up, has another model, or a dependent unit is down. `unknown`: it
    gives no token, or contact was lost."""
    proof: str | None = None
    """What showed that production is back, or why nothing did."""
    seconds: float | None = None
    """From the start command to the first generated token."""
    attempts: int | None = None
    journal: tuple[str, ...] = ()
    """The unit's last lines, where the restore was not verified."""
    repair: str | None = None
    """The command to run next, where the restore was not verified."""
    drained: bool = False
    """The service was taken out of its balancer, and has not been put back."""

    @property
    def complete(self) -> bool:
        return self.state == "restored" and not self.drained


class Requests(Value):
    """What a job cost the service's users. Each figure is null where it is unknown."""

    held: int | None = None
    """Connections that waited while the service was down, and were then passed on."""
    longest_wait_s: float | None = None
    cut: int | None = None
    """Requests that were still in flight when the server stopped."""
    turned_away: int | None = None
    """Requests that arrived while it was down, and failed."""


def total_requests(parts: Sequence[Requests]) -> Requests:
    """Of several windows. A figure that one of them lacks is unknown."""
    total = {}
    for name in Requests.model_fields:
        figures = [getattr(part, name) for part in parts]
        if None not in figures:
            total[name] = max(figures) if name == "longest_wait_s" else sum(figures)
    return Requests(**total)


Job = Literal[
    "census", "tune", "promote", "set", "rollback", "revert", "serve", "restart", "start", "stop"
]


class WindowSummary(Document):
    """What any account on the host may know about a window."""

    run_id: str
    job: Job
    service: str
    operator: str
    """Who opened it, as user@controller."""
    account: str
    """The account on the host through which it was opened."""
    opened_at: datetime
    guard: Guard
    lifetime_s: float
    """The longest that it can last, restore included."""
    arms: tuple[str, ...] = ()
    port: int | None = None
    """Production's, by which an inventory that has another name for it knows it."""
    dependents: tuple[str, ...] = ()
    """The units that stop with it."""

    def __str__(self) -> str:
        since = f"{self.opened_at:%Y-%m-%d %H:%M:%S %Z}"
        return f"{self.operator} (as {self.account}) since {since}: {self.job} of {self.service}"
