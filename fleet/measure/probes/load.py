"""How does it serve many requests at once? The host streams them, and marks each token's time."""

import json
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import sqrt
from statistics import fmean
from typing import Any

from fleet.engines.api import Api
from fleet.host.exchange import FILL, Request, Step, Streams
from fleet.inventory.workload import MAX_STREAMS
from fleet.measure.probes.base import (
    Probe,
    ProbeEvidence,
    failed,
    inconclusive,
    passed,
    skipped,
)
from fleet.measure.probes.levels import judge_level
from fleet.measure.probes.streams import COUNTS, TimedRequest, read_marks
from fleet.measure.probes.texts import SHORT_WORDS
from fleet.measure.replay.script import replay_script, replay_words
from fleet.measure.speed import Speed, Work
from fleet.records.load import LoadLevel, LoadPlan, Replay
from fleet.records.probes import ProbeResult, ProbeSetup
from fleet.values import updated

_EVENTS = {
    "token_pattern": (
        r'"(text|content|response|reasoning_content|reasoning|thinking)": ?"[^"]'
        r'|"tool_calls": ?\[\{'
    ),
    "blank_pattern": '"(text|content|response)": ?"".*"(finish_reason": ?null|done": ?false)',
    "end_pattern": (
        r'^data: ?\[DONE]|"finish_reason": ?"|"usage": ?\{|"done": ?true|"prompt_eval_count"'
    ),
    "error_pattern": r'^error:|"(error|detail)": ?[{"]|"object": ?"error"',
    "count_keys": " ".join(COUNTS),
}
"""What a line of a reply holds, in OpenAI's dialect or Ollama's."""
_WIDTH = 5
_POOL_WORDS = 4093
"""A prime, so that prompts start at as many different places."""
_SAMPLE_WORDS = 256
_LEAST_SAMPLE_WORDS = 64


def steps(api: Api, setup: ProbeSetup) -> tuple[Step, ...]:
    plan, model = setup.load, setup.model_name
    if plan is None:
        return ()
    load, requests = plan.load, list(_requests(api, plan, model))
    sample = min(_SAMPLE_WORDS, load.input or 1)
    step = Streams(
        path=requests[0].path,
        bodies=tuple(_halves(request) for request in requests),
        levels=tuple(
            (streams or 0, round(1e6 / rate) if rate else 0, count)
            for (streams, rate), count in zip(load.levels, plan.counts, strict=True)
        ),
        duration_cs=round(load.duration_s * 100) if load.duration_s else None,
        max_streams=MAX_STREAMS,
        seed=plan.seed,
        input=load.input,
        prefix=load.prefix,
        words=_pool(),
        digits="".join(f" {word}" for word in SHORT_WORDS),
        width=_WIDTH,
        **_EVENTS,
        script=None,
        warm_ups=0,
        sample=sample,
        count=_count(api, _pool()[: sample * _WIDTH], model) if load.input else None,
    )
    return (_replaying(step, api, plan.replay, model) if plan.replay else step,)


def _replaying(step: Streams, api: Api, replay: Replay, model: str | None) -> Streams:
    words = replay_words(replay)
    longest = max(request.input for request in replay.requests)
    sample = min(_SAMPLE_WORDS, max(_LEAST_SAMPLE_WORDS, longest))
    return replace(
        step,
        duration_cs=None,
        words="".join(f"{word}\n" for word in words),
        sample=sample,
        count=_count(api, "".join(words[:sample]), model),
        script="".join(f"{n}\n" for n in replay_script(replay, answers=api.task == "generate")),
        warm_ups=replay.summary.warm_ups,
    )


def judge(api: Api, setup: ProbeSetup, seen: ProbeEvidence) -> ProbeResult:
    plan, files = setup.load, seen.files
    if plan is None:
        return skipped("no load was given")
    levels, streamed = [], setup.settings.task == "generate"
    timed = plan.load.duration_s and plan.load.concurrency and not plan.replay
    for number, (streams, rate) in enumerate(plan.load.levels):
        if text := files.get(f"load-{number}.marks"):
            marks = read_marks(text)
            if marks.whole and not timed and not any(one.timed_out for one in marks.requests):
                lost = TimedRequest(0, 0, unsent="the host could not send it")
                marks.requests += [lost] * (plan.counts[number] - len(marks.requests))
            for request in marks.requests:
                _as_the_engine_streams(api, request)
            levels.append(judge_level(marks, streams, rate, plan.slo, streamed=streamed))
    return updated(_outcome(plan, levels, died="load.died" in files), levels=tuple(levels))


def _as_the_engine_streams(api: Api, request: TimedRequest) -> None:
    if api.gives_up_after and request.events >= api.gives_up_after:
        request.finished = True
    if not api.streams_live and request.events:
        request.counts["output"], request.events = request.tokens, 1


def client_ticks(files: Mapping[str, str]) -> int:
    """The CPU time that the load's own streams took."""
    marks = (text for name, text in files.items() if name.endswith(".marks"))
    return sum(read_marks(text.partition("\n")[0]).client_ticks for text in marks)


def _requests(api: Api, plan: LoadPlan, model: str | None) -> Iterator[Request]:
    """The host puts a prompt, or a tag that defeats the prompt cache, in place of FILL."""
    outputs = [one.output for one in plan.replay.requests] if plan.replay else [plan.load.output]
    if api.task != "generate":
        if not plan.lines:
            yield from [api.encode("load", [FILL], model)] * len(outputs)
        for line in plan.lines:
            yield api.with_fields(api.encode("load", [FILL + _text(line)], model), _others(line))
        return
    if not plan.lines:
        yield from (api.streamed(FILL, output, model, exact=True) for output in outputs)
    chat = any("messages" in line for line in plan.lines)
    for line in plan.lines:
        tokens = line.get("max_tokens", plan.load.output)
        if chat:
            first, *rest = line.get("messages") or [{"role": "user", "content": line["prompt"]}]
            content = first["content"]
            tagged = (
                FILL + content
                if isinstance(content, str)
                else [{"type": "text", "text": FILL}, *content]
            )
            others = {key: value for key, value in first.items() if key != "content"}
            request = api.streamed([{"content": tagged, **others}, *rest], tokens, model)
        else:
            request = api.streamed(FILL + line["prompt"], tokens, model)
        yield api.with_fields(request, _others(line))


def _others(line: Mapping[str, Any]) -> dict[str, Any]:
    """All that a line says but its text, which is sent with a tag before it."""
    texts = ("prompt", "messages", "input", "documents")
    return {key: value for key, value in line.items() if key not in texts}


def _text(line: Mapping[str, Any]) -> str:
    return line.get("prompt") or "\n".join(str(one.get("content")) for one in line["messages"])


def _count(api: Api, text: str, model: str | None) -> Request:
    if api.task != "generate":
        return api.encode("load-count", [text], model)
    if api.counts_template:
        return api.completion("load-count", text, max_tokens=1, model=model)
    return api.tokenize("load-count", text, model)


def _halves(request: Request) -> tuple[str, str]:
    before, _, after = (request.body or "").partition(json.dumps(FILL)[:-1])
    return f'{before}"', after


@cache
def _pool() -> str:
    chance = random.Random(0)
    picks = (int(chance.random() * len(SHORT_WORDS)) for _ in range(_POOL_WORDS))
    return "".join(f" {SHORT_WORDS[pick]}" for pick in picks)


def _outcome(plan: LoadPlan, levels: Sequence[LoadLevel], *, died: bool) -> ProbeResult:
    if not levels:
        return skipped("not reached")
    if died:
        return failed("died", f"the server died with {levels[-1].label}")
    if bad := next((level for level in levels if level.failed), None):
        detail = f"{bad.failed} of {bad.requests} requests failed with {bad.label}: {bad.error}"
        refused = (bad.error or "").startswith(("HTTP 401", "HTTP 403"))
        return inconclusive("unauthorized", detail) if refused else failed("requests", detail)
    if len(levels) < len(plan.counts) or levels[-1].cut_short or not levels[-1].requests:
        return inconclusive("cut_short", f"it was ended with {levels[-1].label}")
    wanted = fmean(one.output for one in plan.replay.timed) if plan.replay else plan.load.output
    shortest = min(level.output_tokens or wanted for level in levels)
    if not plan.load.file and shortest < 0.9 * wanted:
        return passed(f"answers ended early, at {shortest:.0f} of {wanted:.0f} tokens")
    return passed()


def seconds(work: Work, speed: Speed) -> float:
    if work.load is None:
        return 0
    load, replay, total = work.load.load, work.load.replay, 0.0
    for (streams, rate), count in zip(load.levels, work.load.counts, strict=True):
        together = sqrt(min(streams or 1, work.slots))
        if replay:
            each = [
                work.request_s(speed, one.input - one.shared, one.output / together, one.shared)
                for one in replay.requests
            ]
            warming = sum(each[: replay.summary.warm_ups])
            total += max(sum(each), warming + count / rate if rate else 0)
            continue
        busy = count * work.request_s(speed, load.input or 512, load.output / together)
        paced = max(busy, count / rate) if rate else busy
        total += min(paced, load.duration_s) if load.duration_s and streams else paced
    return total


def least_seconds(work: Work) -> float:
    if work.load is None:
        return 0
    load = work.load.load
    unpaced_s = 0 if load.requests or load.is_replay else load.duration_s or 0
    levels = zip(load.levels, work.load.counts, strict=True)
    return sum(count / rate if rate else unpaced_s for (_, rate), count in levels)


PROBE = Probe(steps, judge, seconds, least_seconds=least_seconds, long=True, timed=True)
