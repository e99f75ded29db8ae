"""What the operator asked for, checked before any host is reached."""

import hashlib
import ipaddress
import json
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, TypeVar

from fleet.engines import flags
from fleet.engines.launcher import EngineOptions
from fleet.errors import BadInput
from fleet.host.gpus.masks import MASKS
from fleet.inventory.names import text_problem, variable_problem
from fleet.inventory.schema import EngineName, Install
from fleet.records.serving import Serving
from fleet.records.shape import Shape

T = TypeVar("T")
Number = str | int | None

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
# As in templates/lib/secrets.sh, which keeps the same values out of every other job's records.
_SECRET_NAME = re.compile(r"(KEY|KEYS|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)$")
_SECRET_FLAGS = {
    "--api-key": "Put the key in a file on the host, and give --api-key-file.",
    "--hf-token": "Use --env HF_TOKEN.",
    "-hft": "Use --env HF_TOKEN.",
}
_SUFFIX = re.compile(r"(-\d{5}-of-\d{5})?\.(gguf|safetensors|apr)$")
MOST_WORDS = 256
_GPU_LATENCY_S = 30
_CPU_LATENCY_S = 120


@dataclass(frozen=True)
class KeptSecrets:
    """Those of the service that is amended, which only its host knows."""

    file: str | None = None
    key: bool = False
    """Its API key stays, whatever the key's file holds by now."""


@dataclass(frozen=True)
class ServeOptions:
    model: str
    name: str
    engine: str | None = None
    port: int | None = None
    bind: str = "127.0.0.1"
    shape: Shape = field(default_factory=Shape)
    gpus: tuple[int, ...] = ()
    quant: str | None = None
    extras: EngineOptions = field(default_factory=EngineOptions)
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    """None keeps the value that the host has."""
    scope: str | None = None
    models_dir: str | None = None
    boot_timeout_s: float | None = None
    max_latency_s: float | None = None
    given: Mapping[str, Any] = field(default_factory=dict)
    """The arguments that it was read from, less the secrets."""
    kept: KeptSecrets = KeptSecrets()
    drops_key: bool = False
    """An empty --api-key-file: the service is meant to lose its key."""
    hosts: tuple[str, ...] = ()
    """By rank, where there are several."""
    pipeline_parallel: int | None = None
    interface: str | None = None

    def __post_init__(self) -> None:
        shape = self.shape
        if self.on_cpu and (self.needs_gpu or self.gpus or shape.gpu_layers):
            raise BadInput(
                "The options ask both for a GPU and for none.",
                "Drop --no-gpu and --backend cpu, or --gpu, --gpus, --gpu-layers and --backend.",
            )
        if self.extras.no_fp8_cache and (shape.kv_type or "").lower().startswith("fp8"):
            raise BadInput("--no-fp8-cache contradicts --kv-type.", "Give one of them.")
        if self.gpus and (shape.tensor_parallel or 0) > len(self.gpus) * self.nodes:
            raise BadInput(f"--tensor-parallel needs more than the {len(self.gpus)} in --gpus.")

    @property
    def nodes(self) -> int:
        return len(self.hosts) or 1

    @property
    def on_cpu(self) -> bool:
        return self.extras.no_gpu or self.extras.backend == "cpu"

    @property
    def needs_gpu(self) -> bool:
        return self.extras.gpu or self.extras.backend not in (None, "cpu")

    @property
    def engine_specific(self) -> dict[str, object]:
        """Those that were given, of the options that not every engine has."""
        shape = self.shape.model_dump(exclude_none=True, exclude={"context_per_slot"})
        return self.extras.model_dump(exclude_defaults=True) | shape

    def latency_limit_s(self, plan: Serving) -> float:
        return self.patience_s(on_gpus=bool(plan.gpus) and not plan.offloaded)

    def patience_s(self, *, on_gpus: bool) -> float:
        return self.max_latency_s or (_GPU_LATENCY_S if on_gpus else _CPU_LATENCY_S)

    def digest(self, engines: Mapping[EngineName, Install]) -> str:
        """Equal for the same command. A secret's value is compared on the host, not here."""
        installs = [f"{e} {i.binary or i.venv or i.image}" for e, i in sorted(engines.items())]
        # Hosts store it, so its keys are fixed, and what is unset is left out.
        parts = {**vars(self), "secrets": sorted(self.secrets), "installs": installs}
        parts |= {"context": self.shape.context_per_slot, "switches": self.engine_specific}
        parts |= dict.fromkeys(("shape", "extras", "boot_timeout_s", "max_latency_s"))
        parts |= dict.fromkeys(("given", "kept", "drops_key"))
        given = {key: value for key, value in parts.items() if value}
        return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()


def service_name(given: str | None, model: str = "") -> str:
    """It becomes part of a unit's name and of a path."""
    if given is None:
        stem = _SUFFIX.sub("", PurePosixPath(model).name.partition("?")[0])
        return re.sub(r"[^a-z0-9_.]+", "-", stem.lower()).strip("-_.")[:64] or "model"
    if not _NAME.fullmatch(given):
        raise BadInput(
            f"--name: {given[:70]!r} cannot be part of a unit's name.",
            "Use up to 64 letters, digits, dots, dashes and underscores, a letter or digit first.",
        )
    return given


def text(option: str, value: str) -> str:
    if problem := text_problem(value):
        raise BadInput(f"{option}: {problem}")
    if re.search("[\ud800-\udfff]", value):
        raise BadInput(f"{option}: The text is not UTF-8, which a unit file must be.")
    return value


def optional_text(option: str, value: str | None) -> str | None:
    return text(option, value) if value else None


def host_path(option: str, value: str | None) -> str | None:
    if value and not value.startswith("/"):
        raise BadInput(f"{option}: {value[:60]!r} is not an absolute path on the host.")
    return optional_text(option, value)


def optional(parse: Callable[[str, str], T], option: str, value: str | float | None) -> T | None:
    return None if value is None else parse(str(value), option)


def whole(option: str, value: Number, least: int = 1, most: int = 100_000) -> int | None:
    if value is None:
        return None
    if not re.fullmatch(r" *[0-9]{1,9} *", str(value)) or not least <= int(value) <= most:
        raise BadInput(f"{option}: {str(value)[:60]!r} is no whole number from {least} to {most}.")
    return int(value)


def one_of(option: str, value: str | None, choices: Sequence[str]) -> str | None:
    if value is not None and value.lower() not in choices:
        raise BadInput(f"{option}: {value[:60]!r} is unknown.", f"Use {', '.join(choices)}.")
    return value and value.lower()


def address(value: str) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if value == "localhost" else value.strip("[]")))
    except ValueError:
        raise BadInput(
            f"--bind: {value[:60]!r} is not an IP address.", "Use 127.0.0.1, or 0.0.0.0 for all."
        ) from None


def interface(value: str | None) -> str | None:
    """Its name on every host, or the subnet that it is in."""
    if value and "/" in value:
        try:
            return str(ipaddress.IPv4Network(value, strict=False))
        except ValueError:
            raise BadInput(f"--interface: {value[:60]!r} is not an IPv4 subnet.") from None
    return optional_text("--interface", value)


def indexes(value: str | Sequence[int] | None) -> tuple[int, ...]:
    words = value.split(",") if isinstance(value, str) else value or ()
    return tuple(sorted({whole("--gpus", word, 0, 1023) or 0 for word in words}))


def engine_words(given: Sequence[str]) -> tuple[str, ...]:
    """Each is split as a shell would, and nothing in it is expanded."""
    try:
        words = tuple(w for part in given for w in shlex.split(text("--engine-args", part)))
    except ValueError as error:
        raise BadInput(f"--engine-args: {error}.", "Quote it as you would for a shell.") from None
    if len(words) > MOST_WORDS:
        raise BadInput(f"--engine-args: The limit is {MOST_WORDS} words.")
    for flag, _ in flags.uses(words):
        if fix := _SECRET_FLAGS.get(flags.dashed(flag)):
            raise BadInput(f"--engine-args: {flag} would show a secret to the whole host.", fix)
    return words


def variables(given: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The plain ones and the secret ones. A bare name takes its value from this environment."""
    found = {}
    for entry in given:
        name, equals, value = text("--env", entry).partition("=")
        if variable_problem(name):
            raise BadInput("--env: Write NAME=VALUE or NAME, in letters, digits and _.")
        if name in (*MASKS, "CUDA_DEVICE_ORDER"):
            raise BadInput(f"--env: fleet sets {name} itself.", "Use --gpus.")
        if not equals and name not in os.environ:
            raise BadInput(f"--env: {name} is not set here.", f"Export it, or write {name}=VALUE.")
        found[name] = value if equals else text("--env", os.environ[name])
    secrets = {name: value for name, value in found.items() if _SECRET_NAME.search(name)}
    return {name: value for name, value in found.items() if name not in secrets}, secrets
