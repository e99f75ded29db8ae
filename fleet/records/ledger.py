"""The buffers that an engine logs as it boots."""

from pydantic import Field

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
    other_mib: float | None = Field(default=None, exclude_if=lambda value: value is None)
    """The model's remaining buffers, such as a cache of experts."""
    devices: tuple[DeviceLedger, ...] = ()
