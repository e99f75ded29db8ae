"""Where llama.cpp puts each layer, with its weights and its cache."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from fleet.engines.llamacpp.cache import cache_bytes, since, state_bytes
from fleet.engines.llamacpp.compute import compute_bytes, late_bytes
from fleet.engines.memory import Device, PlannedShape, Usage
from fleet.models.description import Model
from fleet.quantities import MIB

_HOST = -1
_OUTPUT_GOES_FIRST = 7407
_PROCESS_MIB = 64


def in_main_memory(model: Model, shape: PlannedShape) -> Usage:
    return Usage(
        weights=(model.loaded_size + model.projector_size) / MIB,
        kv_cache=sum(cache_bytes(model, shape)) / MIB,
        state=sum(state_bytes(layer, shape) for layer in model.layers) / MIB,
        compute=compute_bytes(model, shape, gpu=False, has_output=True) / MIB
        + _projector_compute_mib(model, shape),
        overhead=_PROCESS_MIB,
    )


def on_gpus(model: Model, gpus: Sequence[Device], shape: PlannedShape) -> tuple[Usage, ...]:
    """The usage of each GPU, and last the host's."""
    *homes, output_home = _homes(len(model.layers), gpus, shape)
    weights = _weights(model, homes, output_home, len(gpus), shape)
    cache, state = [0] * len(weights), [0] * len(weights)
    for home, layer, size in zip(homes, model.layers, cache_bytes(model, shape), strict=True):
        cache[home] += size
        state[home] += state_bytes(layer, shape)
    pipelined = len(gpus) > 1 and _HOST not in homes and not shape.cpu_moe
    usages = [
        Usage(*(size / MIB for size in own)) for own in zip(weights, cache, state, strict=True)
    ]
    others, last = (
        compute_bytes(model, shape, gpu=True, has_output=has, pipelined=pipelined) / MIB
        for has in (False, True)
    )
    late = late_bytes(model, shape) / MIB
    for index, gpu in enumerate(gpus):
        # For a long prompt, the first GPU also does the work of whatever is on the host.
        compute = last if index == max(output_home, 0) else others
        usages[index] += Usage(compute=compute, overhead=_runtime_mib(gpu) + late)
    usages[0] += Usage(model.projector_size / MIB, compute=_projector_compute_mib(model, shape))
    return tuple(usages)


def _homes(layers: int, gpus: Sequence[Device], shape: PlannedShape) -> list[int]:
    """The GPU of each layer and then of the output, in proportion to free memory."""
    offloaded = layers + 1 if shape.gpu_layers is None else min(shape.gpu_layers, layers + 1)
    first = max(layers + since(shape, _OUTPUT_GOES_FIRST) - offloaded, 0)
    bounds = list(accumulate(max(gpu.free_mib, 1) for gpu in gpus))
    return [
        bisect_right(bounds, bounds[-1] * (index - first) / offloaded)
        if first <= index < first + offloaded
        else _HOST
        for index in range(layers + 1)
    ]


def _weights(
    model: Model, homes: Sequence[int], output_home: int, gpus: int, shape: PlannedShape
) -> list[int]:
    weights = [0] * (gpus + 1)
    for index, (home, (dense, experts)) in enumerate(zip(homes, model.layer_sizes, strict=True)):
        weights[home] += dense
        weights[_HOST if index < shape.cpu_moe else home] += experts
    embedding = model.sizes.get("embedding", 0)
    inputs = embedding + model.sizes.get("lookup", 0)
    weights[output_home] += max(model.loaded_size - sum(weights) - inputs, 0)
    weights[_HOST] += inputs
    if model.tied and output_home != _HOST:
        weights[output_home] += embedding
    return weights


def _projector_compute_mib(model: Model, shape: PlannedShape) -> float:
    """The largest in the recorded boots."""
    if not model.projector_size:
        return 0
    return 250 if shape.flash_attention else 4700


def _runtime_mib(gpu: Device) -> float:
    """The driver's context and the scratch pools, which are larger on larger cards."""
    return 200 + 0.004 * gpu.total_mib
