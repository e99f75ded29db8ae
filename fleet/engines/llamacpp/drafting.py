"""The second context that speculative decoding opens: a draft model's, or the model's own MTP."""

from collections.abc import Sequence
from dataclasses import replace

from fleet.engines.llamacpp.cache import cache_bytes
from fleet.engines.llamacpp.compute import compute_bytes
from fleet.engines.llamacpp.placement import in_main_memory, on_gpus, output_device
from fleet.engines.memory import Device, PlannedShape
from fleet.models.description import Model
from fleet.quantities import MIB


def draft_mib(model: Model, devices: Sequence[Device], shape: PlannedShape) -> list[float]:
    """On each device, and last in main memory beside GPUs. Its context is the model's."""
    found, gpu = [0.0] * (len(devices) + 1), devices[0].is_gpu
    if not (model.draft or (shape.mtp and model.draft_layers)):
        return found
    own = shape.having(kv_type=shape.draft_kv_type, mtp=False, draft_tokens=None)
    if model.draft:
        own = own.having(gpu_layers=shape.draft_gpu_layers, moe_cache_mib=0)
        own = own.having(cpu_moe=0, cpu_ffn=0, override_tensor=())
        usages = on_gpus(model.draft, devices, own) if gpu else (in_main_memory(model.draft, own),)
        # The process and its driver's context are the model's.
        for index, usage in enumerate(usages):
            found[index] = usage.total - usage.overhead
        return found
    head = replace(model, layers=model.draft_layers, tensors=())
    size = sum(cache_bytes(head, own)) + compute_bytes(head, own, gpu=gpu, has_output=True)
    found[output_device(model, devices, shape) if gpu else 0] = size / MIB
    return found
