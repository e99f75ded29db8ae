"""How long each probe takes on a server of a known speed."""

from dataclasses import dataclass, replace
from math import sqrt

from fleet.errors import FleetError
from fleet.measure.probes.drift import DEEPEST
from fleet.measure.probes.texts import filler
from fleet.measure.qualify import cache_bits
from fleet.models.description import EXPERT_ROLES, Model
from fleet.records.census import Arm
from fleet.records.load import LoadPlan
from fleet.records.probes import ProbeResult
from fleet.service.http import ask
from fleet.service.state import ServiceState
from fleet.service.target import Target

_REQUEST_S = 0.01
_ATTENTION_EFFICIENCY = 0.6
"""Against the layers' matrix products. From one fill of 124,505 tokens on an H200."""
_SLOWER_ON_CPU, _SLOWER_QUANTIZED = 4, 3
"""Attention on a CPU, and there again with a quantized cache. From llama.cpp on the lab."""
_SMALL_BATCH_ON_CPU = 5
"""The decode steps that a request of a few new tokens costs there."""
_USUAL_DOUBLING = 16_000
_FILLER_YIELD = 0.79
"""The tokens that a filler has, of those asked for."""
_SAMPLE_S = 30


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


def doubling_depth(model: Model) -> float:
    """Where attention costs as much as the weights. A sliding window's cost stops growing."""
    active = model.active_experts / model.experts if model.experts else 1
    shares = dict.fromkeys(("embedding", "output", "vision", "unused"), 0.0)
    shares |= dict.fromkeys(EXPERT_ROLES, active)
    weights = sum(tensor.parameters * shares.get(tensor.role, 1) for tensor in model.tensors)
    full = [layer for layer in model.layers if layer.kv_heads and not layer.window]
    attention = sum(layer.heads * (layer.key_length + layer.value_length) for layer in full)
    return max(1, _ATTENTION_EFFICIENCY * weights / max(1, attention))


def probe_seconds(name: str, work: Work, speed: Speed) -> float:
    measured = work.attention(speed.prompt_tokens, quantized=speed.quantized_cache)
    token_s = 1 / speed.prefill_tps / (1 + measured / 2)
    step_s = max(1 / speed.decode_tps - measured * token_s, 0.5 / speed.decode_tps)

    def request(read: float, written: float, start: float = 0) -> float:
        tokens = read + written
        attention = work.attention(start + tokens / 2, quantized=work.quantized_cache)
        return _REQUEST_S + (read + tokens * attention) * token_s + written * step_s

    match name:
        case "chat":
            return request(45, 10)
        case "tools":
            return request(100, 70)
        case "vision":
            return 2 * request(300, 4) * work.sees_images
        case "prompts":
            return work.prompts * request(60, 40)
        case "rate":
            return 3 * request((176 if work.context < 1024 else 448) * _FILLER_YIELD, 128)
        case "drift":
            deep = max(0, min(work.drift_depth, DEEPEST) - 160) * _FILLER_YIELD
            steps = _SMALL_BATCH_ON_CPU if work.on_cpu else 1
            return 24 * request(2, steps) + request(deep + 40, 0) + 12 * request(2, steps, deep)
        case "fill":
            return work.filled_slots * request(max(0, work.context * 0.95 - 82), 32)
        case "load" if plan := work.load:
            load, total = plan.load, 0.0
            for (streams, rate), count in zip(load.levels, plan.counts, strict=True):
                together = sqrt(min(streams or 1, work.slots))
                busy = count * request(load.input or 512, load.output / together)
                paced = max(busy, count / rate) if rate else busy
                total += min(paced, load.duration_s) if load.duration_s and streams else paced
            return total
    return 0


def is_quantized(arm: Arm) -> bool:
    return cache_bits(arm) < 16


def speed_of(arm: Arm) -> Speed | None:
    rate = arm.probes.get("rate")
    if not (rate and rate.prefill_tps and rate.decode_tps):
        return None
    medians = rate.prefill_tps.median, rate.decode_tps.median
    return Speed(*medians, rate.depth_tokens or 0, is_quantized(arm)) if all(medians) else None


def work_of(old: Arm, name: str, today: Work) -> Work:
    """What a measured arm was given in this probe."""
    result = old.probes.get(name, ProbeResult(status="skipped"))
    deep = result.depth_tokens if name == "drift" else None
    return replace(
        today,
        quantized_cache=is_quantized(old),
        context=old.served.context_per_slot or today.context,
        filled_slots=(old.served.slots or 1) if "slots at once" in (result.detail or "") else 1,
        drift_depth=round((deep - 100) / _FILLER_YIELD) + 160 if deep else today.drift_depth,
    )


def sample_speed(target: Target, state: ServiceState, production: Arm) -> Speed | None:
    """One short completion, from a production that has nothing else to do."""
    if not state.serves_its_model or state.task != "generate" or state.served.busy_slots:
        return None
    api, model = state.api, state.served.model
    requests = [api.timed("decode", filler(176), max_tokens=24, model=model)]
    if not api.times_itself:
        requests.insert(0, api.timed("prefill", filler(176), max_tokens=1, model=model))
    try:
        replies = ask(target, state.address, requests, seconds=_SAMPLE_S)
    except FleetError:
        return None
    done = api.read_completion(replies.get("decode"))
    taken = (done.prompt_tokens or 0 if done else 0), is_quantized(production)
    if done and done.prefill_tps and done.decode_tps:
        return Speed(done.prefill_tps, done.decode_tps, *taken)
    first, whole = (replies[n].seconds if n in replies else None for n in ("prefill", "decode"))
    if done and done.tokens and done.prompt_tokens and first and whole:
        return Speed(done.prompt_tokens / first, done.tokens / whole, *taken)
    return None
