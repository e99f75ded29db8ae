"""The comparison of two servers: what one gains and costs against the other."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from fleet.measure.memory import tightest, unexercised_mib
from fleet.measure.probes.drift import alike
from fleet.measure.qualify import (
    Requirements,
    best_level,
    cache_bits,
    context_for,
    goodput,
    load_levels,
    throughput,
)
from fleet.quantities import format_mib, format_ms, format_rate, format_tokens
from fleet.records.census import Arm, Verdict
from fleet.records.probes import ProbeResult

MEASURABLE = 1.05
"""Two runs of one server differ by about this ratio."""


@dataclass(frozen=True)
class Tradeoff:
    gain: bool
    text: str
    """Words that follow the arm's name."""
    decides: bool = True
    """False for what the goal does not ask for."""
    doubtful: bool = False
    """It rests on a rate taken under contention or beside live traffic."""
    aspect: str = ""


Comparison = Callable[[Arm, Arm], Iterator[Tradeoff]]
BETTER_IN = {
    "probes": "passes a probe that production fails",
    "prompt cache": "has a prompt cache",
    "free memory": "keeps the memory margin",
    "context": "has more context",
    "slots": "has more slots",
    "goodput": "serves more requests within the SLO",
    "quality": "has a more precise cache",
    "throughput": "serves more requests",
    "decode": "decodes faster",
    "prefill": "prefills faster",
}
"""For each aspect that can decide, words that follow the better server's name."""


def comparisons(needs: Requirements, production: Arm | None) -> dict[str, Comparison]:
    """By aspect, the weightiest first."""
    shape = {"context": partial(_context, needs), "slots": partial(_slots, needs)}
    # An SLO is judged level by level, and requests may fail at a level that misses it.
    results = dict(production.probes) if production else {}
    if needs.slo:
        results.pop("load", None)
    return {
        "probes": partial(_probes, results),
        "prompt cache": _prompt_cache,
        "free memory": partial(_room, needs.margin_mib),
        **(shape if needs.longest_context else {}),
        **({"goodput": _goodput} if needs.slo else {}),
        "quality": _quality,
        **({} if needs.slo else {"throughput": _throughput}),
        "decode": partial(_speed, "decode"),
        "prefill": partial(_speed, "prefill"),
        **({} if needs.longest_context else shape),
        "latency": _latency,
        "memory": _memory,
    }


def tradeoffs(arm: Arm, production: Arm, needs: Requirements) -> list[Tradeoff]:
    return [
        replace(one, aspect=aspect)
        for aspect, compare in comparisons(needs, production).items()
        for one in compare(arm, production)
    ]


def deciding(arm: Arm, production: Arm, needs: Requirements) -> Tradeoff | None:
    """None where nothing sound tells the two apart."""
    found = tradeoffs(arm, production, needs)
    return next((one for one in found if one.decides and not one.doubtful), None)


def gains_and_costs(
    arm: Arm, production: Arm, needs: Requirements
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A `*` ends those that rest on a doubtful rate."""
    found = tradeoffs(arm, production, needs)
    texts = [(one.gain, f"{one.text} *" if one.doubtful else one.text) for one in found]
    return tuple(t for gain, t in texts if gain), tuple(t for gain, t in texts if not gain)


def _probes(productions: Mapping[str, ProbeResult], arm: Arm, other: Arm) -> Iterator[Tradeoff]:
    for name in (name for name, result in productions.items() if result.status == "fail"):
        ours, theirs = arm.probes.get(name), other.probes.get(name)
        if ours and theirs and ours.status == "pass" and theirs.status != "pass":
            text = f"passes the {name} probe, which production fails"
            yield Tradeoff(True, text, doubtful=name == "load" and _flagged(other))


def _prompt_cache(arm: Arm, other: Arm) -> Iterator[Tradeoff]:
    ours, theirs = arm.probes.get("cache"), other.probes.get("cache")
    if not (ours and theirs) or ours.cached_share is None or theirs.cached_share is None:
        return
    if ours.status == "pass" and ours.cached_share - theirs.cached_share > 0.5:
        yield Tradeoff(True, "caches a conversation, which production reads again")


def _room(margin_mib: int, arm: Arm, other: Arm) -> Iterator[Tradeoff]:
    theirs = other.verdict or _productions_verdict(other, margin_mib)
    if (arm.verdict, theirs) == ("tight", "fits"):
        yield Tradeoff(False, "does not keep the memory margin")
    elif (arm.verdict, theirs) == ("fits", "tight"):
        yield Tradeoff(True, "keeps the memory margin, which production does not")


def _productions_verdict(production: Arm, margin_mib: int) -> Verdict | None:
    """None where it depends on how far its cache has grown, which only a fresh boot shows."""
    device = tightest(production.memory)
    spare_mib = (device.free_at_peak_mib or 0) - margin_mib if device else math.inf
    if spare_mib < 0:
        return "tight"
    certain = spare_mib >= unexercised_mib(production)
    return production.control_verdict or ("fits" if certain else None)


def _context(needs: Requirements, arm: Arm, other: Arm) -> Iterator[Tradeoff]:
    slots = (needs.goal.slots if needs.goal else None) or 1
    ours, theirs = context_for(arm, slots), context_for(other, slots)
    if ours and theirs and ours != theirs:
        text = f"gives a request {format_tokens(ours)} of context, against {format_tokens(theirs)}"
        yield Tradeoff(ours > theirs, text, needs.longest_context or needs.open_ended)


def _slots(needs: Requirements, arm: Arm, other: Arm) -> Iterator[Tradeoff]:
    ours, theirs = arm.served.slots, other.served.slots
    if ours and theirs and ours != theirs:
        text = f"has {ours} slot{'s' if ours > 1 else ''}, against {theirs}"
        yield Tradeoff(ours > theirs, text, needs.open_ended)


def _goodput(arm: Arm, other: Arm) -> Iterator[Tradeoff]:
    ours, theirs = goodput(arm), goodput(other)
    if ours and not theirs:
        text = f"has a goodput of {format_rate(ours)} requests/s"
        yield Tradeoff(True, text, doubtful=_flagged(arm))
    if ours and theirs and _apart(ours, theirs):
        text = f"has a goodput of {_against(ours, theirs, 'requests/s')}"
        yield Tradeoff(ours > theirs, text, doubtful=_flagged(arm, other))


def _throughput(arm: Arm, other: Arm) -> Iterator[Tradeoff]:
    ours, theirs = throughput(arm), throughput(other)
    if ours and theirs and _apart(ours, theirs):
        text = f"answers up to {_against(ours, theirs, 'requests/s under load')}"
        yield Tradeoff(ours > theirs, text, doubtful=_flagged(arm, other))


def _quality(arm: Arm, production: Arm) -> Iterator[Tradeoff]:
    """Drift with the same model and cache comes of the order of sums, and is no loss."""
    finer = cache_bits(arm) - cache_bits(production)
    kinds = [each.requested.kv_type or "the default" for each in (arm, production)]
    cache = f"has a {'finer' if finer > 0 else 'coarser'} cache ({' against '.join(kinds)})"
    probe = arm.probes.get("drift")
    nats = probe.kl_divergence if probe else None
    drift = f"drifts {nats:.4f} nats" if nats is not None and not alike(nats, 0) else None
    if finer > 0:
        yield Tradeoff(True, cache)
    elif finer < 0:
        text = f"{cache} that {drift}" if drift else cache
        yield Tradeoff(False, text, decides=nats is None or bool(drift))
    elif drift:
        models = {each.identity.model and each.identity.model.path for each in (arm, production)}
        yield Tradeoff(False, f"{drift} from production", decides=len(models) > 1)


def _speed(phase: str, arm: Arm, other: Arm) -> Iterator[Tradeoff]:
    ours, theirs = arm.probes.get("rate"), other.probes.get("rate")
    if not (ours and theirs):
        return
    # A small slot gets a shorter prompt, which is read at another rate.
    if phase == "prefill" and _apart(ours.depth_tokens or 1, theirs.depth_tokens or 1):
        return
    now, before = (getattr(each, f"{phase}_tps") for each in (ours, theirs))
    if now and before and not now.overlaps(before) and _apart(now.median, before.median):
        depth = f" at depth {ours.depth_tokens:,}" if ours.depth_tokens else ""
        text = f"{phase}s {_against(now.median, before.median, f'tokens/s{depth}')}"
        yield Tradeoff(now.median > before.median, text, doubtful=_flagged(arm, other))


def _latency(arm: Arm, other: Arm) -> Iterator[Tradeoff]:
    """At the arm's best level, or else at the heaviest that both answered in full."""
    pairs = zip(load_levels(arm), load_levels(other), strict=False)
    whole = [pair for pair in pairs if not any(level.failed or level.cut_short for level in pair)]
    if not whole:
        return
    ours, theirs = next((pair for pair in whole if pair[0] == best_level(arm)), whole[-1])
    waits = {"ttft": "to the first token", "itl": "between tokens"}
    for metric, what in waits.items() if ours.ttft_ms.p50 else [("latency", "for a request")]:
        now, before = ours.percentiles(metric).p50, theirs.percentiles(metric).p50
        if now and before and _apart(now, before):
            took = f"takes a median {format_ms(now)} {what} with {ours.label}"
            text = f"{took}, against {format_ms(before)}"
            yield Tradeoff(now < before, text, False, _flagged(arm, other))


def _memory(arm: Arm, other: Arm) -> Iterator[Tradeoff]:
    ours, theirs = arm.memory.used_mib, other.memory.used_mib
    if not (ours and theirs) or arm.memory.kind != other.memory.kind:
        return
    peak, their_peak = arm.memory.peak_mib, other.memory.peak_mib
    if ours > theirs and _apart(ours, theirs):
        yield Tradeoff(False, f"uses {format_mib(ours - theirs)} more memory", decides=False)
    # RAM becomes resident as it is used, so a server that has just booted may only seem smaller.
    elif peak and their_peak and peak >= their_peak:
        if _apart(peak, their_peak):
            text = f"peaks {format_mib(peak - their_peak)} higher"
            if _probes_run(arm) - _probes_run(other):
                text += ", under probes that production did not run"
            yield Tradeoff(False, text, decides=False)
    elif _apart(ours, theirs):
        yield Tradeoff(True, f"uses {format_mib(theirs - ours)} less memory", decides=False)


def _probes_run(arm: Arm) -> set[str]:
    return {name for name, result in arm.probes.items() if result.status != "skipped"}


def _apart(one: float, other: float) -> bool:
    return max(one, other) > min(one, other) * MEASURABLE


def _flagged(*arms: Arm) -> bool:
    return any(arm.rate_flags for arm in arms)


def _against(ours: float, theirs: float, unit: str) -> str:
    change = f" ({ours / theirs - 1:+.0%})" if theirs else ""
    return f"{format_rate(ours)} {unit}, against {format_rate(theirs)}{change}"
