"""How fast a model decodes: the roofline, and what to expect beneath it."""

from dataclasses import dataclass, replace
from typing import Literal

from fleet.capacity.cards import Card, card_of
from fleet.capacity.fit import Fit
from fleet.models.description import EXPERT_ROLES, Model, Role
from fleet.quantities import MIB
from fleet.records.plan import Roofline, Throughput

_NOT_READ: tuple[Role, ...] = ("lookup", "vision", "unused")
# Chosen to match public llama.cpp figures: docs/plan.md gives the error.
_OF_BANDWIDTH = 0.88
_LAYER_S = 75e-6
# Guesses: a kernel's share of the peak, and the two all-reduces of a layer.
_OF_COMPUTE = 0.5
_ALL_REDUCE_S = 30e-6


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


def active_parameters(model: Model) -> int:
    routed = sum(t.parameters for t in model.tensors if t.role in EXPERT_ROLES)
    return round(model.parameters - routed * (1 - _experts_read(model, 1)))


def roofline(fit: Fit) -> Roofline:
    single, batch = _step(fit.having(slots=1)), _step(fit)
    card, slots = _slowest(fit), fit.shape.slots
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


def throughput(fit: Fit, measured: MeasuredRate | None = None) -> Throughput:
    card, slots = _slowest(fit), fit.shape.slots
    if not (card or measured):
        return Throughput(batch_size=slots)
    scale = 1.0
    if measured:
        then = fit.having(slots=1, context_per_slot=measured.depth, kv_type=measured.kv_type)
        scale = measured.decode_tps * _cost(_step(then), card)
    single = scale / _cost(_step(fit.having(slots=1)), card)
    # Without a card's peak, nothing says where a batch stops gaining.
    known = slots == 1 or (card and card.tflops)
    batched = slots * scale / _cost(_step(fit), card) if known else None
    return Throughput(
        single_decode_tps=_rounded(single),
        batched_tps=_rounded(batched),
        batch_size=slots,
        basis="measured" if measured else "estimated",
    )


def _cost(step: _Step, card: Card | None) -> float:
    """Seconds; for an unknown card, only something in proportion to them."""
    if card is None:
        return step.read
    reading = step.read / (_OF_BANDWIDTH * card.bandwidth_gbps * 1e9)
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
    return _Step(
        read=max(weights / ranks + _cache_read(fit) * shape.slots, 1),
        flop=max(2 * (multiplied + attended) * shape.slots / ranks, 1),
        latency_s=len(model.layers) * (_LAYER_S + _ALL_REDUCE_S * (ranks > 1)),
    )


def _cache_read(fit: Fit) -> float:
    """The bytes of cache and state that one slot reads. A window is read, not its allocation."""
    context, total = fit.shape.context_per_slot, 0.0
    for window in {layer.window for layer in fit.model.layers}:
        layers = tuple(
            replace(one, window=None) for one in fit.model.layers if one.window == window
        )
        part = replace(fit, model=replace(fit.model, layers=layers, tensors=()))
        found = part.having(slots=1, context_per_slot=_seen(window, context)).footprint
        usage = found.all_devices + found.host
        total += usage.kv_cache * _seen(window, context) / found.context + usage.state
    return total * MIB / fit.ranks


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
    on_host = fit.shape.cpu_moe or (layers is not None and layers <= len(fit.model.layers))
    cards = [card for device in fit.devices if (card := card_of(device))]
    if on_host or len(cards) < len(fit.devices):
        return None
    return min(cards, key=lambda card: card.bandwidth_gbps)


def _rounded(rate: float | None) -> float | None:
    return None if rate is None else float(f"{rate:.4g}")
