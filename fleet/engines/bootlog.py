"""What an engine's log says about its boot."""

from dataclasses import dataclass, field
from typing import Protocol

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


class LogReader(Protocol):
    def read(self, text: str) -> BootLog: ...
