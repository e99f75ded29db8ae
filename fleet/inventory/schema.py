"""What an inventory may say. Sizes and times are already numbers here."""

from typing import Literal

from pydantic import ConfigDict

from fleet.values import Value

EngineName = Literal["llamacpp", "vllm", "atom", "apr"]
ProbeName = Literal["chat", "tools", "vision", "rate", "fill", "drift"]
DEFAULT_PROBES: tuple[ProbeName, ...] = ("chat", "tools", "vision", "rate", "fill", "drift")


class Entry(Value):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Keys(Entry):
    """The variables through which the service's script takes each setting."""

    binary: str = "LLAMA_BIN"
    model: str = "MODEL"
    port: str = "PORT"
    log: str = "LOG_FILE"
    context: str = "CTX_SIZE"
    slots: str = "PARALLEL"
    kv_type: str = "KV_CACHE_TYPE"


class Prompt(Entry):
    """A question of the operator's own, put to every arm."""

    prompt: str
    expect: str
    """Text that the answer must contain, in any case."""
    max_tokens: int = 256


class Service(Entry):
    """One model server: a systemd unit, or start, stop and is_active commands."""

    engine: EngineName = "llamacpp"
    port: int
    unit: str | None = None
    scope: Literal["system", "user"] = "system"
    start: str | None = None
    """Shell command that starts the service and returns, where systemd does not manage it."""
    stop: str | None = None
    is_active: str | None = None
    """Shell command that exits 0 while the service runs."""
    script: str | None = None
    """The script that launches the server. Default: the unit's ExecStart."""
    env_file: str | None = None
    env_file_var: str | None = None
    """The variable that tells the script to read another env file."""
    keys: Keys = Keys()
    log: str | None = None
    """Production's log file, where the log key does not name it."""
    model: str | None = None
    """The model that production should be serving."""
    context_per_slot: int | None = None
    """The context that each slot of production should have."""
    gpus: tuple[int, ...] | None = None
    """The GPUs that production uses, by their index in nvidia-smi or amd-smi."""
    flags: tuple[str, ...] | None = None
    """The arguments that the script passes, with $KEY for a value. Used where the script cannot
    be run in isolation to see them."""
    probes: tuple[ProbeName, ...] = DEFAULT_PROBES
    """What to ask each arm. An empty list measures memory only."""
    prompts: dict[str, Prompt] = {}
    command: str | None = None
    """Shell command run on the host against each arm, with its address in FLEET_URL."""
    pause: tuple[str, ...] = ()
    """Names of processes that are held still during the window, with their children."""
    margin_mib: int = 512
    """An arm with less free memory than this at its peak is tight."""
    boot_timeout_s: float = 300
    probe_timeout_s: float = 600
    arms: dict[str, dict[str, str]] = {}
    """Candidate shapes: for each name, the keys or flags that differ from production's."""
    matrix: dict[str, tuple[str, ...]] = {}
    """Keys with several values. Every combination becomes an arm."""


class Install(Entry):
    """Where an engine lives on a host: exactly one of these."""

    binary: str | None = None
    venv: str | None = None
    image: str | None = None


class HostEntry(Entry):
    ssh: str | None = None
    """The SSH destination. Default: the host's name, resolved as ssh would."""
    builtin: bool = False
    """The lab: fleet makes this host itself, on loopback."""
    groups: tuple[str, ...] = ()
    engines: dict[EngineName, Install] = {}
    services: dict[str, Service] = {}


class Inventory(Entry):
    ssh_config: str | None = None
    """An OpenSSH client configuration, as ssh -F takes it."""
    hosts: dict[str, HostEntry] = {}
