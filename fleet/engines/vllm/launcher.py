"""Starting `vllm serve`."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from fleet.engines.launcher import (
    Build,
    EngineCommand,
    Launcher,
    Setup,
    Switches,
    Words,
    managing,
    valued,
)
from fleet.engines.memory import Device
from fleet.host.command import Outcome
from fleet.models.description import Model

_TORCH_VERSION = "import importlib.metadata as m; print('torch', m.version('torch'))"
_BUILT_FOR = {"cpu": "cpu", "rocm": "amd", "cu": "nvidia"}
_FP8_ON_AMD = ("gfx942", "gfx950")
_FP8_FROM_CAPABILITY = 7.5


class VllmLauncher(Launcher):
    program = "vllm"
    images = ("vllm/vllm-openai", "vllm/vllm-openai-rocm", "rocm/vllm")
    rank = 1
    takes = frozenset(
        {"gpu", "no_gpu", "backend", "batch", "no_cors", "no_metrics", "trace", "otlp_endpoint"}
        | {"no_fp8_cache", "api_key_file", "tensor_parallel", "slots", "kv_type"}
        | {"gpu_memory_utilization"}
    )
    managed = managing(
        {
            "--model": "--model",
            "--port": "--port",
            "--bind": "--host",
            "--context-length": "--max-model-len",
            "--slots": "--max-num-seqs",
            "--kv-type": "--kv-cache-dtype",
            "--quant": "--quantization -q",
            "--tensor-parallel": "--tensor-parallel-size -tp",
            "--gpu-memory-utilization": "--gpu-memory-utilization",
        }
    )
    key_variable = "VLLM_API_KEY"
    boot_timeout_s = 1800
    fatal = "Engine core initialization failed"

    def probes(self, program: str, switches: Switches, model: str | None) -> Mapping[str, Words]:
        """Importing vLLM takes many seconds, and the name of its torch says what it runs on."""
        return {"torch": (str(PurePosixPath(program).with_name("python3")), "-c", _TORCH_VERSION)}

    def read_build(self, outcomes: Mapping[str, Outcome]) -> Build:
        built = re.search(r"(?m)^torch \S+\+(cpu|rocm|cu)", outcomes["torch"].output)
        return Build(runs_on=frozenset({_BUILT_FOR[built[1]]}) if built else None)

    def quantizations(self, build: Build, model: Model, device: Device) -> Words:
        return ("FP8",) if model.quantization.is_float and _has_fp8(device) else ()

    def cache_types(self, model: Model, device: Device) -> tuple[str | None, ...]:
        return (None, "fp8") if _has_fp8(device) else (None,)

    def launch(self, setup: Setup) -> EngineCommand:
        request, switches = setup.request, setup.switches
        words = valued(
            ("--served-model-name", setup.served_name),
            ("--host", setup.bind),
            ("--port", setup.port),
            ("--tensor-parallel-size", len(setup.devices)),
            ("--max-model-len", request.context),
            ("--max-num-seqs", switches.slots),
            ("--gpu-memory-utilization", request.utilization if setup.on_gpu else None),
            ("--kv-cache-dtype", request.kv_type),
            ("--quantization", request.quantization and request.quantization.lower()),
            ("--allowed-origins", switches.no_cors and "[]"),
            ("--disable-log-stats", switches.no_metrics),
            ("--enable-log-requests", switches.trace),
            ("--otlp-traces-endpoint", switches.otlp_endpoint),
        )
        # Its processes otherwise find each other on the host's outward address.
        env = {"VLLM_HOST_IP": "127.0.0.1"}
        if not setup.on_gpu:
            env["VLLM_CPU_KVCACHE_SPACE"] = str(math.floor(setup.cache_mib / 1024) + 1)
        return EngineCommand(
            (setup.program, "serve", setup.path, *words), env, notes=tuple(_notes(switches))
        )


def _has_fp8(device: Device) -> bool:
    architecture = device.architecture or ""
    if re.fullmatch(r"\d+\.\d+", architecture):
        return float(architecture) >= _FP8_FROM_CAPABILITY
    return architecture in _FP8_ON_AMD


def _notes(switches: Switches) -> Iterator[str]:
    if switches.batch:
        yield "--batch needs no flag: vLLM always batches."
    if switches.no_metrics:
        yield "--no-metrics stops vLLM's statistics. /metrics still answers, without them."
    if switches.trace:
        yield "--trace writes every request to the log."


LAUNCHER = VllmLauncher()
