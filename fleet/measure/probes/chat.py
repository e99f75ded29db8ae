"""Does the chat template work: an answer in `content`, and a turn that ends?

It passes when `content` names the capital of France. It fails with `empty`, `reasoning_only`,
`no_stop`, `garbage` or `wrong`, and is inconclusive with `thinking` where its tokens ran out while
it reasoned.
"""

from fleet.checks.garbage import find_garbage, find_loop
from fleet.engines.api import Api
from fleet.engines.replies import excerpt
from fleet.host.exchange import Step
from fleet.measure.probes.base import Probe, ProbeEvidence, failed, passed
from fleet.measure.probes.message import ask, read_answer
from fleet.records.probes import ProbeResult, ProbeSetup


def steps(api: Api, setup: ProbeSetup) -> tuple[Step, ...]:
    return (ask("chat", setup, "What is the capital of France? Answer in one short sentence."),)


def judge(api: Api, setup: ProbeSetup, seen: ProbeEvidence) -> ProbeResult:
    if isinstance(message := read_answer(seen.replies.get("chat")), ProbeResult):
        return message
    said = repr(excerpt(message.content, 60))
    if why := find_garbage(message.content) or find_loop(message.content):
        return failed("garbage", f"{why}: {said}")
    if message.cut_short and not message.reasoning:
        return failed("no_stop", f"the turn never ended (finish_reason length): {said}")
    if "paris" not in message.content.lower():
        return failed("wrong", f"asked for the capital of France, it said {said}")
    if message.thinks_in_content:
        return passed("its thinking is in content, not in reasoning_content")
    return passed("with reasoning_content" if message.reasoning else None)


PROBE = Probe(
    steps, judge, seconds=lambda work, speed: work.request_s(speed, 45, 10), stands_alone=True
)
