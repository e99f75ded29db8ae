"""What llama-server allocates for a model."""

from collections.abc import Sequence
from dataclasses import replace

from fleet.engines.commandline import Option
from fleet.engines.flags import Arguments
from fleet.engines.llamacpp import options
from fleet.engines.llamacpp.cache import CACHE_TYPES, PADDING, cache_types, cells_of
from fleet.engines.llamacpp.placement import in_main_memory, on_gpus
from fleet.engines.memory import (
    Device,
    Footprint,
    MemoryModel,
    PlannedShape,
    unknown_choice,
    with_recipe,
)
from fleet.host.command import Command
from fleet.models.description import Model
from fleet.models.fields import MOST_LAYERS

_FULL_WINDOW = Option(("--swa-full",), "LLAMA_ARG_SWA_FULL")
_DEFAULT_SLOTS = 4
_FAST_ON_CUDA = ("F32", "F16", "BF16", "Q8_0", "Q4_0")
# Of the Transformers families, only these get a shorter cache for a sliding window.
_SLIDING_FAMILIES = ("gemma", "gpt_oss", "cohere2", "llama4", "olmo3", "exaone4")


class LlamaMemory(MemoryModel):
    formats = ("gguf",)
    splits_tensors = False
    context_step = PADDING
    options = (
        *("gpu_layers", "cpu_moe", "micro_batch", "flash_attention"),
        *("swa_full", "shared_pool", "build"),
    )
    smaller_kv_types = ("q8_0", "q4_0")
    smaller_quantizations = ("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M")

    def prepare(self, model: Model, quantization: str | None) -> Model:
        converted = model if model.format == "gguf" else _converted(model)
        return with_recipe(converted, quantization, "llama.cpp")

    def kv_type(self, model: Model, name: str | None) -> str:
        kinds = (name or "f16").lower().replace("fp16", "f16").replace("fp32", "f32").split("/")
        if len(kinds) > 2 or not set(kinds) <= set(CACHE_TYPES):
            raise unknown_choice("--kv-type", name or "", "llama.cpp", CACHE_TYPES)
        return "/".join(dict.fromkeys(kinds))

    def footprint(self, model: Model, devices: Sequence[Device], shape: PlannedShape) -> Footprint:
        cells = cells_of(shape)
        context = cells.full // (1 if shape.shared_pool else cells.sequences)
        if not devices[0].is_gpu:
            return Footprint((in_main_memory(model, shape),), context, model.known)
        *gpus, host = on_gpus(model, devices, shape)
        return Footprint(tuple(gpus), context, model.known, host)

    def split_problem(self, model: Model, count: int) -> str | None:
        too_many = count > len(model.layers) + 1
        return f"{len(model.layers)} layers cannot fill {count} GPUs" if too_many else None

    def quantization_problem(self, model: Model, device: Device, shape: PlannedShape) -> str | None:
        key, value = cache_types(shape)
        if value.block > 1 and not shape.flash_attention:
            return f"a {value.name.lower()} V cache needs flash attention"
        if model.latent and key != value:
            return "an MLA model needs one type for K and V"
        for layer in model.layers:
            for kind, length in ((key, layer.key_length), (value, layer.value_length)):
                if layer.kv_heads and length % kind.block:
                    return f"a head of {length} is no multiple of {kind.name.lower()}'s block of 32"
        return None

    def risks(
        self, model: Model, devices: Sequence[Device], shape: PlannedShape
    ) -> tuple[str, ...]:
        key, value = cache_types(shape)
        slow = shape.flash_attention and (key != value or key.name not in _FAST_ON_CUDA)
        if slow and devices[0].vendor == "nvidia":
            return (f"stock CUDA builds have no flash attention kernel for {shape.kv_type}",)
        return ()

    def tuned(self, shape: PlannedShape, command: Command) -> PlannedShape:
        given = Arguments.of(command)
        if given.positive(options.SLOTS) is None:
            shape = shape.having(slots=_DEFAULT_SLOTS, shared_pool=True)
        layers = 0 if given.text(options.DEVICE) == "none" else given.integer(options.GPU_LAYERS)
        experts = given.positive(options.CPU_MOE_LAYERS) or 0
        sizes = (given.positive(options.MICRO_BATCH) or 512, given.positive(options.BATCH) or 2048)
        return shape.having(
            gpu_layers=None if layers is None or layers < 0 else layers,
            cpu_moe=MOST_LAYERS if _on(given, options.CPU_MOE) else experts,
            micro_batch=min(sizes),
            flash_attention=given.text(options.FLASH_ATTENTION) not in options.OFF,
            swa_full=_on(given, _FULL_WINDOW),
        )

    def unmodelled(self, command: Command) -> str | None:
        given = Arguments.of(command)
        moving = (options.TENSOR_OVERRIDE, options.NO_KV_OFFLOAD, options.RPC)
        return next((option.spellings[0] for option in moving if given.has(option)), None)


def _on(given: Arguments, option: Option) -> bool:
    return given.has(option) and given.text(option) not in options.OFF


def _converted(model: Model) -> Model:
    """Conversion to GGUF leaves a vision tower to a file of its own."""
    slides = model.architecture.startswith(_SLIDING_FAMILIES)
    return replace(
        model,
        layers=tuple(layer if slides else replace(layer, window=None) for layer in model.layers),
        tensors=tuple(tensor for tensor in model.tensors if tensor.role != "vision"),
    )


MEMORY = LlamaMemory()
