"""What an engine's log says about its boot."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from fleet.records.ledger import Ledger
from fleet.records.shape import Shape


def ledger_of_ranks(
    ranks: int,
    *,
    on_host: bool = False,
    model_mib: float | None = None,
    kv_mib: float | None = None,
    compute_mib: float | None = None,
) -> Ledger:
    """The ledger of equal ranks, from the figures of one."""
    sizes = {"model_mib": model_mib, "kv_mib": kv_mib, "compute_mib": compute_mib}
    known = {name: size for name, size in sizes.items() if size is not None}
    if not known:
        return Ledger()
    devices = [{"device": f"rank {rank}", "on_host": on_host, **known} for rank in range(ranks)]
    totals = {name: round(size * ranks, 2) for name, size in known.items()}
    return Ledger.model_validate({**totals, "devices": devices})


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


class LogReader(ABC):
    @abstractmethod
    def read(self, text: str) -> BootLog: ...
