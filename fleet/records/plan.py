"""A plan, as `--format json` prints it. Sizes are MiB, and what is unknown is None."""

from typing import Any, Literal

from pydantic import Field

from fleet.errors import ExitCode
from fleet.values import Document, Value

Basis = Literal["exact", "estimated", "measured", "engine"]
Severity = Literal["blocked", "warnings"]
PlanVerdict = Literal["ready", "warnings", "blocked"]
_STORED_IF_SET: Any = Field(default=None, exclude_if=lambda value: value is None)


class ModelSummary(Value):
    name: str
    source: str
    format: str
    architecture: str
    known_architecture: bool
    parameters: int
    active_parameters: int
    """Those that take part in one token."""
    quantization: str
    layers: int
    context_limit: int | None
    file_size_mib: float | None
    generates: bool = True
    """False for an encoder."""
    unread_keys: tuple[str, ...] = ()
    """Keys of its config that may shape it, and that fleet does not understand."""


class DeviceSummary(Value):
    index: int | None
    name: str
    architecture: str | None
    total_mib: float
    free_mib: float


class PlanHardware(Value):
    source: str
    """Where the devices came from, in words."""
    kind: Literal["gpu", "cpu"]
    devices: tuple[DeviceSummary, ...]
    used: int
    """How many of the devices the plan uses: the first ones."""
    freed_mib: float | None = None
    """Held by the host's current service, and counted as free."""


class Bases(Value):
    weights: Basis
    kv_cache: Basis
    state: Basis
    compute: Basis
    overhead: Basis
    draft: Basis = "estimated"


class MemoryBudget(Value):
    device: str
    weights_mib: float
    kv_cache_mib: float
    state_mib: float
    compute_mib: float
    overhead_mib: float
    draft_mib: float = 0
    """A draft model, or the cache and compute of multi-token prediction."""
    growth_mib: float = 0
    """The part of the overhead that is taken only as the slots fill."""
    total_mib: float
    available_mib: float
    """The most that the engine will take of the device."""
    margin_mib: float
    basis: Bases


class Split(Value):
    """One number of devices to divide the model among."""

    count: int
    problem: str | None
    """Why it is illegal; None where it is legal."""
    max_context: int | None
    """The largest context for each slot that fits; 0 for none, None where it is illegal."""


class Roofline(Value):
    bandwidth_gbps: float | None = None
    """Of one device; `peak_tflops` likewise."""
    peak_tflops: float | None = None
    bandwidth_ceiling_tps: float | None = None
    """Tokens a second for the whole batch; `compute_ceiling_tps` likewise."""
    compute_ceiling_tps: float | None = None
    bottleneck: Literal["memory", "compute"] | None = None
    read_per_token_mib: float
    """Weights, cache and state read to decode one token of one full slot."""
    gflop_per_token: float


class Throughput(Value):
    single_decode_tps: float | None = None
    batched_tps: float | None = None
    batch_size: int
    basis: Basis | None = None
    """Of `single_decode_tps`, which is with a full slot."""
    shallow_decode_tps: float | None = None
    """One stream, after a prompt of `shallow_depth` tokens."""
    shallow_depth: int | None = None
    shallow_basis: Basis | None = None
    disturbed: bool = False
    """They rest on rates taken beside other work or live traffic, so they may be too low."""


class Contract(Value):
    id: str
    name: str
    passed: bool
    severity: Severity
    """The verdict that its failure brings."""
    detail: str
    needed: float | None = None
    limit: float | None = None
    unit: Literal["MiB", "tokens"] | None = None


class Plan(Document):
    model: ModelSummary
    engine: str
    hardware: PlanHardware
    served_by: str | None = None
    """The host's service, where it runs this model on this engine already."""
    seq_len: int
    batch_size: int
    kv_type: str
    """In the engine's own spelling."""
    tensor_parallel: int
    """1 for an engine that divides a model by layers: see `hardware.used`."""
    pipeline_parallel: int = 1
    nodes: int = 1
    gpu_memory_utilization: float | None
    memory_budget: MemoryBudget
    """The device with the least room."""
    device_budgets: tuple[MemoryBudget, ...]
    host_memory_mib: float | None
    """What stays in main memory beside the GPUs, where the engine's rules say."""
    max_context: int
    """For each of `batch_size` slots, with the margin and within the model's limit; 0 for none."""
    max_batch: int
    """Slots of `seq_len` tokens, with the margin; 0 for none."""
    kv_capacity_tokens: int | None
    """The size of the shared pool, for an engine that fills its share of the GPU with one."""
    max_sequences: int | None = None
    """The largest --max-num-seqs with which a recurrent model boots."""
    splits: tuple[Split, ...]
    roofline: Roofline
    throughput: Throughput
    contracts: tuple[Contract, ...]
    verdict: PlanVerdict
    would_fit: tuple[str, ...] = ()
    """For a blocked plan: changes, each checked, that would unblock it."""
    notes: tuple[str, ...] = ()
    censuses: tuple[str, ...] = ()
    """The stored runs that corrected overhead and speed."""

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.NO if self.verdict == "blocked" else ExitCode.DONE


class Predicted(Value):
    """The planner's figures for a command line, summed over its devices."""

    model_mib: float | None = None
    kv_mib: float | None = None
    state_mib: float | None = None
    compute_mib: float | None = None
    overhead_mib: float | None = None
    draft_mib: float | None = _STORED_IF_SET
    growth_mib: float | None = _STORED_IF_SET
    total_mib: float | None = None
