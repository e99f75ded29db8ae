"""The operator's own questions, each with text that its answer must contain."""

from fleet.engines.api import Api
from fleet.engines.replies import excerpt
from fleet.host.exchange import Reply, Step
from fleet.inventory.schema import Prompt
from fleet.measure.probes.base import Probe, ProbeEvidence, failed, passed, worst
from fleet.measure.probes.message import ask, read_answer
from fleet.measure.speed import Speed, Work
from fleet.records.probes import ProbeResult, ProbeSetup
from fleet.values import updated


def steps(api: Api, setup: ProbeSetup) -> tuple[Step, ...]:
    return tuple(
        ask(f"prompt-{number}", setup, prompt.prompt, prompt.max_tokens)
        for number, prompt in enumerate(setup.prompts.values())
    )


def judge(api: Api, setup: ProbeSetup, seen: ProbeEvidence) -> ProbeResult:
    results = {
        name: _judge_answer(prompt, seen.replies.get(f"prompt-{number}"))
        for number, (name, prompt) in enumerate(setup.prompts.items())
    }
    missed = tuple(name for name, result in results.items() if result.status != "pass")
    tally = f"{len(results) - len(missed)} of {len(results)} as expected"
    detail = "; ".join((tally, *(f"{name}: {results[name].detail}" for name in missed)))
    return updated(worst(results.values()), detail=detail, missed=missed)


def _judge_answer(prompt: Prompt, reply: Reply | None) -> ProbeResult:
    if isinstance(message := read_answer(reply), ProbeResult):
        return message
    if prompt.expect.casefold() not in message.content.casefold():
        return failed("wrong", f"no {prompt.expect!r} in {excerpt(message.content, 60)!r}")
    return passed()


def seconds(work: Work, speed: Speed) -> float:
    return work.prompts * work.request_s(speed, 60, 40)


PROBE = Probe(steps, judge, seconds, stands_alone=True)
