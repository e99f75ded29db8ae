"""What is known of a host's GPUs. Whatever a tool did not say is None."""

from typing import Literal

from fleet.values import Value


class GpuProcess(Value):
    pid: int
    name: str | None = None
    used_mib: float | None = None


class GpuMemory(Value):
    index: int
    used_mib: float | None
    free_mib: float | None


class Gpu(Value):
    index: int
    """As the vendor's tool numbers it."""
    vendor: Literal["nvidia", "amd"]
    name: str
    uuid: str | None = None
    bus: str | None = None
    """The PCI address, as 0000:03:00.0."""
    architecture: str | None = None
    """gfx942, or a compute capability such as 9.0."""
    total_mib: float | None = None
    """Nominal. On NVIDIA it includes a reserve that is neither used nor free."""
    used_mib: float | None = None
    free_mib: float | None = None
    unified: bool = False
    """The sizes are of the host's RAM, or of the part of it that the driver may use."""
    gtt_total_mib: float | None = None
    """The host's RAM that an AMD GPU may map."""
    gtt_used_mib: float | None = None
    fault: str | None = None
    """What its driver says in place of a reading, such as `GPU requires reset`."""
    partitioned: bool = False
    """MIG is on, or it is one partition of an AMD card. The sizes may be the whole card's."""
    compute_mode: str | None = None
    runtime_index: int | None = None
    """Its ordinal with no mask set: in HIP, or in CUDA with CUDA_DEVICE_ORDER=PCI_BUS_ID."""
    runtime_uuid: str | None = None
    """How a mask would name it."""
    visible: bool | None = True
    """Whether the masks in the login's environment leave it."""
    processes: tuple[GpuProcess, ...] | None = None
    temperature_c: float | None = None
    errors: int | None = None
    """Uncorrected memory errors since the driver was loaded."""


class GpuSurvey(Value):
    gpus: tuple[Gpu, ...] = ()
    source: str | None = None
    """nvidia-smi, amd-smi, rocm-smi or kfd; None on a host with no GPU."""
    problem: str | None = None
    """Why the list may be incomplete. With no GPUs and no problem, the host has none."""
    driver: str | None = None
    masks: dict[str, str] = {}
    ram_total_mib: float | None = None
    ram_available_mib: float | None = None
