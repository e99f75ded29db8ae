"""Whether a server that answers also makes sense.

Plain completions are asked for, so that a chat template can neither cause a fault nor hide one.
An embedder or a reranker must find the one document of three that answers a question.
"""

from typing import Literal

from fleet.checks.garbage import find_garbage, find_loop
from fleet.engines import encoding
from fleet.engines.api import Api
from fleet.engines.encoding import DOCUMENTS, QUERY, Encoded
from fleet.engines.replies import trouble
from fleet.host.exchange import Replies, Reply, Request
from fleet.quantities import format_duration
from fleet.records.serving import Sample, Smoke
from fleet.values import updated

KNOWN = (
    ("The capital of France is", "Paris"),
    ("1, 2, 3, 4, 5, 6,", "7"),
    ("Monday, Tuesday, Wednesday,", "Thursday"),
)
STORY = "Once upon a time, in a small village by the sea, there lived"
STORY_TOKENS = 32

_KNOWN_TOKENS = 12
_SEARCHES = ("warm-up", "search")
_WRONG = "it lacks the expected answer"


def requests(api: Api) -> tuple[Request, ...]:
    """The timed one comes last, when the server is warm."""
    if api.task != "generate":
        texts = (QUERY, *DOCUMENTS) if api.task == "embed" else DOCUMENTS
        return tuple(api.encode(name, texts) for name in _SEARCHES)
    known = (
        api.completion(f"known-{number}", prompt, max_tokens=_KNOWN_TOKENS)
        for number, (prompt, _) in enumerate(KNOWN)
    )
    return (*known, api.completion("story", STORY, max_tokens=STORY_TOKENS, exact=True))


def warm_up_s(max_latency_s: float) -> int:
    """The first request may compile kernels."""
    return round(10 * max_latency_s) + 1


def judge(api: Api, replies: Replies, max_latency_s: float) -> Smoke:
    """A healthy model may miss one known answer, by making a riddle or a quiz of the prompt."""
    if api.task != "generate":
        # The second request is not sent to a server that left the first unanswered.
        found = _search(api, replies.get("search") or replies.get("warm-up"), max_latency_s)
        status: Literal["fail", "pass"] = "fail" if found.problem else "pass"
        return Smoke(status=status, problem=found.problem, samples=(found,))
    known = [
        _known(api, prompt, answer, replies.get(f"known-{number}"))
        for number, (prompt, answer) in enumerate(KNOWN)
    ]
    samples = (*known, _story(api, replies.get("story"), max_latency_s))
    problem = next((s.problem for s in samples if s.problem not in (None, _WRONG)), None)
    if not problem and (wrong := sum(sample.problem == _WRONG for sample in known)) > 1:
        problem = f"{wrong} of {len(KNOWN)} known answers are wrong"
    return Smoke(status="fail" if problem else "pass", problem=problem, samples=samples)


def _search(api: Api, reply: Reply | None, max_latency_s: float) -> Sample:
    embeds = api.task == "embed"
    found = api.read_encoded(reply)
    sample = Sample(
        prompt=QUERY,
        expected="sound vectors and the right document" if embeds else "the right document first",
        text=None,
        tokens=found.tokens if found else None,
        seconds=reply.seconds if reply else None,
        problem=None if found else trouble(reply),
    )
    if found is None:
        return sample
    if embeds and (fault := encoding.vector_fault(found, 1 + len(DOCUMENTS))):
        return updated(sample, problem=fault)
    if embeds:
        query, *documents = found.rows
        found = Encoded(tuple((encoding.cosine(query, one),) for one in documents))
    problem = encoding.order_fault(found)
    if not problem and (sample.seconds or 0) > max_latency_s:
        took, limit = format_duration(sample.seconds), format_duration(max_latency_s)
        problem = f"{len(DOCUMENTS)} short documents took {took}, and --max-latency is {limit}"
    scores = ", ".join(f"{score:.3g}" for score in found.scores[: len(DOCUMENTS)])
    return updated(sample, text=f"scores {scores}", problem=problem)


def _known(api: Api, prompt: str, answer: str, reply: Reply | None) -> Sample:
    sample = _sample(api, prompt, answer, reply)
    if sample.text is None:
        return sample
    problem = None if answer.lower() in sample.text.lower() else _WRONG
    if (sample.tokens or 0) > _KNOWN_TOKENS:
        problem = f"it gave {sample.tokens} tokens, past the limit of {_KNOWN_TOKENS}"
    # A quiz goes on with a blank to fill in, and a chat model may end at once.
    garbage = find_garbage(sample.text) if sample.text.strip(" _.\n") else None
    return updated(sample, problem=f"garbage: {garbage}" if garbage else problem)


def _story(api: Api, reply: Reply | None, max_latency_s: float) -> Sample:
    sample = _sample(api, STORY, f"{STORY_TOKENS} tokens", reply)
    if sample.text is None:
        return sample
    problem = None
    if garbage := find_garbage(sample.text):
        problem = f"garbage: {garbage}"
    elif loop := find_loop(sample.text):
        problem = f"a loop: {loop}"
    elif sample.tokens != STORY_TOKENS:
        count = "an unknown number of" if sample.tokens is None else sample.tokens
        problem = f"it gave {count} tokens where {STORY_TOKENS} were asked for"
    elif (sample.seconds or 0) > max_latency_s:
        problem = (
            f"{STORY_TOKENS} tokens took {format_duration(sample.seconds)}, "
            f"and --max-latency is {format_duration(max_latency_s)}"
        )
    return updated(sample, problem=problem)


def _sample(api: Api, prompt: str, expected: str, reply: Reply | None) -> Sample:
    completion = api.read_completion(reply)
    return Sample(
        prompt=prompt,
        expected=expected,
        text=completion.text[:2000] if completion else None,
        tokens=completion.tokens if completion else None,
        seconds=reply.seconds if reply else None,
        problem=None if completion else trouble(reply),
    )
