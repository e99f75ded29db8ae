"""What llama-server allocates for a model."""

from collections.abc import Sequence
from dataclasses import replace

from fleet.engines.llamacpp.builds import build_of
from fleet.engines.llamacpp.cache import CACHE_TYPES, PADDING, cache_types, cells_of
from fleet.engines.llamacpp.compute import ERAS
from fleet.engines.llamacpp.fit_params import FitParams
from fleet.engines.llamacpp.overrides import gpus_named
from fleet.engines.llamacpp.placement import draft_mib, in_main_memory, on_gpus
from fleet.engines.memory import (
    Companions,
    Device,
    Footprint,
    MemoryModel,
    PlannedShape,
    SizingTool,
    Usage,
    unknown_choice,
    with_recipe,
)
from fleet.host.command import Command
from fleet.models.description import Model, Tensor

_PROMPT_CACHE, _PROMPT_CACHE_MIB = 6723, 8192
_FAST_ON_CUDA = ("F32", "F16", "BF16", "Q8_0", "Q4_0")
# Of the Transformers families, only these get a shorter cache for a sliding window.
_SLIDING_FAMILIES: tuple[str, ...] = ("gemma", "gpt_oss", "cohere2", "llama4", "olmo3", "exaone4")
_SLIDING_FAMILIES += ("deepseek_v4", "deepseek_ref", "mimo_v2", "step3p")
_GGUF_NAMES = {
    "embedding": "token_embd", "output": "output", "query": "attn_q", "key": "attn_k",
    "value": "attn_v", "attention_output": "attn_output", "up": "ffn_up", "down": "ffn_down",
    "experts_up": "ffn_up_exps", "experts_down": "ffn_down_exps", "mixer": "ssm_in",
}  # fmt: skip


class LlamaMemory(MemoryModel):
    formats = ("gguf",)
    splits_tensors = False
    context_step = PADDING
    options = (
        *("gpu_layers", "cpu_moe", "micro_batch", "flash_attention"),
        *("swa_full", "shared_pool", "build", "cpu_ffn", "override_tensor", "kv_offload"),
        *("moe_cache_mib", "mtp", "draft_tokens", "split_mode"),
    )
    smaller_kv_types = ("q8_0", "q4_0")
    smaller_quantizations = ("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M")
    sizing_tool: SizingTool | None = FitParams()
    eras = ERAS
    build_of = staticmethod(build_of)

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
        self.kv_type(model, shape.draft_kv_type)
        if devices[0].is_gpu:
            usages = on_gpus(model, devices, shape)
        else:
            usages = (in_main_memory(model, shape), Usage())
        drafts = draft_mib(model, devices, shape)
        *own, host = (u + Usage(draft=mib) for u, mib in zip(usages, drafts, strict=True))
        return Footprint(tuple(own), context, model.understood, host)

    def split_problem(self, model: Model, count: int, shape: PlannedShape) -> str | None:
        if (named := gpus_named(shape)) > count:
            return f"the tensor overrides need {named} GPUs"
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

    def prompt_cache_mib(self, shape: PlannedShape) -> float:
        return _PROMPT_CACHE_MIB if (shape.build or _PROMPT_CACHE) >= _PROMPT_CACHE else 0

    def attends_slowly(self, shape: PlannedShape) -> bool:
        return any(kind.block > 1 for kind in cache_types(shape))

    # A plan that is given no command starts faster without the readers of a command line.
    def companions(self, command: Command) -> Companions:
        from fleet.engines.llamacpp import tuning

        return tuning.companions(command)

    def tuned(self, shape: PlannedShape, command: Command) -> PlannedShape:
        from fleet.engines.llamacpp import tuning

        return tuning.tuned(shape, command)

    def unmodelled(self, command: Command) -> str | None:
        from fleet.engines.llamacpp import tuning

        return tuning.unmodelled(command)


def _converted(model: Model) -> Model:
    """Conversion to GGUF leaves a vision tower to a file of its own."""
    slides = model.architecture.startswith(_SLIDING_FAMILIES)
    return replace(
        model,
        layers=tuple(layer if slides else replace(layer, window=None) for layer in model.layers),
        tensors=tuple(_renamed(tensor) for tensor in model.tensors if tensor.role != "vision"),
    )


def _renamed(tensor: Tensor) -> Tensor:
    name = _GGUF_NAMES.get(tensor.role, "other")
    name += "_shexp" if tensor.name.startswith("shared_") else ""
    block = "" if tensor.layer is None else f"blk.{tensor.layer}."
    return replace(tensor, name=f"{block}{name}.weight")


MEMORY = LlamaMemory()
