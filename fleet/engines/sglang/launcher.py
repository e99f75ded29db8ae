"""Starting `sglang serve`."""

from collections.abc import Iterator, Mapping

from fleet.engines import pytorch
from fleet.engines.flags import Option
from fleet.engines.interpreter import python_beside
from fleet.engines.launcher import Build, EngineCommand, Launcher, ServerSpec, Words, valued
from fleet.engines.memory import Device
from fleet.engines.sglang import options
from fleet.engines.sglang.memory import default_share
from fleet.host.command import Outcome
from fleet.models.description import Model
from fleet.rendering import TEMPLATES

_FP8_WEIGHTS_FROM, _FP8_CACHE_FROM = 8.0, 8.0


def _spelt(*named: Option) -> str:
    return " ".join(flag for option in named for flag in option.spellings)


class SglangLauncher(Launcher):
    program = "sglang"
    images = ("lmsysorg/sglang",)
    rank = 2
    takes = frozenset(
        {"gpu", "no_gpu", "backend", "batch", "no_metrics", "trace", "otlp_endpoint"}
        | {"no_fp8_cache", "api_key_file", "tensor_parallel", "slots", "kv_type"}
        | {"gpu_memory_utilization"}
    )
    needs = {"api_key_file": "python"}
    managed = {
        "--model": _spelt(options.MODEL),
        "--port": _spelt(options.PORT),
        "--bind": _spelt(options.BIND),
        "--context-length": _spelt(options.CONTEXT),
        "--slots": _spelt(options.SLOTS),
        "--kv-type": _spelt(options.KV_TYPE),
        "--quant": _spelt(options.QUANTIZATION),
        "--tensor-parallel": _spelt(options.RANKS),
        "--gpu-memory-utilization": _spelt(options.SHARE),
        "--gpus or --no-gpu": _spelt(options.DEVICE, options.FIRST_GPU, options.GPU_STEP),
        "--api-key-file": _spelt(options.API_KEY),
    }
    # SGLang has no variable for its key. Every service's secrets already hold it under this name.
    key_variable = "VLLM_API_KEY"
    boot_timeout_s = 1800

    def probes(self, program: str, model: str | None, tables: Words) -> Mapping[str, Words]:
        return {"torch": pytorch.version_probe(program, "sglang")}

    def read_build(self, outcomes: Mapping[str, Outcome]) -> Build:
        said = outcomes["torch"]
        return Build(
            runs_on=pytorch.built_for(said),
            features=frozenset({"python"} if pytorch.version_of("sglang", said) else ()),
        )

    def quantizations(self, build: Build, model: Model, device: Device) -> Words:
        able = model.quantization.is_float and pytorch.has_fp8(device, _FP8_WEIGHTS_FROM)
        return ("FP8",) if able else ()

    def cache_types(self, model: Model, device: Device) -> tuple[str | None, ...]:
        return (None, "fp8_e4m3") if pytorch.has_fp8(device, _FP8_CACHE_FROM) else (None,)

    def launch(self, spec: ServerSpec) -> EngineCommand:
        shape, asked = spec.shape, spec.options
        # Left to itself, it also allows for what its own version needs, and for images.
        chosen = shape.gpu_memory_utilization != default_share(spec.devices[0], shape)
        words = valued(
            ("--served-model-name", spec.served_name),
            ("--host", spec.bind),
            ("--port", spec.port),
            ("--tp-size", len(spec.devices)),
            ("--context-length", shape.context_per_slot),
            ("--max-running-requests", spec.sequences),
            ("--mem-fraction-static", spec.on_gpu and chosen and shape.gpu_memory_utilization),
            ("--kv-cache-dtype", shape.kv_type),
            ("--quantization", shape.quantization and shape.quantization.lower()),
            ("--enable-metrics", not asked.no_metrics),
            ("--enable-cache-report", True),
            ("--log-requests", asked.trace),
            ("--enable-trace", bool(asked.otlp_endpoint)),
            ("--otlp-traces-endpoint", asked.otlp_endpoint),
        )
        # Its processes otherwise find each other on the host's outward address.
        env = {"SGLANG_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
        if not spec.on_gpu:
            env["SGLANG_USE_CPU_ENGINE"] = "1"
            # It would take most of the free memory for its cache, and spin on a core while idle.
            words += ("--device", "cpu", "--max-total-tokens", str(shape.context_per_slot))
            words += ("--sleep-on-idle",)
        program: Words = (spec.program,)
        files = {}
        if spec.has_api_key:
            program = (python_beside(spec.program), f"{spec.folder}/{options.KEY_SCRIPT}")
            files[options.KEY_SCRIPT] = (TEMPLATES / "engines/sglang_with_key.py").read_text()
        return EngineCommand(
            (*program, "serve", spec.path, *words), env, files, notes=tuple(_notes(spec))
        )


def _notes(spec: ServerSpec) -> Iterator[str]:
    yield "SGLang also opens a port for PyTorch on every address, whatever --bind says."
    if spec.options.batch:
        yield "--batch needs no flag: SGLang always batches."
    if spec.options.trace:
        yield "--trace writes every request to the log."


LAUNCHER = SglangLauncher()
