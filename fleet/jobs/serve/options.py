"""The options of serve. They are parsed before any host is contacted."""

import ipaddress
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from fleet.errors import BadInput
from fleet.jobs import options as shared
from fleet.jobs.options import (
    JobOption,
    JobOptions,
    Parser,
    duration,
    one_of,
    repeated,
    share,
    strings,
    switch,
    tokens,
    value,
)

if TYPE_CHECKING:
    from fleet.inventory.schema import Install
    from fleet.records.serving import Serving
    from fleet.values import EngineName

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_IN_PLACE_OF = {
    "--api-key": "Put the key in a file on the host, and give --api-key-file.",
    "--hf-token": "Use --env HF_TOKEN.",
    "-hft": "Use --env HF_TOKEN.",
}
_SUFFIX = r"(-\d{5}-of-\d{5})?\.(gguf|safetensors|apr)$"
MOST_WORDS = 256
_GPU_LATENCY_S = 30
_CPU_LATENCY_S = 120


def service_name(given: str | None, model: str = "") -> str:
    """It becomes part of a unit's name and of a path."""
    if given is None:
        stem = re.sub(_SUFFIX, "", PurePosixPath(model).name.partition("?")[0])
        return re.sub(r"[^a-z0-9_.]+", "-", stem.lower()).strip("-_.")[:64] or "model"
    if not re.fullmatch(_NAME, given):
        raise BadInput(
            f"--name: {given[:70]!r} cannot be part of a unit's name.",
            "Use up to 64 letters, digits, dots, dashes and underscores, a letter or digit first.",
        )
    return given


def _text(raw: object, flag: str) -> str:
    from fleet.inventory.names import text_problem

    if problem := text_problem(text := str(raw)):
        raise BadInput(f"{flag}: {problem}")
    if re.search("[\ud800-\udfff]", text):
        raise BadInput(f"{flag}: The text is not UTF-8, which a unit file must be.")
    return text


def _optional_text(raw: object, flag: str) -> str | None:
    return _text(raw, flag) or None


def _host_path(raw: object, flag: str) -> str | None:
    if raw and not str(raw).startswith("/"):
        raise BadInput(f"{flag}: {str(raw)[:60]!r} is not an absolute path on the host.")
    return _optional_text(raw, flag)


def _host_paths(raw: object, flag: str) -> tuple[str, ...]:
    return tuple(filter(None, (_host_path(path, flag) for path in strings(raw))))


def _whole(least: int = 1, most: int = 100_000) -> Parser[int]:
    def parse(raw: object, flag: str) -> int:
        if not re.fullmatch(r" *[0-9]{1,9} *", text := str(raw)) or not least <= int(text) <= most:
            raise BadInput(f"{flag}: {text[:60]!r} is not a whole number from {least} to {most}.")
        return int(text)

    return parse


def _engine(text: str, flag: str) -> str | None:
    from fleet.engines import engine_named

    return engine_named(text).name if text else None


def _address(text: str, flag: str) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if text == "localhost" else text.strip("[]")))
    except ValueError:
        raise BadInput(
            f"{flag}: {text[:60]!r} is not an IP address.", "Use 127.0.0.1, or 0.0.0.0 for all."
        ) from None


def _interface(text: str, flag: str) -> str | None:
    """The interface's name on every host, or the subnet that it is in."""
    if "/" not in text:
        return _optional_text(text, flag)
    try:
        return str(ipaddress.IPv4Network(text, strict=False))
    except ValueError:
        raise BadInput(f"{flag}: {text[:60]!r} is not an IPv4 subnet.") from None


def _gpu_indexes(raw: str | Sequence[int], flag: str) -> tuple[int, ...]:
    words = raw.split(",") if isinstance(raw, str) else strings(raw)
    return tuple(sorted({_whole(0, 1023)(word, flag) for word in words}))


def _engine_words(raw: object, flag: str) -> tuple[str, ...]:
    """Each value is split as a shell would split it, and nothing in it is expanded."""
    from fleet.engines import flags
    from fleet.host.command import SECRET_FLAG

    try:
        words = tuple(word for part in strings(raw) for word in shlex.split(_text(part, flag)))
    except ValueError as error:
        raise BadInput(f"{flag}: {error}.", "Quote it as you would for a shell.") from None
    if len(words) > MOST_WORDS:
        raise BadInput(f"{flag}: The limit is {MOST_WORDS} words.")
    for used, _ in flags.uses(words):
        if SECRET_FLAG.fullmatch(name := flags.dashed(used)):
            fix = _IN_PLACE_OF.get(name, "Put it in a file on the host that --config names.")
            raise BadInput(f"{flag}: {used} would show a secret to the whole host.", fix)
    return words


def _variables(raw: object, flag: str) -> dict[str, str]:
    """A bare name takes its value from this process's environment."""
    from fleet.host.gpus.masks import MASKS
    from fleet.inventory.names import variable_problem

    found = {}
    for entry in strings(raw):
        name, equals, text = _text(entry, flag).partition("=")
        if variable_problem(name):
            raise BadInput(f"{flag}: Write NAME=VALUE or NAME, in letters, digits and _.")
        if name in (*MASKS, "CUDA_DEVICE_ORDER"):
            raise BadInput(f"{flag}: fleet sets {name} itself.", "Use --gpus.")
        if not equals and name not in os.environ:
            raise BadInput(f"{flag}: {name} is not set here.", f"Export it, or write {name}=VALUE.")
        found[name] = text if equals else _text(os.environ[name], flag)
    return found


class KeptSecrets(NamedTuple):
    """The secrets of a service that is being amended. Only its host knows their values."""

    file: str | None = None
    key: bool = False
    """Keep the API key, even if the key's file has changed since."""


class ServeRunOptions(JobOptions):
    """Options for this one run. The host does not store them."""

    host = repeated(
        "The host's name in the inventory, or any SSH destination. "
        "Repeat it to spread one model over several, with vLLM."
    )
    group = repeated("A group in the inventory, for all of its hosts together.")
    bake_s = shared.BAKE
    allow_slower = shared.ALLOW_SLOWER
    yes = shared.YES
    inventory = shared.INVENTORY


class StoredServeOptions(JobOptions):
    """The host stores these by keyword, and `serve` without --model reuses them."""

    model = value(
        "A name on the hub, as org/repo or org/repo:Q4_K_M, or a path on the host. "
        "Without it, the model that --name names is changed and keeps its other options.",
        _text,
        unset="",
    )
    engine = value("atom, vllm, sglang, llamacpp or apr. Default: the first that can.", _engine)
    task = value(
        "generate, embed or rerank. Default: what the model's files show.",
        one_of("generate", "embed", "rerank"),
    )
    name = value(
        "The service's name. Default: the model's.", lambda raw, _: service_name(raw), unset=""
    )
    port = value("Default: the first free one from 8000.", _whole(1, 65535))
    bind = value("The address to listen on.", _address, default="127.0.0.1")
    api_key_file = value("A file on the host whose first line is the API key.", _host_path)
    context_length = value(
        "Tokens for one request, as 32k. Default: the longest that fits.", tokens
    )
    gpus: JobOption[tuple[int, ...]] = value(
        "The cards to choose from, as 0,1, numbered as nvidia-smi or amd-smi does.",
        _gpu_indexes,
        unset=(),
    )
    tensor_parallel = value(
        "The number of ranks. Default: the smallest that leaves 32k tokens.", _whole()
    )
    pipeline_parallel = value(
        "On several hosts: the number of stages. Default: one for each.", _whole(1, 512)
    )
    interface = value(
        "On several hosts: where ranks talk, as eth1 or 10.0.0.0/24. "
        "Default: the fastest private subnet that they share.",
        _interface,
    )
    quant = value("fp8, fp4 or none; for a GGUF repository, the file, as Q4_K_M.", _optional_text)
    kv_type = value("The KV cache's type. Default: full precision where it fits.", _optional_text)
    slots = value("Requests that are served at once.", _whole())
    gpu_layers = value("llama.cpp: the layers to put on GPUs.", _whole())
    gpu_memory_utilization = value(
        "vLLM, SGLang and ATOM: the share of each card. Default: 0.9, or SGLang's own.", share
    )
    gemm = value("ATOM: triton or asm. Default: by the cards and CK.", one_of("triton", "asm"))
    gemm_csv = value(
        "ATOM: a tuned table on the host, to load as well. Repeatable.", _host_paths, default=()
    )
    gpu = switch("Put all of the model on GPUs, or refuse.")
    no_gpu = switch("Serve from main memory.")
    backend = value("cpu, cuda, rocm or wgpu.", one_of("cpu", "cuda", "rocm", "wgpu"))
    batch = switch("Batch requests.")
    no_cors = switch("Allow no cross-origin requests.")
    no_metrics = switch("Turn metrics off.")
    trace = switch("Trace inference.")
    trace_level = value("apr: how much to trace.", _optional_text)
    profile = switch("apr: profile requests.")
    otlp_endpoint = value("Where to send traces.", _optional_text)
    no_fp8_cache = switch("Keep caches out of FP8.")
    args = value(
        "More words for the engine, as '--threads 4'. Repeatable.",
        _engine_words,
        default=(),
        keyword="engine_args",
        dashed=True,
    )
    variables = value(
        "NAME=VALUE for the engine, or NAME to pass on yours. Repeatable.",
        _variables,
        default=(),
        keyword="env",
    )
    scope = value("system or user. Default: system where sudo allows it.", one_of("system", "user"))
    models_dir = value(
        "The folder on the host for downloads. Default: the hub's cache.", _host_path
    )
    boot_timeout_s = value(
        "How long a boot may take. Default: 10m, 30m for vLLM and SGLang, 45m for ATOM.", duration
    )
    max_latency_s = value(
        "The longest that 32 tokens may take. Default: 30s, or 2m on a CPU.", duration
    )


class ServeOptions(StoredServeOptions, ServeRunOptions):
    hosts: tuple[str, ...] = ()
    """By rank, where there are several."""
    kept = KeptSecrets()

    def __init__(self, **given: Any) -> None:
        from fleet.engines.launcher import EngineOptions
        from fleet.host.command import holds_secret
        from fleet.records.shape import Shape

        super().__init__(**given)
        self.name = self.name or service_name(None, self.model)
        self.extras = EngineOptions(**{n: getattr(self, n) for n in EngineOptions.model_fields})
        self.shape = Shape(
            context_per_slot=self.context_length,
            tensor_parallel=self.tensor_parallel,
            slots=self.slots,
            kv_type=self.kv_type,
            gpu_layers=self.gpu_layers,
            gpu_memory_utilization=self.gpu_memory_utilization,
        )
        # A secret whose value is None keeps the value that the host has.
        self.secrets: Mapping[str, str | None] = {
            name: text for name, text in self.variables.items() if holds_secret(name, text)
        }
        self.env = {name: text for name, text in self.variables.items() if name not in self.secrets}
        # An empty --api-key-file says that the service is meant to lose its key.
        self.drops_key = given.get("api_key_file") == ""
        if self.on_cpu and (self.needs_gpu or self.gpus or self.gpu_layers):
            raise BadInput(
                "The options ask both for a GPU and for none.",
                "Drop --no-gpu and --backend cpu, or --gpu, --gpus, --gpu-layers and --backend.",
            )
        if self.no_fp8_cache and (self.kv_type or "").lower().startswith("fp8"):
            raise BadInput("--no-fp8-cache contradicts --kv-type.", "Give one of them.")

    def _is_unset(self, option: JobOption[Any], raw: object) -> bool:
        """An empty value takes an option back when a model is amended. Otherwise it is parsed."""
        return raw is None or (raw == "" and not self.given.get("model"))

    def on_hosts(self, names: Sequence[str]) -> Self:
        if len(names) == 1 and (self.pipeline_parallel or self.interface):
            raise BadInput("--pipeline-parallel and --interface need more than one --host.")
        if len(names) > 1 and self.bake_s:
            raise BadInput("--bake needs one --host: several could not undo a change together.")
        if self.gpus and (self.tensor_parallel or 0) > len(self.gpus) * len(names):
            raise BadInput(f"--tensor-parallel needs more than the {len(self.gpus)} in --gpus.")
        return self.having(hosts=tuple(names) if len(names) > 1 else ())

    @property
    def stored(self) -> dict[str, Any]:
        """The given options as the host stores them, without secrets."""
        given = {**self.given, "env": [f"{name}={text}" for name, text in self.env.items()]}
        return {key: _as_data(given[key]) for key in StoredServeOptions.declared if given.get(key)}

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

    def latency_limit_s(self, plan: "Serving") -> float:
        return self.patience_s(on_gpus=bool(plan.gpus) and not plan.offloaded)

    def patience_s(self, *, on_gpus: bool) -> float:
        return self.max_latency_s or (_GPU_LATENCY_S if on_gpus else _CPU_LATENCY_S)

    def digest(self, engines: "Mapping[EngineName, Install]") -> str:
        """Equal for the same command. A secret's value is compared on the host, not here."""
        import hashlib

        installs = [f"{e} {i.binary or i.venv or i.image}" for e, i in sorted(engines.items())]
        # Hosts store the digest, so these keys must never change. Unset values are left out.
        parts = {
            "model": self.model,
            "name": self.name,
            "engine": self.engine,
            "task": self.task,
            "port": self.port,
            "bind": self.bind,
            "gpus": self.gpus,
            "quant": self.quant,
            "context": self.shape.context_per_slot,
            "switches": self.engine_specific,
            "args": self.args,
            "env": self.env,
            "secrets": sorted(self.secrets),
            "scope": self.scope,
            "models_dir": self.models_dir,
            "installs": installs,
            "hosts": self.hosts,
            "pipeline_parallel": self.pipeline_parallel,
            "interface": self.interface,
        }
        given = {key: part for key, part in parts.items() if part}
        return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()


def _as_data(raw: object) -> object:
    if isinstance(raw, list | tuple):
        return list(map(_as_data, raw))
    return raw if isinstance(raw, int | float) else str(raw)
