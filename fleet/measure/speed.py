"""How long a request takes on a server of a known speed."""

from dataclasses import dataclass, replace

from fleet.measure.qualify import cache_bits
from fleet.models.description import EXPERT_ROLES, Model
from fleet.records.census import Arm
from fleet.records.load import LoadPlan

_REQUEST_S = 0.01
_ATTENTION_EFFICIENCY = 0.6
"""Against the layers' matrix products. From one fill of 124,505 tokens on an H200."""
_SLOWER_ON_CPU, _SLOWER_QUANTIZED = 4, 3
"""Attention on a CPU, and there again with a quantized cache. From llama.cpp on the lab."""
_USUAL_DOUBLING = 16_000


@dataclass(frozen=True)
class Speed:
    """Tokens a second, with a prompt of this length."""

    prefill_tps: float
    decode_tps: float
    prompt_tokens: int = 0
    quantized_cache: bool = False

    def times(self, factor: float) -> "Speed":
        return replace(
            self, prefill_tps=self.prefill_tps * factor, decode_tps=self.decode_tps * factor
        )


@dataclass(frozen=True)
class Work:
    """What the probes' length depends on, besides speed."""

    context: int
    """Of one slot."""
    slots: int = 1
    filled_slots: int = 1
    drift_depth: int = 0
    prompts: int = 0
    sees_images: bool = False
    load: LoadPlan | None = None
    doubling: float = _USUAL_DOUBLING
    """The depth at which a token takes twice as long as the first."""
    generates: bool = True
    on_cpu: bool = False
    quantized_cache: bool = False

    def attention(self, depth: float, *, quantized: bool) -> float:
        """What it costs a token at this depth, as a share of the weights' cost."""
        slower = _SLOWER_ON_CPU * (_SLOWER_QUANTIZED if quantized else 1) if self.on_cpu else 1
        return depth * slower / self.doubling

    def request_s(self, speed: Speed, read: float, written: float, cached: float = 0) -> float:
        """The seconds to read and write this many tokens, after those that are cached."""
        measured = self.attention(speed.prompt_tokens, quantized=speed.quantized_cache)
        token_s = 1 / speed.prefill_tps / (1 + measured / 2)
        step_s = max(1 / speed.decode_tps - measured * token_s, 0.5 / speed.decode_tps)
        tokens = read + written
        attention = self.attention(cached + tokens / 2, quantized=self.quantized_cache)
        return _REQUEST_S + (read + tokens * attention) * token_s + written * step_s


def doubling_depth(model: Model) -> float:
    """Where attention costs as much as the weights. A sliding window's cost stops growing."""
    active = model.active_experts / model.experts if model.experts else 1
    shares = dict.fromkeys(("embedding", "output", "vision", "unused"), 0.0)
    shares |= dict.fromkeys(EXPERT_ROLES, active)
    weights = sum(tensor.parameters * shares.get(tensor.role, 1) for tensor in model.tensors)
    full = [layer for layer in model.layers if layer.kv_heads and not layer.window]
    attention = sum(layer.heads * (layer.key_length + layer.value_length) for layer in full)
    return max(1, _ATTENTION_EFFICIENCY * weights / max(1, attention))


def is_quantized(arm: Arm) -> bool:
    return cache_bits(arm) < 16


def speed_of(arm: Arm) -> Speed | None:
    rate = arm.probes.get("rate")
    if not (rate and rate.prefill_tps and rate.decode_tps):
        return None
    medians = rate.prefill_tps.median, rate.decode_tps.median
    return Speed(*medians, rate.depth_tokens or 0, is_quantized(arm)) if all(medians) else None
