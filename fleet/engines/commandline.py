"""An engine's command line: reading it, changing it, and having the engine itself check it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from fleet.host.command import Command, Config, Outcome
from fleet.records.shape import Settings

Role = Literal["model", "port", "bind", "log", "context", "slots", "kv_type", "presets"]

_LIBRARY_NAMES = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "LD_PRELOAD", "GLIBC_TUNABLES")
_LIBRARY_PREFIXES = (
    *("CUDA_", "CUBLAS_", "NVIDIA_", "NCCL_", "HIP_", "HIPBLASLT_", "ROCR_", "ROCM_", "ROCBLAS_"),
    *("RCCL_", "HSA_", "AMD_", "GPU_MAX_", "VK_", "RADV_", "OMP_", "GOMP_", "KMP_", "MKL_"),
    *("OPENBLAS_", "MALLOC_", "HF_", "OTEL_", "SYCL_", "ONEAPI_", "ZE_", "ZES_", "UR_", "MESA_"),
    *("OCL_", "MUSA_", "ASCEND_", "LD_", "UCX_", "GLOO_", "TCMALLOC_", "HUGGINGFACE_"),
    *("SAFETENSORS_", "XDG_CACHE_", "XDG_CONFIG_", "XDG_DATA_"),
)


@dataclass(frozen=True)
class Option:
    """One setting under all its names."""

    spellings: tuple[str, ...]
    variable: str | None = None
    former_variable: str | None = None
    """The one that older builds read."""

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.variable, self.former_variable)))


@dataclass(frozen=True)
class FlagEdit:
    """Drop every use of `spellings`, each with up to `values` arguments, then append `add`.

    `--flag=value` is a use too. A word that begins like a flag is never a value, because one
    flag can be bare on one build and take a value on the next.
    """

    spellings: tuple[str, ...]
    values: int
    add: tuple[str, ...]
    after: str | None = None
    """For a positional argument: `add` instead replaces the value that follows this word."""
    aliases: tuple[str, ...] = ()
    """Those of `spellings` that mean just what the flag in `add` means, itself among them."""
    variable: str | None = None
    """The variable from which the engine takes this setting where no flag gives it."""


@dataclass(frozen=True)
class ListedDevice:
    name: str
    """As the engine names it: CUDA0."""
    description: str
    total_mib: int | None = None


@dataclass(frozen=True)
class Gate:
    """What the engine said about a command, with no model loaded."""

    method: Literal["parsed", "help", "none"]
    """`parsed`: the engine parsed the exact argv. `help`: flag names were found in its help."""
    problems: tuple[str, ...] = ()
    """Those of `Settings.problems` too."""
    version: str | None = None
    devices: tuple[ListedDevice, ...] | None = None
    """The GPUs that this binary can use; None where it cannot say."""
    ledger_env: Mapping[str, str] = field(default_factory=dict)
    """Variables that make this build print its memory ledger, and change nothing else."""
    borrowed: str | None = None
    """Why it would not run on the libraries in its own folder."""
    unchecked: str | None = None
    """Why the engine was not asked at all."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    """What the engine's own configuration files set, as variables."""
    empties: str | None = None
    """A log that those files name, which every start empties whatever its flags say."""
    variables: frozenset[str] = frozenset()
    """Those that its help names."""
    usage: str = field(default="", repr=False, compare=False)
    """Its help, where that was read."""


class Presets(Protocol):
    """A file in which a router keeps each model's own settings."""

    def takes(self, edit: FlagEdit, router: Command) -> bool:
        """Whether this change would take effect there, rather than on the command line."""

    def edited(self, text: str, model: str, edits: Sequence[FlagEdit]) -> str:
        """BadInput for a value that the file cannot hold."""

    def combined(self, router: Command, own: Sequence[str]) -> Command:
        """One command with all that holds for a model whose server is given `own`."""


class ConfigFile(Protocol):
    """A file of further flags, which a command names."""

    def named(self, argv: Sequence[str]) -> str | None: ...

    def read(self, text: str) -> Config: ...

    def edited(self, text: str, edit: FlagEdit) -> str | None:
        """With every other byte as it was. None where the file cannot hold the change."""


class Parser(Protocol):
    """An engine's own parser that is slow to start, and can judge many commands in one start."""

    def asking(self, like: Command, commands: Sequence[Command]) -> Command:
        """Puts the commands to the engine that `like` runs, with its variables and folder."""

    def answers(self, outcome: Outcome) -> list[Outcome]:
        """One for each command that it got to, in their order."""

    def stamping(self, like: Command, commands: Sequence[Command]) -> Command:
        """A quick command, whose `stamp` changes whenever the answers might."""

    def stamp(self, outcome: Outcome) -> str | None: ...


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
    config_file: ConfigFile | None = None
    parser: Parser | None = None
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
