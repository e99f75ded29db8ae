"""Where llama.cpp puts each layer, with its weights and its cache."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from fleet.engines.llamacpp.cache import cache_bytes, rotation_bytes, since, state_bytes
from fleet.engines.llamacpp.compute import compute_bytes, late_bytes
from fleet.engines.llamacpp.overrides import HOST, moved
from fleet.engines.memory import Device, PlannedShape, Usage
from fleet.models.description import EXPERT_ROLES, Model, Tensor
from fleet.quantities import MIB

_OUTPUT_GOES_FIRST = 7407
_PROCESS_MIB = 64
_INPUTS = ("embedding", "lookup")


def in_main_memory(model: Model, shape: PlannedShape) -> Usage:
    adapters = sum(tensor.size for tensor in model.adapter_tensors)
    drafting = model.draft_layers_size if shape.mtp else 0
    return Usage(
        weights=(model.loaded_size + model.projector_size + adapters + drafting) / MIB,
        kv_cache=sum(cache_bytes(model, shape)) / MIB,
        state=sum(state_bytes(model, shape)) / MIB,
        compute=compute_bytes(model, shape, gpu=False, has_output=True) / MIB
        + _projector_compute_mib(model, shape),
        overhead=_PROCESS_MIB + rotation_bytes(model, shape) / MIB,
    )


def on_gpus(model: Model, gpus: Sequence[Device], shape: PlannedShape) -> tuple[Usage, ...]:
    """The usage of each GPU, and last the host's."""
    shares = _shares(gpus, shape)
    homes = _homes(model.blocks, shares, shape)
    elsewhere = moved(model, shape, len(gpus))
    weights = _weights(model, homes, elsewhere, len(gpus), shape)
    cache, state = [0] * len(weights), [0] * len(weights)
    sizes = zip(homes, cache_bytes(model, shape), state_bytes(model, shape), strict=False)
    for home, cached, kept in sizes:
        cache[home if shape.kv_offload else HOST] += cached
        state[home if shape.kv_offload else HOST] += kept
    usages = [
        Usage(*(size / MIB for size in own)) for own in zip(weights, cache, state, strict=True)
    ]
    if shape.split_mode in ("row", "tensor"):
        usages[:HOST] = _interleaved(usages[:HOST], shares, caches=shape.split_mode == "tensor")
    working = _working(model, gpus, homes, elsewhere, shape)
    for index, share in enumerate(shares):
        expert_cache = Usage(shape.moe_cache_mib * share / sum(shares))
        usages[index] += expert_cache + working[index] if share or weights[index] else Usage()
    usages[0] += Usage(model.projector_size / MIB, compute=_projector_compute_mib(model, shape))
    return tuple(usages)


def draft_mib(model: Model, devices: Sequence[Device], shape: PlannedShape) -> list[float]:
    """The second context that speculative decoding opens: a draft model's, or the model's MTP.

    Returns its size on each device, and last in main memory beside GPUs.
    """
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
    output_device = _homes(model.blocks, _shares(devices, shape), shape)[-1] if gpu else 0
    found[output_device] = size / MIB
    return found


def _working(
    model: Model,
    gpus: Sequence[Device],
    homes: Sequence[int],
    elsewhere: Sequence[tuple[Tensor, int]],
    shape: PlannedShape,
) -> list[Usage]:
    """What each GPU needs to run, beside what it stores."""
    whole = HOST not in homes and shape.kv_offload and not (shape.cpu_moe or elsewhere)
    pipelined = len(gpus) > 1 and whole and shape.split_mode in (None, "layer")
    on_host = [t.size for t, home in elsewhere if home == HOST and t.role not in _INPUTS]
    on_host += [t.size for t in model.tensors if t.role in EXPERT_ROLES] if shape.cpu_moe else []
    others, last = (
        compute_bytes(
            model,
            shape,
            gpu=True,
            has_output=has,
            pipelined=pipelined,
            copied=max(on_host, default=0),
        )
        for has in (False, True)
    )
    late, rotations = late_bytes(model, shape) / MIB, rotation_bytes(model, shape) / MIB
    return [
        Usage(
            # For a long prompt, the first GPU also does the work of whatever is on the host.
            compute=(last if index == max(homes[-1], 0) else others) / MIB,
            overhead=_runtime_mib(gpu) + late + rotations / len(gpus),
            growth=late,
        )
        for index, gpu in enumerate(gpus)
    ]


def _shares(gpus: Sequence[Device], shape: PlannedShape) -> list[float]:
    given = (1.0,) if shape.split_mode == "none" else shape.tensor_split[: len(gpus)]
    if any(given):
        return [*given, *[0.0] * (len(gpus) - len(given))]
    return [max(gpu.free_mib, 1) for gpu in gpus]


def _homes(blocks: int, shares: Sequence[float], shape: PlannedShape) -> list[int]:
    """The GPU of each block and then of the output, in proportion to the shares."""
    offloaded = blocks + 1 if shape.gpu_layers is None else min(shape.gpu_layers, blocks + 1)
    first = max(blocks + since(shape, _OUTPUT_GOES_FIRST) - offloaded, 0)
    bounds = list(accumulate(shares))
    return [
        bisect_right(bounds, bounds[-1] * (index - first) / offloaded)
        if first <= index < first + offloaded
        else HOST
        for index in range(blocks + 1)
    ]


def _weights(
    model: Model,
    homes: Sequence[int],
    elsewhere: Sequence[tuple[Tensor, int]],
    gpus: int,
    shape: PlannedShape,
) -> list[int]:
    def home_of(tensor: Tensor) -> int:
        routed = tensor.role in EXPERT_ROLES and (tensor.layer or 0) < shape.cpu_moe
        if routed or tensor.role in _INPUTS:
            return HOST
        return homes[-1 if tensor.layer is None else tensor.layer]

    weights = [0] * (gpus + 1)
    for index, (home, (dense, experts)) in enumerate(zip(homes, model.layer_sizes, strict=False)):
        weights[home] += dense
        weights[HOST if index < shape.cpu_moe else home] += experts
    inputs = sum(size for role, size in model.sizes.items() if role in _INPUTS)
    weights[homes[-1]] += max(model.loaded_size - sum(weights) - inputs, 0)
    weights[homes[-1]] += model.draft_layers_size if shape.mtp else 0
    weights[HOST] += inputs
    if model.tied and homes[-1] != HOST:
        weights[homes[-1]] += model.sizes.get("embedding", 0)
    for tensor, home in elsewhere:
        if tensor.role != "unused" or (tensor.drafts and shape.mtp):
            weights[home_of(tensor)] -= tensor.size
            weights[home] += tensor.size
    for tensor in model.adapter_tensors:
        weights[home_of(tensor)] += tensor.size
    return weights


def _interleaved(usages: Sequence[Usage], shares: Sequence[float], *, caches: bool) -> list[Usage]:
    """Each matrix is divided among the GPUs, rather than each layer given to one."""
    whole, parts = sum(usages, Usage()), ("weights", "kv_cache", "state")[: 3 if caches else 1]
    return [
        replace(usage, **{part: getattr(whole, part) * share / sum(shares) for part in parts})
        for usage, share in zip(usages, shares, strict=True)
    ]


def _projector_compute_mib(model: Model, shape: PlannedShape) -> float:
    """The largest in the recorded boots."""
    if not model.projector_size:
        return 0
    return 250 if shape.flash_attention else 4700


def _runtime_mib(gpu: Device) -> float:
    """The driver's context and the scratch pools, which are larger on larger cards."""
    return 200 + 0.004 * gpu.total_mib
