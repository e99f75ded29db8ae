"""Starting ATOM's OpenAI server, in the spellings that every release accepts."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from fleet.engines import flags
from fleet.engines.atom import gemm
from fleet.engines.launcher import Build, EngineCommand, Launcher, ServerSpec, Words, valued
from fleet.engines.memory import Device
from fleet.host.command import Outcome
from fleet.models.description import Model
from fleet.rendering import TEMPLATES

_ONLINE = {"FP8": "ptpc_fp8", "MXFP4": "mxfp4"}
_ONLINE_ON = {"gfx942": ("FP8",), "gfx950": ("FP8", "MXFP4")}


class AtomLauncher(Launcher):
    program = "python3"
    module = "atom.entrypoints"
    images = ("rocm/atom", "rocm/atom-dev")
    rank = 0
    takes = frozenset(
        {"gpu", "backend", "batch", "no_fp8_cache", "tensor_parallel", "slots", "kv_type"}
        | {"gpu_memory_utilization", "gemm", "gemm_csv"}
    )
    backends = ("rocm",)
    managed = {
        "--model": "--model",
        "--port": "--server-port --port",
        "--bind": "--host",
        "--context-length": "--max-model-len",
        "--slots": "--max-num-seqs",
        "--kv-type": "--kv-cache-dtype",
        "--gemm": "ATOM_USE_TRITON_GEMM ATOM_FP8_BLOCKSCALE_WEIGHT_PRESHUFFLE",
        "--quant": "--online-quant-config",
        "--tensor-parallel": "--tensor-parallel-size -tp",
        "--gpu-memory-utilization": "--gpu-memory-utilization",
    }
    stop_signal = "SIGINT"
    boot_timeout_s = 2700
    fatal = "proc died|Memory access fault|HSA_STATUS_ERROR|Not enough memory for KV cache"
    fatal += "|Per-request cache tensor"
    uses_spare_port = True
    observe = staticmethod(gemm.observe)

    def probes(self, program: str, model: str | None, tables: Words) -> Mapping[str, Words]:
        source = (TEMPLATES / "engines" / "atom_probe.py").read_text()
        return {"install": (program, "-c", source, model or "", *tables)}

    def read_build(self, outcomes: Mapping[str, Outcome]) -> Build:
        outcome = outcomes["install"]
        report = re.search(r"(?m)^fleet: (\{.*\})$", outcome.output)
        if not report:
            return Build(flags.cannot_run(self.program, outcome) or flags.last_output_line(outcome))
        found = json.loads(report[1])
        return Build(
            runs_on=frozenset({"amd"}),
            architectures=frozenset(found["architectures"]) or None,
            features=frozenset(found["features"]),
            details={"tables": tuple(gemm.GemmTable(**table) for table in found["tables"])},
        )

    def quantizations(self, build: Build, model: Model, device: Device) -> Words:
        if "--online_quant_config" not in build.features:
            return ()
        stored, possible = model.quantization, _ONLINE_ON.get(device.architecture or "", ())
        if stored.block_scaled:
            return tuple(name for name in possible if name != stored.name)
        return possible if stored.is_float else ()

    def cache_types(self, model: Model, device: Device) -> tuple[str | None, ...]:
        if device.architecture not in _ONLINE_ON:
            return (None,)
        # ATOM's recipes and CI run their FP8 and FP4 checkpoints with an FP8 cache.
        return (None, "fp8") if model.quantization.is_float else ("fp8", None)

    def launch(self, spec: ServerSpec) -> EngineCommand:
        shape, has = spec.shape, spec.build.features
        words = valued(
            ("--model", spec.path),
            ("--served-model-name", "--served-model-name" in has and spec.served_name),
            ("--host", spec.bind),
            ("--server-port", spec.port),
            # Its ranks meet here, and the default would collide with a second ATOM's.
            ("--port", spec.spare_port),
            ("-tp", len(spec.devices)),
            ("--max-model-len", shape.context_per_slot),
            ("--max-num-seqs", spec.sequences),
            ("--gpu-memory-utilization", shape.gpu_memory_utilization),
            ("--kv_cache_dtype", shape.kv_type),
            ("--online_quant_config", shape.quantization and _online(shape.quantization)),
        )
        argv = (spec.program, "-m", "atom.entrypoints.openai_server", *words)
        notes = ("--batch needs no flag: ATOM always batches.",) if spec.options.batch else ()
        return replace(gemm.choose(spec), words=argv, notes=notes)


def _online(quantization: str) -> str:
    config = {
        "global_quant_config": _ONLINE[quantization],
        "exclude_layer": ["lm_head", "*.gate.*"],
    }
    return json.dumps(config, separators=(",", ":"))


LAUNCHER = AtomLauncher()
