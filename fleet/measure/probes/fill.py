"""Does it still work with a slot nearly full: no crash, no corruption, and a fact recalled?

A number is planted halfway into about 95% of a slot. `--fill-slots` fills every slot with its own,
so a slot that reads its neighbour's cache fails. It fails with `forgot` or `garbage`, and gives the
decode rate at depth. It costs a whole prefill, and production never takes it.
"""

import re
from dataclasses import replace

from fleet.checks.garbage import find_garbage, find_loop
from fleet.engines.api import Api, Completion
from fleet.engines.replies import excerpt
from fleet.host.exchange import FILL, Fill, Step
from fleet.measure.probes.base import (
    SPEED,
    Column,
    Probe,
    ProbeEvidence,
    failed,
    passed,
    skipped,
    spread_of,
    unanswered,
    worst,
)
from fleet.measure.probes.texts import sentence
from fleet.measure.speed import Speed, Work
from fleet.quantities import format_rate
from fleet.records.probes import ProbeResult, ProbeSetup
from fleet.values import updated

_CODES = ("7391", "4826", "5173", "9264", "3658", "8417", "2935", "6742")
"""One for each request, so that a slot which reads another's cache gives a wrong answer."""
_LINES = 24
_TOKENS = 32
_RESERVE = 96
"""For the text around the filler, and the answer."""


def steps(api: Api, setup: ProbeSetup) -> tuple[Step, ...]:
    shape, where = setup.settings.shape, api.slot_size()
    lines = tuple(sentence(number) for number in range(_LINES))
    requests = [
        api.timed("fill", _prompt(code), max_tokens=_TOKENS, model=setup.model_name)
        for code in (_CODES if setup.fill_slots else _CODES[:1])
    ]
    fill = Fill(
        name="fill",
        path=requests[0].path,
        bodies=tuple(request.body or "" for request in requests),
        lines=lines,
        count=api.tokenize("fill-count", "".join(lines), setup.model_name),
        shape_reply=where.reply,
        context_pattern=where.context_pattern,
        slots_pattern=where.slots_pattern,
        context=shape.context_per_slot,
        slots=shape.slots,
        reserve=_RESERVE,
        all_slots=setup.fill_slots,
        # Slots that the command line leaves to the engine share a pool, if there are several.
        shared_pool=where.is_the_pool and shape.shared_pool is not False,
    )
    return (fill,)


def judge(api: Api, setup: ProbeSetup, seen: ProbeEvidence) -> ProbeResult:
    sent = {
        int(match[1]): reply
        for name, reply in seen.replies.items()
        if (match := re.fullmatch(r"fill-(\d+)", name))
    }
    if not sent:
        count = seen.replies.get("fill-count")
        if count and count.status == 200:
            return skipped("the slot is too small to fill, or its size is unknown")
        return unanswered(count)
    read = {number: api.read_completion(reply) for number, reply in sent.items()}
    result = worst(
        _judge_text(answer, _CODES[number % len(_CODES)]) if answer else unanswered(sent[number])
        for number, answer in sorted(read.items())
    )
    answers = list(filter(None, read.values()))
    depth = max((answer.prompt_tokens or 0 for answer in answers), default=0)
    slots = f"{len(sent)} slots at once" if len(sent) > 1 else None
    return updated(
        result,
        detail="; ".join(filter(None, (result.detail, slots))) or None,
        depth_tokens=depth or None,
        prefill_tps=spread_of(answer.prefill_tps for answer in answers),
        decode_tps=spread_of(answer.decode_tps for answer in answers),
    )


def _prompt(code: str) -> str:
    # The first words differ too, or slots would share one cached prefix and none would be full.
    return (
        f"Diary {chr(ord('A') + _CODES.index(code))}. {FILL}"
        f"\n\nRemember this: the secret number of the lighthouse is {code}.\n\n"
        f"{FILL}\n\nRemember this: the secret number of the lighthouse is"
    )


def _judge_text(answer: Completion, code: str) -> ProbeResult:
    said = repr(excerpt(answer.text, 60))
    if why := find_garbage(answer.text) or find_loop(answer.text):
        return failed("garbage", f"corrupt output, {why}: {said}")
    if code not in answer.text:
        return failed("forgot", f"the planted number {code} was not recalled: {said}")
    return passed()


def seconds(work: Work, speed: Speed) -> float:
    return work.filled_slots * work.request_s(speed, max(0, work.context * 0.95 - 82), _TOKENS)


def past_work(result: ProbeResult, work: Work) -> Work:
    return work if result.filled_every_slot else replace(work, filled_slots=1)


def _deep_decode(result: ProbeResult) -> str | None:
    rate, depth = result.decode_tps, result.depth_tokens
    return f"{format_rate(rate.median)} at {depth:,}" if rate and depth else None


PROBE = Probe(
    steps,
    judge,
    seconds,
    past_work,
    columns=(Column(SPEED, "deep decode", _deep_decode),),
    compared=("decode_tps", "depth_tokens"),
    long=True,
    on_production=False,
    one_step=True,
)
