"""What an engine's log says about its boot."""

from dataclasses import dataclass, field, replace
from typing import Protocol

from fleet.engines.logtext import total
from fleet.records.ledger import Ledger
from fleet.records.shape import Shape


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

    def held_against(self, file_mib: float) -> "BootLog":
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
