"""What apr allocates for a model. All but the weights follow apr's own planner, unmeasured."""

from collections.abc import Sequence

from fleet.engines.memory import Device, Footprint, MemoryModel, Request, Usage, unknown_choice
from fleet.models.description import Model
from fleet.models.recipes import RECIPES, recipe_named, requantized
from fleet.quantities import MIB

_GPU_OVERHEAD_MIB = 512
_ELEMENT_BYTES = {"f16": 2, "f32": 4}


class AprMemory(MemoryModel):
    formats = ("apr", "gguf", "safetensors")
    splits_tensors = False
    smaller_quantizations = ("Q6_K", "Q4_K_M")

    def prepare(self, model: Model, quantization: str | None) -> Model:
        if quantization is None or quantization.upper() == model.quantization.name:
            return model
        if (recipe := recipe_named(quantization)) is None:
            raise unknown_choice("--quant", quantization, "apr", RECIPES)
        return requantized(model, recipe)

    def kv_type(self, model: Model, name: str | None) -> str:
        if (kind := (name or "f16").lower()) not in _ELEMENT_BYTES:
            raise unknown_choice("--kv-type", kind, "apr", _ELEMENT_BYTES)
        return kind

    def footprint(self, model: Model, devices: Sequence[Device], request: Request) -> Footprint:
        width = sum(one.kv_heads * (one.key_length + one.value_length) for one in model.layers)
        state = sum(one.conv_state + one.ssm_state for one in model.layers)
        tokens = request.context * (1 if request.shared_pool else request.slots)
        usage = Usage(
            weights=model.loaded_size / MIB,
            kv_cache=width * _ELEMENT_BYTES[request.kv_type or "f16"] * tokens / MIB,
            state=4 * state * request.slots / MIB,
            compute=4 * model.hidden * request.context / MIB,
            overhead=_GPU_OVERHEAD_MIB if devices[0].is_gpu else 0,
        )
        return Footprint((usage, *[Usage()] * (len(devices) - 1)), request.context, False)

    def split_problem(self, model: Model, count: int) -> str | None:
        return "apr uses one GPU" if count > 1 else None

    def counts(self, available: int) -> Sequence[int]:
        return (1,)


MEMORY = AprMemory()
