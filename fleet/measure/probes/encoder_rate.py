"""How fast does an embedding or reranking server read?"""

from dataclasses import replace

from fleet.engines.api import Api
from fleet.host.exchange import Step
from fleet.measure.probes import rate
from fleet.measure.probes.base import (
    ProbeEvidence,
    failed,
    inconclusive,
    spread_of,
    unanswered,
)
from fleet.measure.probes.texts import filler
from fleet.records.probes import ProbeResult, ProbeSetup

_REPEATS = 3
_TEXTS = 8
_TOKENS = 96
"""With a query it still fits a slot of 128."""


def steps(api: Api, setup: ProbeSetup) -> tuple[Step, ...]:
    requests = []
    for repeat in range(_REPEATS):
        # Each begins differently, or a decoder would read it from its prompt cache.
        texts = [f"{repeat}{n} {setup.nonce} {filler(_TOKENS)}" for n in range(_TEXTS)]
        requests.append(api.encode(f"rate-{repeat}", texts, setup.model_name))
    return tuple(requests)


def judge(api: Api, setup: ProbeSetup, seen: ProbeEvidence) -> ProbeResult:
    rates, tokens = [], 0
    for repeat in range(_REPEATS):
        reply = seen.replies.get(f"rate-{repeat}")
        found = api.read_encoded(reply)
        if reply is None or found is None:
            return unanswered(reply)
        if not found.finite or len(found.rows) != _TEXTS:
            return failed("garbage", f"it did not give finite numbers for each of {_TEXTS} texts")
        if not (found.tokens and reply.seconds):
            return inconclusive("untimed", "a reply came without a count of tokens")
        rates.append(found.tokens / reply.seconds)
        tokens = found.tokens
    return ProbeResult(
        status="pass",
        detail=f"{_TEXTS} texts a request, timed from outside, with the cost of HTTP",
        prefill_tps=spread_of(rates),
        depth_tokens=tokens // _TEXTS,
    )


PROBE = replace(rate.PROBE, steps=steps, judge=judge)
