"""What apr allocates for a model. All but the weights follow apr's own planner, unmeasured."""

from collections.abc import Sequence

from fleet.engines.memory import (
    Device,
    Footprint,
    MemoryModel,
    PlannedShape,
    Usage,
    unknown_choice,
    with_recipe,
)
from fleet.models.description import Model
from fleet.quantities import MIB

_GPU_OVERHEAD_MIB = 512
_ELEMENT_BYTES = {"f16": 2, "f32": 4}


class AprMemory(MemoryModel):
    formats = ("apr", "gguf", "safetensors")
    splits_tensors = False
    smaller_quantizations = ("Q6_K", "Q4_K_M")

    def prepare(self, model: Model, quantization: str | None) -> Model:
        return with_recipe(model, quantization, "apr")

    def kv_type(self, model: Model, name: str | None) -> str:
        if (kind := (name or "f16").lower()) not in _ELEMENT_BYTES:
            raise unknown_choice("--kv-type", kind, "apr", _ELEMENT_BYTES)
        return kind

    def footprint(self, model: Model, devices: Sequence[Device], shape: PlannedShape) -> Footprint:
        width = sum(one.kv_heads * (one.key_length + one.value_length) for one in model.layers)
        state = sum(one.conv_state + one.ssm_state for one in model.layers)
        tokens = shape.context_per_slot * shape.sequences
        usage = Usage(
            weights=model.loaded_size / MIB,
            kv_cache=width * _ELEMENT_BYTES[shape.kv_type or "f16"] * tokens / MIB,
            state=4 * state * shape.slots / MIB,
            compute=4 * model.hidden * shape.context_per_slot / MIB,
            overhead=_GPU_OVERHEAD_MIB if devices[0].is_gpu else 0,
        )
        return Footprint((usage, *[Usage()] * (len(devices) - 1)), shape.context_per_slot, False)

    def split_problem(self, model: Model, count: int, shape: PlannedShape) -> str | None:
        return "apr uses one GPU" if count > 1 else None

    def counts(self, available: int) -> Sequence[int]:
        return (1,)


MEMORY = AprMemory()
