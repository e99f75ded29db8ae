"""How fast a model decodes: the roofline, and what to expect beneath it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fleet.capacity.cards import Card, card_of
from fleet.capacity.fit import Fit
from fleet.models.description import EXPERT_ROLES, Model, Role
from fleet.quantities import MIB
from fleet.records.plan import Basis, Roofline, Throughput

_NOT_READ: tuple[Role, ...] = ("lookup", "vision", "unused")
# Chosen to match public llama.cpp figures: docs/plan.md gives the error.
_OF_BANDWIDTH = 0.88
_LAYER_S = 75e-6
# Guesses: a kernel's share of the peak, and the two all-reduces of a layer.
_OF_COMPUTE = 0.5
_ALL_REDUCE_S = 30e-6
_UNPACK_S = 64e-12
"""For one multiprocessor and one element of a quantized cache. Fitted to one rate, on an H200."""
_SHALLOW = 512
_NEAR_TOKENS, _NEAR_SHARE = 2048, 0.2


@dataclass(frozen=True)
class MeasuredRate:
    """One stream, decoding after a prompt of `depth` tokens."""

    decode_tps: float
    depth: int
    kv_type: str | None
    disturbed: bool = False
    """Other work or live traffic may have slowed it."""


@dataclass(frozen=True)
class _Step:
    """The work of one token for every slot, with each slot full, on the devices' critical path."""

    read: float
    flop: float
    latency_s: float
    cache_read: float
    unpacked: float
    """Elements of a quantized cache, once for each query head that reads them."""


def active_parameters(model: Model) -> int:
    routed = sum(t.parameters for t in model.tensors if t.role in EXPERT_ROLES)
    return round(model.parameters - routed * (1 - _experts_read(model, 1)))


def roofline(fit: Fit) -> Roofline:
    card, slots, batch = _slowest(fit), fit.shape.slots, _step(fit)
    single = _step(fit.having(slots=1)) if slots > 1 else batch
    by_memory = slots * card.bandwidth_gbps * 1e9 / batch.read if card else None
    by_compute = slots * card.tflops * 1e12 / batch.flop if card and card.tflops else None
    bottleneck: Literal["memory", "compute"] | None = None
    if by_memory and by_compute:
        bottleneck = "memory" if by_memory <= by_compute else "compute"
    return Roofline(
        bandwidth_gbps=card.bandwidth_gbps if card else None,
        peak_tflops=card.tflops if card else None,
        bandwidth_ceiling_tps=_rounded(by_memory),
        compute_ceiling_tps=_rounded(by_compute),
        bottleneck=bottleneck,
        read_per_token_mib=round(single.read * fit.ranks / MIB, 2),
        gflop_per_token=round(single.flop * fit.ranks / 1e9, 3),
    )


def throughput(fit: Fit, rates: Sequence[MeasuredRate] = ()) -> Throughput:
    card, slots, depth = _slowest(fit), fit.shape.slots, fit.shape.context_per_slot
    if fit.model.encoder or not (card or rates):
        return Throughput(batch_size=slots)
    rates = [rate for rate in rates if not rate.disturbed] or rates
    rates = [rate for rate in rates if rate.kv_type == fit.shape.kv_type] or rates
    shallow = min(
        depth, *(rate.depth for rate in rates if rate.depth <= _NEAR_TOKENS), _NEAR_TOKENS
    )
    shallow = shallow if rates else min(depth, _SHALLOW)
    deep_s, basis = _seconds(fit, depth, rates)
    shallow_s, shallow_basis = _seconds(fit, shallow, rates)
    # Without a card's peak, nothing says where a batch stops gaining.
    known = slots == 1 or (card and card.tflops)
    longer = _cost(_step(fit), card) / _cost(_step(fit.having(slots=1)), card) if slots > 1 else 1
    return Throughput(
        single_decode_tps=_rounded(1 / deep_s),
        batched_tps=_rounded(slots / (deep_s * longer) if known else None),
        batch_size=slots,
        basis=basis,
        shallow_decode_tps=_rounded(1 / shallow_s),
        shallow_depth=shallow,
        shallow_basis=shallow_basis,
        disturbed=any(rate.disturbed for rate in rates),
    )


def _seconds(fit: Fit, depth: int, rates: Sequence[MeasuredRate]) -> tuple[float, Basis]:
    """For one token of one stream. A rate says little of another depth or cache type."""
    card = _slowest(fit)

    def cost(depth: int, kv_type: str | None) -> float:
        return _cost(_step(fit.having(slots=1, context_per_slot=depth, kv_type=kv_type)), card)

    here = cost(depth, fit.shape.kv_type)
    if not rates:
        return here, "estimated"
    nearest = _middle(rates, min((rate.depth for rate in rates), key=lambda d: abs(d - depth)))
    farthest = _middle(rates, max((r.depth for r in rates), key=lambda d: abs(d - nearest.depth)))
    there, taken = cost(nearest.depth, nearest.kv_type), 1 / nearest.decode_tps
    measured = nearest.kv_type == fit.shape.kv_type and _is_near(depth, nearest.depth)
    basis: Basis = "measured" if measured else "estimated"
    span, slower = cost(farthest.depth, farthest.kv_type) - there, 1 / farthest.decode_tps - taken
    if span * slower > 0 and not _is_near(farthest.depth, nearest.depth):
        slope = slower / span
    else:
        # Depth adds its own time. Without a card's bandwidth, only a proportion is known.
        slope = 1 if card else taken / there
    return max(taken + slope * (here - there), taken * min(here / there, 1) / 2), basis


def _middle(rates: Sequence[MeasuredRate], depth: int) -> MeasuredRate:
    alike = sorted((r for r in rates if r.depth == depth), key=lambda rate: rate.decode_tps)
    return alike[(len(alike) - 1) // 2]


def _is_near(depth: int, other: int) -> bool:
    return abs(depth - other) <= max(_NEAR_TOKENS, _NEAR_SHARE * other)


def _cost(step: _Step, card: Card | None) -> float:
    """Seconds; for an unknown card, only something in proportion to them."""
    if card is None:
        return step.read
    bandwidth = _OF_BANDWIDTH * card.bandwidth_gbps * 1e9
    unpacking = step.unpacked * _UNPACK_S / card.multiprocessors
    reading = step.read / bandwidth + max(unpacking - step.cache_read / bandwidth, 0)
    computing = step.flop / (_OF_COMPUTE * card.tflops * 1e12) if card.tflops else 0
    return max(reading, computing) + step.latency_s


def _step(fit: Fit) -> _Step:
    model, shape, ranks = fit.model, fit.shape, fit.ranks
    experts = _experts_read(model, shape.slots)
    shares = dict.fromkeys(_NOT_READ, 0.0) | dict.fromkeys(EXPERT_ROLES, experts)
    shares["embedding"] = model.tied
    weights = sum(size * shares.get(role, 1) for role, size in model.sizes.items())
    shares |= dict.fromkeys(EXPERT_ROLES, _experts_read(model, 1))
    multiplied = sum(tensor.parameters * shares.get(tensor.role, 1) for tensor in model.tensors)
    attended = sum(
        layer.heads
        * (layer.key_length + layer.value_length)
        * _seen(layer.window, shape.context_per_slot)
        for layer in model.layers
        if layer.kv_heads
    )
    cache = _cache_read(fit) * shape.slots
    return _Step(
        cache_read=cache,
        unpacked=attended * shape.slots if fit.memory.attends_slowly(shape) else 0,
        read=max(weights / ranks + cache, 1),
        flop=max(2 * (multiplied + attended) * shape.slots / ranks, 1),
        latency_s=len(model.layers) * (_LAYER_S + (_ALL_REDUCE_S if ranks > 1 else 0)),
    )


def _cache_read(fit: Fit) -> float:
    """The bytes of cache and state that one slot reads. A window is read, not its allocation."""
    context, model = fit.shape.context_per_slot, fit.model
    total = sum(2 * c.key_length * context / c.ratio for a in model.layers for c in a.side_caches)
    fit = fit.having(slots=1, pipeline_parallel=1, mtp=False, draft_tokens=None)
    for window in {layer.window for layer in model.layers}:
        layers = tuple(
            replace(one, window=None, side_caches=())
            for one in model.layers
            if one.window == window
        )
        part = replace(model, layers=layers, tensors=(), adapter_tensors=(), draft=None)
        shape = fit.shape.having(context_per_slot=_seen(window, context))
        found = fit.memory.footprint(part, fit.devices[:1], shape)
        usage = found.all_devices + found.host
        total += (usage.kv_cache * _seen(window, context) / found.context + usage.state) * MIB
    return total if model.latent else total / min(fit.ranks, model.kv_heads or fit.ranks)


def _seen(window: int | None, context: int) -> int:
    return min(window or context, context)


def _experts_read(model: Model, tokens: int) -> float:
    """The share of the experts that at least one of so many tokens is routed to."""
    if not 0 < model.active_experts < model.experts:
        return 1
    return 1 - (1 - model.active_experts / model.experts) ** tokens


def _slowest(fit: Fit) -> Card | None:
    """None also where some layers run on the host, whose bandwidth is unknown."""
    layers = fit.shape.gpu_layers
    on_host: object = fit.shape.cpu_moe or (layers is not None and layers <= fit.model.blocks)
    on_host = on_host or fit.shape.cpu_ffn or fit.shape.override_tensor or not fit.shape.kv_offload
    cards = [card for device in fit.devices if (card := card_of(device))]
    if on_host or len(cards) < len(fit.devices):
        return None
    return min(cards, key=lambda card: card.bandwidth_gbps)


def _rounded(rate: float | None) -> float | None:
    return None if rate is None else float(f"{rate:.4g}")
