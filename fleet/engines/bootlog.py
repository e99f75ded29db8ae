"""What an engine's log says about its boot."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from fleet.engines.commandline import Shape
from fleet.values import Value


class DeviceLedger(Value):
    device: str
    on_host: bool
    model_mib: float | None = None
    kv_mib: float | None = None
    state_mib: float | None = None
    compute_mib: float | None = None


class Ledger(Value):
    """Buffers in MiB. The totals are over the GPUs, or over host memory where no GPU is used."""

    model_mib: float | None = None
    kv_mib: float | None = None
    state_mib: float | None = None
    compute_mib: float | None = None
    extra_mib: float | None = None
    """A draft model and a projector, which the figures above leave out."""
    devices: tuple[DeviceLedger, ...] = ()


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
