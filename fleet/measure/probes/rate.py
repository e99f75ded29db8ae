"""How fast does it read a prompt, and how fast does it write?

The median of three runs of 128 tokens after a prompt of about 350, past the prompt cache. vLLM and
apr are timed from the host, with the cost of HTTP. A slot under 1,024 tokens gets a shorter prompt,
so its prefill compares with no larger slot's. It is inconclusive with `short` or `untimed`.
"""

from fleet.engines.api import Api, Completion
from fleet.host.exchange import Replies, Step
from fleet.measure.probes.base import (
    SPEED,
    Column,
    Probe,
    ProbeEvidence,
    inconclusive,
    spread_of,
    unanswered,
)
from fleet.measure.probes.texts import FILLER_YIELD, filler
from fleet.measure.speed import Speed, Work
from fleet.records.probes import ProbeResult, ProbeSetup

_REPEATS = 3
_TOKENS = 128
_PROMPT_TOKENS = 448
"""With its answer it still fits a slot that was silently capped at 512."""
_SHORTEST_PROMPT = 176
_SMALL_SLOT = 1024


def steps(api: Api, setup: ProbeSetup) -> tuple[Step, ...]:
    prompt = filler(_prompt_tokens(setup.settings.shape.context_per_slot))
    lengths = {"rate": _TOKENS} if api.times_itself else {"prefill": 1, "rate": _TOKENS}
    return tuple(
        api.timed(
            f"{name}-{repeat}",
            f"{setup.nonce}{name[0]}{repeat} {prompt}" if api.always_caches else prompt,
            max_tokens=tokens,
            model=setup.model_name,
        )
        for repeat in range(_REPEATS)
        for name, tokens in lengths.items()
    )


def judge(api: Api, setup: ProbeSetup, seen: ProbeEvidence) -> ProbeResult:
    runs = []
    for repeat in range(_REPEATS):
        reply = seen.replies.get(f"rate-{repeat}")
        completion = api.read_completion(reply)
        if completion is None:
            return unanswered(reply)
        runs.append(
            completion if api.times_itself else _clocked(api, seen.replies, repeat, completion)
        )
    shortest = min(run.tokens or 0 for run in runs)
    if shortest < _TOKENS:
        return inconclusive("short", f"it stopped after {shortest} of {_TOKENS} tokens")
    if any(run.decode_tps is None for run in runs):
        return inconclusive("untimed", "a reply came without timings")
    return ProbeResult(
        status="pass",
        detail=None if api.times_itself else "timed from outside, with the cost of HTTP",
        prefill_tps=spread_of(run.prefill_tps for run in runs),
        decode_tps=spread_of(run.decode_tps for run in runs),
        depth_tokens=runs[0].prompt_tokens,
    )


def _clocked(api: Api, replies: Replies, repeat: int, whole: Completion) -> Completion:
    """A request for one token costs the prefill; the rest of a longer one is the decode."""
    first, seconds = replies.get(f"prefill-{repeat}"), replies[f"rate-{repeat}"].seconds
    if not (first and first.seconds and api.read_completion(first) and seconds and whole.tokens):
        return Completion(whole.text, whole.tokens)
    decoding = seconds - first.seconds
    prefill_tps = whole.prompt_tokens / first.seconds if whole.prompt_tokens else None
    decode_tps = (whole.tokens - 1) / decoding if decoding > 0 else None
    return Completion(whole.text, whole.tokens, whole.prompt_tokens, prefill_tps, decode_tps)


def _prompt_tokens(slot: int | None) -> int:
    return _SHORTEST_PROMPT if slot and slot < _SMALL_SLOT else _PROMPT_TOKENS


def seconds(work: Work, speed: Speed) -> float:
    return _REPEATS * work.request_s(speed, _prompt_tokens(work.context) * FILLER_YIELD, _TOKENS)


PROBE = Probe(
    steps,
    judge,
    seconds,
    timed=True,
    compared=("depth_tokens", "prefill_tps", "decode_tps"),
    columns=(
        Column(SPEED, "depth", lambda result: result.depth_tokens),
        Column(SPEED, "prefill", lambda result: result.prefill_tps),
        Column(SPEED, "decode", lambda result: result.decode_tps),
    ),
)
