"""An engine's command line: reading it, changing it, and having the engine itself check it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Protocol

from fleet.engines.flags import FlagEdit, Gate, Option
from fleet.host.command import Command, Outcome
from fleet.records.shape import Settings

if TYPE_CHECKING:
    from fleet.engines.python_parser import PythonParser
    from fleet.engines.yaml_config import YamlConfigFile

Role = Literal["model", "port", "bind", "log", "context", "slots", "kv_type", "presets"]

_LIBRARY_NAMES = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "LD_PRELOAD", "GLIBC_TUNABLES")
_LIBRARY_PREFIXES = (
    *("CUDA_", "CUBLAS_", "NVIDIA_", "NCCL_", "HIP_", "HIPBLASLT_", "ROCR_", "ROCM_", "ROCBLAS_"),
    *("RCCL_", "HSA_", "AMD_", "GPU_MAX_", "VK_", "RADV_", "OMP_", "GOMP_", "KMP_", "MKL_"),
    *("OPENBLAS_", "MALLOC_", "HF_", "OTEL_", "SYCL_", "ONEAPI_", "ZE_", "ZES_", "UR_", "MESA_"),
    *("OCL_", "MUSA_", "ASCEND_", "LD_", "UCX_", "GLOO_", "TCMALLOC_", "HUGGINGFACE_"),
    *("SAFETENSORS_", "XDG_CACHE_", "XDG_CONFIG_", "XDG_DATA_"),
)


class Presets(Protocol):
    """A file in which a router keeps each model's own settings."""

    def takes(self, edit: FlagEdit, router: Command) -> bool:
        """Whether this change would take effect there, rather than on the command line."""

    def edited(self, text: str, model: str, edits: Sequence[FlagEdit]) -> str:
        """BadInput for a value that the file cannot hold."""

    def combined(self, router: Command, own: Sequence[str]) -> Command:
        """One command with all that holds for a model whose server is given `own`."""


class Downloads(Protocol):
    """Having the engine itself fetch a model that its command names by repository or URL."""

    offline: Mapping[str, str]
    """Variables with which it starts from its cache alone."""

    def fetching(self, command: Command) -> Command | None:
        """A command that fetches and then ends. None where there is nothing to fetch."""

    def fetched(self, output: str) -> str | None:
        """The model's file, where that command got it."""

    def complaint(self, output: str) -> str: ...

    def overwrites(self, command: Command, other: Command) -> bool:
        """Whether fetching for `command` would replace the file that `other` runs from."""


class CommandLine(ABC):
    presets: Presets | None = None
    config_file: "YamlConfigFile | None" = None
    parser: "PythonParser | None" = None
    """If it answers, `gate` gets that outcome as `parse`, and `checks` need not be run."""
    downloads: Downloads | None = None
    roles: Mapping[Role, Option]
    placing_flags: tuple[str, ...] = (
        *("--device", "-dev", "--device-draft", "-devd", "--main-gpu", "-mg", "--gpus"),
        *("--tensor-split", "-ts", "--split-mode", "-sm", "--tensor-parallel-size", "-tp"),
        *("--pipeline-parallel-size", "-pp", "--data-parallel-size", "-dp"),
    )
    """Flags that choose among the visible GPUs."""
    full_kv_type = "auto"
    """The value of the `kv_type` role that loses nothing."""
    variable_prefixes: tuple[str, ...] = ()
    """How the names of the engine's own environment variables begin."""
    gpu_checks: frozenset[str] = frozenset()
    """The checks that take memory on every GPU in sight. `gate` can do without them."""

    def reads_variable(self, name: str) -> bool:
        """Whether the engine or a library under it reads this variable, with no script's help."""
        return name in _LIBRARY_NAMES or name.startswith(self.variable_prefixes + _LIBRARY_PREFIXES)

    def entrypoint(self, image: str) -> tuple[str, ...]:
        """The words that the engine's own image puts before its arguments."""
        return ()

    def image_arguments(self, image: str) -> tuple[str, ...]:
        """The arguments that the engine's own image has where it is given none."""
        return ()

    @abstractmethod
    def recognises(self, argv: Sequence[str]) -> bool:
        """Whether this argv is the engine's server itself, rather than a script around it."""

    @abstractmethod
    def read(self, command: Command) -> Settings: ...

    @abstractmethod
    def set_flag(self, flag: str, value: str) -> FlagEdit:
        """Replace a flag under all its spellings. An empty value gives the bare flag."""

    def set_role(self, role: Role, value: str, argv: Sequence[str] = ()) -> tuple[FlagEdit, ...]:
        """The flags that carry a setting; none where the engine has no such flag.

        `argv`, the command to be changed, shows where a model that has no flag stands.
        """
        return (self.set_flag(self.roles[role].spellings[0], value),) if role in self.roles else ()

    def role_variables(self, role: Role, value: str) -> Mapping[str, str]:
        """The variables that carry a setting for which the engine has no flag."""
        return {}

    def total_context(self, slots: int, context_per_slot: int) -> int:
        """The value of the `context` role that gives each slot this much."""
        return context_per_slot

    @abstractmethod
    def checks(self, command: Command) -> Mapping[str, Command]:
        """Commands, free of side effects, whose outcomes `gate` judges."""

    def shielded(self, check: Command) -> Command:
        """A check that runs outside a container, kept from acting on the host's configuration."""
        return check

    @abstractmethod
    def gate(self, command: Command, outcomes: Mapping[str, Outcome]) -> Gate: ...
