"""How far are its next-token probabilities from production's, on the same texts?

It compares the likeliest tokens (40 on llama.cpp, 20 on the others) at 24 positions in prose, code
and arithmetic, and at 12 after a text that fills the run's smallest slot, up to 16k. Over a mean
KL(production ‖ arm) of 0.1 nats it fails with `drifted`, or with another model file is inconclusive
with `other_model`. That is a lower bound on the whole vocabulary's. It is skipped where the
tokenizers differ, without a baseline, and on ATOM and apr.

Each request adds a few words to the one before, so a text is read from the prompt cache and is
computed only once.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import fmean

from fleet.engines.api import Api
from fleet.engines.replies import count_at, list_at, payload, trouble
from fleet.host.exchange import Replies, Step
from fleet.measure.probes import texts
from fleet.measure.probes.base import (
    Column,
    Probe,
    ProbeEvidence,
    ReportTable,
    failed,
    inconclusive,
    passed,
    skipped,
    unanswered,
)
from fleet.measure.speed import Speed, Work
from fleet.records.probes import ProbeResult, ProbeSetup
from fleet.values import updated

LIMIT = 0.1
"""The mean divergence, in nats, above which the same model has changed too much to pass."""
_DEEPEST = 16384
_SHORT_POSITIONS = 8
_DEEP_POSITIONS = 12
_AROUND_FILLER = 160
_SMALL_BATCH_ON_CPU = 5
"""On a CPU, a request of a few new tokens costs this many decode steps."""
_NOISE = 0.002
"""Another build or batch size sums in another order, which alone can give this much."""
_FLOOR = 1e-6
"""Probabilities arrive in single precision, so what is left of their sum is noise below this."""


@dataclass(frozen=True)
class Position:
    deep: bool
    agrees: bool
    divergence: float
    prompt_tokens: int


def steps(api: Api, setup: ProbeSetup) -> tuple[Step, ...]:
    requests = [api.next_token(name, text, setup.model_name) for name, text in _prompts(setup)]
    if None in requests:
        return ()
    tokenize = api.tokenize("drift-tokens", texts.TOKENIZER_SAMPLE, setup.model_name)
    return (tokenize, *filter(None, requests))


def judge(api: Api, setup: ProbeSetup, seen: ProbeEvidence) -> ProbeResult:
    replies, reference = seen.replies, seen.reference
    if api.next_token("drift", "", None) is None:
        return skipped("this engine gives no token probabilities")
    if setup.baseline:
        return skipped("production is the reference")
    ours, theirs = _tokens(replies), _tokens(reference)
    if not theirs:
        return skipped("production gave nothing to compare with")
    if not ours:
        return unanswered(replies.get("drift-tokens"))
    if ours != theirs:
        return skipped("its tokenizer is not production's")
    names = [name for name, _ in _prompts(setup)]
    positions = list(filter(None, (_compare(api, name, replies, reference) for name in names)))
    # A position is lost where the likeliest token is only part of a character.
    if len(positions) < 0.8 * len(names):
        return _too_few(api, names, replies, reference)
    same_model = api.served(replies).model_path == api.served(reference).model_path
    return _summary(positions, same_model=same_model)


def divergence(reference: Mapping[str, float], other: Mapping[str, float]) -> float:
    """KL(reference, other) over the tokens that both list, with all the rest as one more.

    Merging tokens can only lower a divergence, so the whole vocabulary's is at least this.
    """
    pairs = [(p, other[token]) for token, p in reference.items() if token in other]
    pairs.append((1 - sum(p for p, _ in pairs), 1 - sum(q for _, q in pairs)))
    return max(0.0, sum(p * math.log(p / max(q, _FLOOR)) for p, q in pairs if p > _FLOOR))


def alike(one: float, other: float) -> bool:
    """Whether two mean divergences are too close for so few positions to tell them apart."""
    return abs(one - other) <= max(_NOISE, 0.2 * max(one, other))


def _prompts(setup: ProbeSetup) -> Iterator[tuple[str, str]]:
    for number, passage in enumerate(texts.PASSAGES):
        for place, text in enumerate(_prefixes(passage, _SHORT_POSITIONS)):
            yield f"drift-{number}-{place}", text
    if room := _filler_tokens(setup.drift_depth):
        before = texts.DEEP_OPENING + texts.filler(room).rstrip()
        for place, text in enumerate(_prefixes(texts.DEEP_ENDING, _DEEP_POSITIONS)):
            yield f"drift-deep-{place}", before + text


def _filler_tokens(depth: int) -> int:
    return max(0, min(depth, _DEEPEST) - _AROUND_FILLER)


def _prefixes(text: str, wanted: int) -> list[str]:
    """Cut before a space, where a longer text's tokens begin with the shorter one's."""
    cuts = [match.end() for match in re.finditer(r"\S(?= \S)", text)]
    return [text[: cuts[(n + 1) * len(cuts) // wanted - 1]] for n in range(wanted)]


def _tokens(replies: Replies) -> list[object]:
    """Or just their number, from an engine that lists none."""
    body = payload(replies.get("drift-tokens"))
    count = count_at(body, "usage", "prompt_tokens")
    return list_at(body, "tokens") or ([count] if count else [])


def _compare(api: Api, name: str, replies: Replies, reference: Replies) -> Position | None:
    ours, theirs = api.read_next_token(replies.get(name)), api.read_next_token(reference.get(name))
    if ours is None or theirs is None:
        return None
    p, q = theirs.probabilities, ours.probabilities
    return Position(
        deep="deep" in name,
        agrees=max(p, key=p.__getitem__) == max(q, key=q.__getitem__),
        divergence=divergence(p, q),
        prompt_tokens=ours.prompt_tokens or 0,
    )


def _too_few(api: Api, names: list[str], replies: Replies, reference: Replies) -> ProbeResult:
    for name in names:
        reply = replies.get(name)
        if reply is None or reply.status != 200:
            return unanswered(reply)
    for whose, source in (("production", reference), ("it", replies)):
        for name in names:
            if api.read_next_token(source.get(name)) is None:
                why = trouble(source.get(name))
                return inconclusive("no_probabilities", f"{whose} gave no probabilities: {why}")
    raise AssertionError("every position could be compared")


def _summary(positions: list[Position], *, same_model: bool) -> ProbeResult:
    mean = fmean(position.divergence for position in positions)
    deep = [position.divergence for position in positions if position.deep]
    result, far = passed(), f"KL {mean:.3f} from production"
    if mean > LIMIT and same_model:
        result = failed("drifted", f"{far} is above the limit of {LIMIT}")
    elif mean > LIMIT:
        result = inconclusive("other_model", f"{far}, but this is another model file")
    return updated(
        result,
        top1_agreement=round(fmean(position.agrees for position in positions), 4),
        kl_divergence=round(mean, 6),
        kl_divergence_deep=round(fmean(deep), 6) if deep else None,
        depth_tokens=max(position.prompt_tokens for position in positions) or None,
        positions=len(positions),
    )


def seconds(work: Work, speed: Speed) -> float:
    deep = _filler_tokens(work.drift_depth) * texts.FILLER_YIELD
    steps = _SMALL_BATCH_ON_CPU if work.on_cpu else 1
    return (
        len(texts.PASSAGES) * _SHORT_POSITIONS * work.request_s(speed, 2, steps)
        + work.request_s(speed, deep + 40, 0)
        + _DEEP_POSITIONS * work.request_s(speed, 2, steps, cached=deep)
    )


def past_work(result: ProbeResult, work: Work) -> Work:
    if not result.depth_tokens:
        return work
    filler = round((result.depth_tokens - 100) / texts.FILLER_YIELD)
    return replace(work, drift_depth=filler + _AROUND_FILLER)


_TABLE = ReportTable("Drift from production")
PROBE = Probe(
    steps,
    judge,
    seconds,
    past_work,
    long=True,
    compared=("top1_agreement", "kl_divergence"),
    columns=(
        Column(_TABLE, "same top token", lambda result: result.top1_agreement, ".0%"),
        Column(_TABLE, "KL", lambda result: result.kl_divergence, ".4f"),
        Column(_TABLE, "KL deep", lambda result: result.kl_divergence_deep, ".4f"),
        Column(_TABLE, "depth", lambda result: result.depth_tokens),
    ),
)
