"""Tensor parallelism: which divisions are legal, and what each rank then holds."""

from fleet.engines.memory import Device, PlannedShape
from fleet.models.description import EXPERT_ROLES, Model, Role
from fleet.quantities import round_up

_ON_EVERY_RANK: tuple[Role, ...] = ("latent", "small", "lookup")
_VOCABULARY_PADDING = 64
_LARGE_CARD_MIB = 70 * 1024
_HUGE_CARD_MIB = 160 * 1024
_SAMPLER_BYTES = 14.1
"""For each logit, fitted to the recorded boots: the sampler's copies, its sort and its indexes."""


def split_problem(model: Model, count: int) -> str | None:
    if count == 1:
        return None
    if model.heads % count:
        return f"{model.heads} attention heads do not divide by {count}"
    for heads in {layer.kv_heads for layer in model.layers} - {0}:
        if heads % count and count % heads:
            return f"{heads} KV heads neither divide by {count} nor divide it"
    if (vocabulary := round_up(model.vocabulary, _VOCABULARY_PADDING)) % count:
        return f"the vocabulary of {vocabulary} does not divide by {count}"
    scheme = model.quantization
    # Experts that alone are quantized are padded to fit.
    group = 1 if scheme.experts_only else scheme.group or 1
    downs = [t for t in model.tensors if t.role == "down" and t.parameters]
    dense = {model.feed_forward: any(t.size < 2 * t.parameters for t in downs)} if downs else {}
    for width, quantized in (*dense.items(), (model.expert_feed_forward, True)):
        if width % count:
            return f"the feed-forward width of {width} does not divide by {count}"
        if quantized and width % (count * group):
            return f"{width} / {count} is no multiple of {scheme.name}'s group of {group}"
    return None


def rank_weight_bytes(model: Model, ranks: int) -> float:
    kv_ranks = ranks if model.latent else min(ranks, model.kv_heads or ranks)
    total = 0.0
    for role, size in model.sizes.items():
        if role in _ON_EVERY_RANK:
            total += size
        elif role in ("key", "value"):
            total += size / kv_ranks
        elif role in EXPERT_ROLES:
            total += size / ranks * _expert_padding(model, ranks)
        elif role != "unused":
            total += size / ranks
    return total


def sampler_bytes(model: Model, device: Device, shape: PlannedShape) -> float:
    sequences = shape.max_sequences or (1024 if _is_large(device) else 256)
    return 0 if model.encoder else _SAMPLER_BYTES * model.vocabulary * sequences


def batched_tokens(device: Device) -> int:
    """vLLM's default."""
    if device.is_gpu and device.total_mib >= _HUGE_CARD_MIB:
        return 16384
    return 8192 if _is_large(device) else 2048


def activation_bytes(model: Model, device: Device, shape: PlannedShape) -> float:
    """The peak of the profiling run, with vLLM's default limits where the shape has none."""
    column = 2 * (shape.batched_tokens or batched_tokens(device))
    widest = max(model.feed_forward, model.expert_feed_forward)
    forward = column * (3 * widest / (shape.tensor_parallel or 1) + 4 * model.hidden)
    sampling = sampler_bytes(model, device, shape) + 2.5 * column * model.hidden
    return max(forward, sampling) + 2 * column * model.active_experts * model.hidden


def _is_large(device: Device) -> bool:
    modest = "A100" in device.name or "GB10" in device.name
    return device.is_gpu and device.total_mib >= _LARGE_CARD_MIB and not modest


def _expert_padding(model: Model, ranks: int) -> float:
    """MXFP4 kernels round both sides of an expert up."""
    if not (model.quantization.experts_only and model.expert_feed_forward):
        return 1
    width = max(model.expert_feed_forward // ranks, 1)
    return round_up(width, 128) / width * round_up(model.hidden, 256) / model.hidden
