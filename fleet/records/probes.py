"""What a probe found."""

from typing import Literal

from fleet.values import Value

Status = Literal["pass", "fail", "inconclusive", "skipped"]


class Spread(Value):
    """Tokens a second over repeated requests."""

    median: float
    low: float
    high: float

    def overlaps(self, other: "Spread") -> bool:
        return self.low <= other.high and other.low <= self.high


class ProbeResult(Value):
    status: Status
    detail: str | None = None
    code: str | None = None
    """A stable name for the way in which it did not pass, such as `no_call`."""
    prefill_tps: Spread | None = None
    decode_tps: Spread | None = None
    depth_tokens: int | None = None
    """The length of the longest prompt."""
    top1_agreement: float | None = None
    """The share of positions at which the likeliest token is production's, from 0 to 1."""
    kl_divergence: float | None = None
    """The mean over positions, in nats."""
    kl_divergence_deep: float | None = None
    """The same over the deep positions alone."""
    positions: int | None = None
    missed: tuple[str, ...] = ()
    """The names of the operator's prompts that did not pass."""
