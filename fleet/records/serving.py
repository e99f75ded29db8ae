"""What serve and stop report, and what a host keeps about a served model."""

from typing import Annotated, Any, Literal

from pydantic import Field

from fleet.errors import ExitCode
from fleet.records.bake import Bake
from fleet.records.window import Requests, Restore
from fleet.values import Document, EngineName, Task, Value

Scope = Literal["system", "user"]
Outcome = Literal["planned", "started", "replaced", "unchanged", "withdrawn", "reverted"]


class Choice(Value):
    setting: str
    value: str
    reason: str
    override: str
    """The option that changes it."""
    lossy: bool = False


class Gemm(Value):
    backend: str
    """triton, or asm for AITER's own assembly and CK kernels."""
    has_ck: bool
    tuned: tuple[str, ...] = ()
    """The operator's tables that are loaded beside the shipped ones."""
    notes: tuple[str, ...] = ()
    """Where a switch or a table has no effect."""
    logged: tuple[str, ...] | None = None
    """What the boot log says of GEMM kernels; None before a boot."""


class TakenGpu(Value):
    index: int
    """As nvidia-smi or amd-smi numbers it."""
    name: str
    architecture: str | None
    total_mib: float | None
    free_mib: float | None
    """Before the service started."""


class Rank(Value):
    """One host's part of a model that spans several."""

    rank: int
    host: str
    address: str
    interface: str
    """Where the other ranks reach it."""
    gpus: tuple[TakenGpu, ...]
    argv: tuple[str, ...]
    env: dict[str, str]
    unit_text: str
    log: str


class Sample(Value):
    prompt: str
    expected: str
    text: str | None
    tokens: int | None
    seconds: float | None
    problem: str | None


class Smoke(Value):
    status: Literal["pass", "fail", "skipped"] = "skipped"
    problem: str | None = None
    samples: tuple[Sample, ...] = ()


class Serving(Document):
    outcome: Outcome = "planned"
    replaces: bool = False
    """A running service of this name is stopped for it."""
    host: str
    name: str
    model: str
    model_path: str
    served_name: str
    """What a request gives as `model`."""
    task: Task = "generate"
    engine: EngineName
    engine_version: str | None = None
    gpus: tuple[TakenGpu, ...]
    tensor_parallel: int
    pipeline_parallel: int = 1
    nodes: int = 1
    ranks: tuple[Rank, ...] = ()
    """Empty on one host. On several, `host`, `gpus`, `argv` and the like are the first rank's."""
    master_port: int | None = None
    offloaded: bool
    """Part of the model stays in main memory beside the GPUs."""
    quantization: str
    kv_type: str
    gemm_backend: str | None
    gemm: Gemm | None
    slots: int | None
    planned_context_length: int
    context_length: int | None
    """What one request can use, as the server shows it. In a dry run, the planned one."""
    kv_capacity_tokens: int | None = None
    argv: tuple[str, ...]
    env: dict[str, str]
    """What the engine is given. Secrets are redacted."""
    bind: str
    port: int
    url: str
    """As the host itself reaches it."""
    has_api_key: bool
    open_paths: tuple[str, ...] = ()
    """Those that generate without the API key, although it has one."""
    curl: str | None = None
    unit: str
    scope: Scope
    unit_text: str
    diff: tuple[str, ...] = ()
    """From the unit that the host had, hand edits included."""
    log: str
    choices: tuple[Choice, ...]
    warnings: tuple[str, ...] = ()
    download_mib: float | None = None
    boot_s: float | None = None
    smoke: Smoke = Smoke()
    failure: str | None = None
    """Why it does not serve."""
    log_tail: tuple[str, ...] = ()
    """The last lines of a boot that failed."""
    downtime_s: float | None = None
    requests: Requests = Requests()
    restore: Restore | None = None
    """How the old service came back, where a replacement failed."""
    bake: Bake | None = None
    """As it began. It goes on after the command has returned."""

    @property
    def exit_code(self) -> ExitCode:
        if self.restore and not self.restore.complete:
            return ExitCode.NOT_RESTORED
        return ExitCode.NO if self.failure else ExitCode.DONE


class ServedModel(Document):
    """service.json, in the service's folder on the host."""

    options_digest: Annotated[str, Field(alias="order")]
    """Of the command that made it."""
    plan: Serving
    ports: tuple[int, ...]
    secrets: str | None
    """The name of the file, in that folder, that holds them."""
    files: tuple[str, ...]
    """The names of the engine's own files there."""
    runtime: str | None
    """docker or podman, for a container."""
    boot_timeout_s: float
    options: dict[str, Any] | None = None
    """The arguments of that command, less its secrets. The first release did not keep them."""
    secret_names: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    """Of all its ranks, where it spans several."""

    @property
    def is_worker(self) -> bool:
        """It is a rank other than the first, and takes no requests."""
        return any(rank.rank for rank in self.plan.ranks)


class Stopped(Document):
    host: str
    name: str
    unit: str
    outcome: Literal["planned", "removed", "absent"]
    removed: tuple[str, ...]
    """Paths on the host. The model stays."""
    kept: tuple[str, ...] = ()
    """The operator's own drop-ins, and the copy of a unit that was edited by hand."""
    workers: tuple[str, ...] = ()
    """The other hosts that had a rank of it."""
    requests: Requests = Requests()
    warnings: tuple[str, ...] = ()
