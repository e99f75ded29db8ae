"""Starting llama-server with a stated shape, in the spelling of the host's build."""

import re
from collections.abc import Mapping

from fleet.engines import flags
from fleet.engines.flags import Option
from fleet.engines.launcher import Build, EngineCommand, Launcher, ServerSpec, Words, valued
from fleet.engines.llamacpp import options
from fleet.engines.llamacpp.builds import build_of
from fleet.engines.llamacpp.gate import program_words
from fleet.engines.memory import Device
from fleet.host.command import Outcome
from fleet.models.description import Model

_EVERY_LAYER = 999
_FEATURES = {
    "fit-switch": r"--fit +\[?\(?on\b",
    "flash-switch": options.FLASH_SWITCH,
    "flash": r"--flash-attn\b",
    "jinja": r"--jinja\b",
    "cors": r"--cors-origins\b",
    "device": r"--device\b",
}
_VENDORS = {"CUDA": ("nvidia",), "ROCm": ("amd",), "Vulkan": ("nvidia", "amd")}


def _spelt(*group: Option) -> str:
    return " ".join(flag for option in group for flag in option.spellings)


def _server(program: str) -> Words:
    return program_words((program, "serve"))


class LlamaLauncher(Launcher):
    program = "llama-server"
    other_programs = ("llama",)
    images = ("ghcr.io/ggml-org/llama.cpp",)
    program_in_image = "/app/llama-server"
    rank = 2
    takes = frozenset(
        {"gpu", "no_gpu", "backend", "batch", "no_metrics", "trace", "no_fp8_cache"}
        | {"api_key_file", "slots", "kv_type", "gpu_layers", "no_cors"}
    )
    needs = {"no_cors": "cors"}
    managed = {
        "--model": _spelt(options.MODEL, options.HUB_MODEL, options.MODEL_URL),
        "--port": _spelt(options.PORT),
        "--bind": _spelt(options.BIND),
        "--context-length": _spelt(options.CONTEXT),
        "--slots": _spelt(options.SLOTS),
        "--kv-type": _spelt(options.K_TYPE, options.V_TYPE),
        "--gpu-layers": _spelt(options.GPU_LAYERS),
        "--gpus": _spelt(options.DEVICE),
        "--api-key-file": _spelt(options.API_KEY_FILE),
    }
    key_variable = options.API_KEY.variable
    private_caches = True
    offloads = True
    most_devices = 16
    tasks = ("generate", "embed", "rerank")
    batches_whole_inputs = True

    def probes(self, program: str, model: str | None, tables: Words) -> Mapping[str, Words]:
        server = _server(program)
        return {"help": (*server, "--help"), "devices": (*server, "--list-devices")}

    def read_build(self, outcomes: Mapping[str, Outcome]) -> Build:
        listing = outcomes.get("devices", Outcome(0, "")).output.partition("Available devices:")
        kinds = re.findall(r"(?m)^ +([A-Za-z]+)\d+: ", listing[2])
        vendors = {vendor for kind in kinds for vendor in _VENDORS.get(kind, ())}
        text = outcomes["help"].output
        return Build(
            problem=flags.cannot_run(self.program, outcomes["help"]),
            runs_on=frozenset({"cpu", *vendors}) if listing[1] else None,
            number=build_of(None, text),
            features=frozenset(name for name, sign in _FEATURES.items() if re.search(sign, text)),
        )

    def cache_types(self, model: Model, device: Device) -> tuple[str | None, ...]:
        return (None, "q8_0")

    def launch(self, spec: ServerSpec) -> EngineCommand:
        shape, asked, has = spec.shape, spec.options, spec.build.features
        k_type, _, v_type = (shape.kv_type or "f16").partition("/")
        v_type = v_type or k_type
        layers = _EVERY_LAYER if shape.gpu_layers is None else shape.gpu_layers
        # The plan counts on flash attention, which is off by default where the flag is bare.
        flash = spec.on_gpu or v_type not in options.PLAIN_V_TYPES
        task = spec.model.task
        batch = None if task == "generate" else shape.micro_batch
        words = valued(
            ("--model", spec.path),
            ("--alias", spec.served_name),
            ("--host", spec.bind),
            ("--port", spec.port),
            ("--ctx-size", shape.context_per_slot * shape.slots),
            ("--parallel", shape.slots),
            ("--embeddings", task == "embed"),
            ("--reranking", task == "rerank"),
            ("--batch-size", batch),
            ("--ubatch-size", batch),
            ("--cache-type-k", k_type),
            ("--cache-type-v", v_type),
            ("--flash-attn", flash and ("on" if "flash-switch" in has else "flash" in has)),
            ("--n-gpu-layers", layers if spec.on_gpu else None if "device" in has else 0),
            ("--n-cpu-moe", shape.cpu_moe or None),
            ("--device", not spec.on_gpu and "device" in has and "none"),
            ("--fit", "fit-switch" in has and "off"),
            ("--jinja", "jinja" in has and task == "generate"),
            ("--cont-batching", asked.batch),
            ("--cors-origins", asked.no_cors and "localhost"),
            ("--metrics", not asked.no_metrics),
            ("--verbose", asked.trace),
        )
        notes = ("--trace writes every prompt and reply to the log.",) if asked.trace else ()
        return EngineCommand((*_server(spec.program), *words), notes=notes)


LAUNCHER = LlamaLauncher()
