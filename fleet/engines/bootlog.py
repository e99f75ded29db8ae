"""What an engine's log says about its boot."""

from dataclasses import dataclass, field, replace
from typing import Protocol

from fleet.engines.api import Served
from fleet.engines.logtext import total
from fleet.records.ledger import Ledger
from fleet.records.shape import Shape
from fleet.values import updated

_ROUNDING_MIB = 21
"""Of a log that adds up as many as four sizes, each to a hundredth of a GiB."""


@dataclass(frozen=True)
class BootLog:
    ledger: Ledger = field(default_factory=Ledger)
    shape: Shape = field(default_factory=Shape)
    capacity_tokens: int | None = None
    """All the tokens that the cache holds, where the engine logs that."""
    ready: bool = False
    out_of_memory: str | None = None
    """The line that reports a failed allocation. The server may have recovered from it."""
    error: str | None = None
    """The line that best explains a death: the root cause, not the last word."""
    spill: str | None = None
    """Why it seems that layers or cache went to the CPU although a GPU was there."""
    warnings: tuple[str, ...] = ()

    def completed_by(self, served: Served) -> "BootLog":
        """With the size of the cache as the server reports it, where its log lacks or rounds it."""
        ledger, each = self.ledger, served.rank_kv_mib
        # Only the log says how many ranks there are.
        logged = [one.kv_mib for one in ledger.devices]
        if each and logged and all(abs((size or each) - each) < _ROUNDING_MIB for size in logged):
            devices = tuple(updated(one, kv_mib=round(each, 2)) for one in ledger.devices)
            ledger = updated(ledger, kv_mib=round(each * len(devices), 2), devices=devices)
        tokens = self.capacity_tokens or served.capacity_tokens
        return replace(self, ledger=ledger, capacity_tokens=tokens)

    def checked_against(self, file_mib: float) -> "BootLog":
        """Without its ledger, if that lists less of the weights than any conversion would leave."""
        weights = total(device.model_mib for device in self.ledger.devices)
        if not self.ready or weights is None or weights >= file_mib / 10:
            return self
        why = wrong_weights(weights, file_mib)
        return replace(self, ledger=Ledger(), warnings=(why, *self.warnings))


def wrong_weights(listed_mib: float, file_mib: float) -> str:
    return (
        f"the ledger is unknown: the log lists {listed_mib:.2f} MiB of weights for a file of "
        f"{file_mib:.2f}, so its wording may be new"
    )


class LogReader(Protocol):
    def read(self, text: str) -> BootLog: ...
