"""What ATOM allocates for a model."""

from fleet.engines.atom.commandline import MOST_RANKS
from fleet.engines.flags import Arguments, Option
from fleet.engines.memory import Device, PlannedShape, unknown_choice
from fleet.engines.paged import PagedMemory
from fleet.host.command import Command
from fleet.models.description import Model
from fleet.quantities import MIB

_CLASSES = """
    DeepseekV3ForCausalLM DeepseekV32ForCausalLM DeepseekV4ForCausalLM Glm4MoeForCausalLM
    GlmMoeDsaForCausalLM GptOssForCausalLM KimiK25ForConditionalGeneration
    KimiK3ForConditionalGeneration LlamaForCausalLM MiMoV2FlashForCausalLM MiMoV2ForCausalLM
    MiniMaxM2ForCausalLM MiniMaxM3SparseForCausalLM MiniMaxM3SparseForConditionalGeneration
    Mistral3ForConditionalGeneration MistralForCausalLM MixtralForCausalLM Qwen3ForCausalLM
    Qwen3MoeForCausalLM Qwen3NextForCausalLM Qwen3_5ForConditionalGeneration
    Qwen3_5MoeForCausalLM Qwen3_5MoeForConditionalGeneration
"""
CLASSES = frozenset(_CLASSES.split())
"""What ATOM's server loaded in August 2026."""

_ONLINE = Option(("--online_quant_config",))
_KV_TYPES = {"auto": "bf16", "bf16": "bf16", "bfloat16": "bf16", "f16": "bf16", "fp8": "fp8"}
_SCALE_BYTES = 4
_SAFETY = 0.02
_SEQUENCES = 512


class AtomMemory(PagedMemory):
    title = "ATOM"

    def kv_type(self, model: Model, name: str | None) -> str:
        if (kind := (name or "auto").lower()) not in _KV_TYPES:
            raise unknown_choice("--kv-type", kind, self.title, ("bf16", "fp8"))
        return _KV_TYPES[kind]

    def cache_bytes(self, model: Model, shape: PlannedShape, tokens: int) -> int:
        element, total = self.element_bytes(shape), 0
        for layer in model.layers:
            head = layer.key_length * element
            head += 0 if model.latent else layer.value_length * element + 2 * _SCALE_BYTES
            held = min(layer.window or tokens, tokens) if model.compressed else tokens
            total += self.local_heads(layer, shape) * head * held
            total += sum(c.key_length * element * tokens // c.ratio for c in layer.side_caches)
        return total * shape.sequences

    def state_bytes(self, model: Model, shape: PlannedShape) -> float:
        """Reserved first, for every sequence that it may run, in the model's own type."""
        element = 4 if model.architecture == "kimi_linear" else 2
        one = sum(
            2 * layer.conv_state + element * layer.ssm_state + 4 * layer.compressor_state
            for layer in model.layers
        )
        return one * (shape.max_sequences or shape.slots) / (shape.tensor_parallel or 1)

    def most_sequences(self, model: Model, shape: PlannedShape, pool_mib: float) -> int | None:
        if not model.recurrent:
            return None
        spare = pool_mib * MIB - self.cache_bytes(model, shape, shape.context_per_slot)
        one = self.state_bytes(model, shape.having(max_sequences=1))
        return max(int((spare + self.state_bytes(model, shape)) // one), 0)

    def overhead_mib(self, model: Model, device: Device, ranks: int) -> float:
        return self.amd_overhead_mib(ranks) + _SAFETY * device.total_mib

    def split_problem(self, model: Model, count: int, shape: PlannedShape) -> str | None:
        if count // shape.pipeline_parallel > MOST_RANKS:
            return f"ATOM uses at most {MOST_RANKS} GPUs"
        return super().split_problem(model, count, shape)

    def load_problem(self, model: Model, device: Device) -> str | None:
        if device.vendor not in ("amd", None):
            return "ATOM runs only on AMD GPUs"
        if model.classes and not CLASSES.intersection(model.classes):
            return f"ATOM cannot load {model.classes[0]}"
        return None

    def start_problem(self, device: Device, shape: PlannedShape) -> None:
        """ATOM starts beside other processes: see the ceiling."""

    def ceiling_mib(self, device: Device, shape: PlannedShape) -> float:
        """Other processes' memory counts against its share."""
        others = device.total_mib - device.free_mib
        return max(device.total_mib * self.utilization(shape) - others, 0)

    def tuned(self, shape: PlannedShape, command: Command) -> PlannedShape:
        online = Arguments.of(command).text(_ONLINE) or ""
        scheme = "MXFP4" if "mxfp4" in online else "FP8" if "fp8" in online else None
        shape = super().tuned(shape, command)
        return shape.having(quantization=scheme, max_sequences=shape.max_sequences or _SEQUENCES)


MEMORY = AtomMemory()
