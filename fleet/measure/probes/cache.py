"""Is the next turn of a conversation read from the prompt cache?

It holds a conversation of about 350 tokens, and goes on with it three times: as it was, with the
last answer rewritten (as when a client drops the thinking), and after another user's request. An
arm fails with `lost` where it reads most of the conversation again and production did not. A turn
that production reads again too does not fail an arm. The probe is skipped where neither caches
anything, or the server does not say what it cached. A loss that only shows deeper than a model's
sliding window needs `--load production`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from fleet.engines.api import Api
from fleet.engines.replies import count_at, payload
from fleet.host.exchange import Replies, Request, Step
from fleet.measure.probes.base import (
    Probe,
    ProbeEvidence,
    failed,
    inconclusive,
    passed,
    skipped,
    unanswered,
)
from fleet.measure.probes.message import chat
from fleet.measure.probes.texts import FILLER_YIELD, filler
from fleet.measure.speed import Speed, Work
from fleet.records.probes import ProbeResult, ProbeSetup
from fleet.values import updated

_TEXT_TOKENS = 384
"""Over twice vLLM's largest usual block, since it caches whole blocks only."""
_MOST = 0.5
_FIRST, _NEXT, _REWRITTEN, _OTHER, _RESUMED = _NAMES = tuple(
    f"cache-{name}" for name in ("first", "next", "rewritten", "other", "resumed")
)
_WHEN = {
    _NEXT: "in its next turn",
    _REWRITTEN: "once the last answer was rewritten",
    _RESUMED: "after another user's request",
}


@dataclass(frozen=True)
class _Turn:
    earlier: int
    """The tokens of the turn before, all of which could have been cached."""
    cached: int

    @property
    def read_again(self) -> int:
        return max(0, self.earlier - self.cached)


def steps(api: Api, setup: ProbeSetup) -> tuple[Step, ...]:
    if not api.counts_cached:
        return ()
    said = (
        f"Diary {setup.nonce}. {filler(_text_tokens(setup.drift_depth))}Who is in it?",
        *("The people of a village.", "Where?", "By a river.", "When?", "In spring.", "Why?"),
    )
    messages = [
        {"role": "assistant" if number % 2 else "user", "content": text}
        for number, text in enumerate(said)
    ]
    # An answer's last token is never cached, so an answer of one leaves nothing to take back.
    requests = (
        chat(_FIRST, setup, messages[:1], 1),
        chat(_NEXT, setup, messages[:3], 4),
        chat(_REWRITTEN, setup, messages[:5], 1),
        # With the chat template's opening, llama.cpp could take it for the same conversation.
        api.completion(_OTHER, "Good morning", max_tokens=1, model=setup.model_name),
        chat(_RESUMED, setup, messages, 1),
    )
    return tuple(step for request in requests for step in _with_counter(api, request))


def _with_counter(api: Api, request: Request) -> Iterator[Request]:
    yield request
    if api.cache_hits_metric:
        yield Request(f"{request.name}-hits", "/metrics")


def judge(api: Api, setup: ProbeSetup, seen: ProbeEvidence) -> ProbeResult:
    for name in _NAMES if api.counts_cached else ():
        if payload(seen.replies.get(name)) is None:
            return unanswered(seen.replies.get(name))
    if not (ours := _turns(api, seen.replies)):
        return skipped("the server does not say what it read from its cache")
    theirs = _turns(api, seen.reference)
    most = _MOST * FILLER_YIELD * _text_tokens(setup.drift_depth)
    share = min(1, ours[_NEXT].cached / ours[_NEXT].earlier)
    return updated(_outcome(ours, theirs, most), cached_share=round(share, 3))


def _outcome(ours: dict[str, _Turn], theirs: dict[str, _Turn], most: float) -> ProbeResult:
    for name, production in theirs.items():
        if (turn := ours[name]).read_again - production.read_again > most:
            return failed(
                "lost",
                f"it read {turn.read_again} of a conversation's {turn.earlier} tokens again "
                f"{_WHEN[name]}, where production read {production.read_again}",
            )
    again = [_WHEN[name] for name, turn in ours.items() if turn.read_again > most]
    if len(again) < len(ours):
        return passed(f"it reads a conversation again {' and '.join(again)}" if again else None)
    if theirs:
        return skipped("it caches none of a short conversation, and nor does production")
    return inconclusive("uncached", "it cached nothing, and what production caches is unknown")


def _turns(api: Api, replies: Replies) -> dict[str, _Turn]:
    """Empty unless the server counted every turn."""
    turns = {}
    for before, name in pairwise((_FIRST, *_WHEN)):
        earlier = count_at(payload(replies.get(before)), "usage", "prompt_tokens")
        cached = _cached(api, replies, name)
        if not earlier or cached is None:
            return {}
        turns[name] = _Turn(earlier, cached)
    return turns


def _cached(api: Api, replies: Replies, name: str) -> int | None:
    """By the reply itself, or else by how far the server's counter moved."""
    if (said := api.cached_tokens(replies.get(name))) is not None:
        return said
    before = _NAMES[_NAMES.index(name) - 1]
    was, now = (api.cache_hits(replies.get(f"{each}-hits")) for each in (before, name))
    return None if was is None or now is None else now - was


def _text_tokens(smallest_slot: int) -> int:
    """The same for production and every arm."""
    return min(_TEXT_TOKENS, smallest_slot // 4 or _TEXT_TOKENS)


def seconds(work: Work, speed: Speed) -> float:
    text = _text_tokens(work.drift_depth) * FILLER_YIELD
    return work.request_s(speed, text + 30, 0) + 4 * work.request_s(speed, 18, 1, text)


PROBE = Probe(steps, judge, seconds)
