"""Every way in which a probe passes, fails or cannot tell. Real servers are tested apart."""

import json
import math
from threading import Thread

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.checks.garbage import find_garbage, find_loop
from fleet.engines import engine_named
from fleet.host.exchange import Fill, Reply
from fleet.inventory.schema import DEFAULT_PROBES, Prompt
from fleet.measure import probes
from fleet.measure.probes import ProbeSetup, drift, texts
from fleet.measure.probes.command import judge_command
from fleet.records.shape import Settings
from tests.standins.chat_server import listen
from tests.support.engines import exchange, reply

LLAMA, VLLM, ATOM, APR = map(engine_named, ("llamacpp", "vllm", "atom", "apr"))
WITH_PROJECTOR = Settings(projector="/p.gguf")
TIMED_OUT = Reply(None, "", timed_out=True)


def judged(name, replies, engine=LLAMA, reference=None, **setup):
    return probes.judge(engine, ProbeSetup((name,), **setup), replies, reference)[name]


def outcome(result):
    return " ".join(filter(None, (result.status, result.code)))


def over_http(name, mode, engine=LLAMA, settings=WITH_PROJECTOR):
    with listen(mode) as server:
        Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            replies = exchange(
                server.server_port, probes.steps(engine, ProbeSetup((name,), settings))
            )
        finally:
            server.shutdown()
    return judged(name, replies, engine, settings=settings)


@pytest.mark.parametrize(
    ("name", "mode", "expected"),
    [
        ("tools", "good", "pass"),
        ("tools", "no-call", "fail no_call"),
        ("tools", "null", "fail null"),
        ("tools", "empty", "fail empty"),
        ("tools", "no-keys", "fail empty"),
        ("tools", "object", "fail object"),
        ("tools", "malformed", "fail malformed"),
        ("tools", "list", "fail malformed"),
        ("tools", "missing", "fail missing_keys"),
        ("tools", "wrong-tool", "fail wrong_tool"),
        ("tools", "no-jinja", "fail error"),
        ("tools", "hang-up", "fail error"),
        ("tools", "thinking", "inconclusive thinking"),
        ("tools", "locked", "inconclusive unauthorized"),
        ("vision", "good", "pass"),
        ("vision", "blind", "fail wrong"),
        ("vision", "hedging", "fail wrong"),
        ("vision", "verbose", "fail wrong"),
        ("vision", "text-only", "fail error"),
        ("vision", "thinking", "inconclusive thinking"),
    ],
)
def test_tool_calls_and_images_are_judged_over_http(name, mode, expected):
    assert outcome(over_http(name, mode)) == expected


def test_a_model_that_takes_no_images_is_not_failed_for_it():
    assert over_http("vision", "text-only", VLLM, Settings()).status == "skipped"
    assert over_http("vision", "good", LLAMA, Settings()).detail == "no projector"


@pytest.mark.parametrize(
    ("message", "finish_reason", "expected"),
    [
        ({"content": "Paris."}, "stop", "pass"),
        ({"content": "Paris.", "reasoning_content": "Easy"}, "stop", "pass"),
        ({"content": "<think>Lyon?</think>Paris."}, "stop", "pass"),
        ({"content": "<think>Paris?</think>Lyon."}, "stop", "fail wrong"),
        ({"content": "<think>Paris, or"}, "length", "inconclusive thinking"),
        ({"content": None, "reasoning": "Paris"}, "max_tokens", "inconclusive thinking"),
        ({"content": "", "reasoning_content": "Paris"}, "stop", "fail reasoning_only"),
        ({"content": ""}, "stop", "fail empty"),
        ({"content": "Paris. user: And Spain?"}, "length", "fail no_stop"),
        ({"content": "Paris" + "G" * 40}, "length", "fail garbage"),
    ],
)
def test_chat_tells_content_from_reasoning(message, finish_reason, expected):
    answer = reply({"choices": [{"message": message, "finish_reason": finish_reason}]})
    assert outcome(judged("chat", {"chat": answer})) == expected


@pytest.mark.parametrize("name", DEFAULT_PROBES)
def test_no_reply_is_never_a_pass_and_slowness_is_never_a_failure(name):
    setup = {"settings": WITH_PROJECTOR, "reference": distributions(lambda _: 0.5)}
    steps = probes.steps(LLAMA, ProbeSetup((name,), WITH_PROJECTOR))
    sent = [step.count.name if isinstance(step, Fill) else step.name for step in steps]
    assert judged(name, {}, **setup).detail == "not reached"
    assert outcome(judged(name, dict.fromkeys(sent, TIMED_OUT), **setup)) == "inconclusive timeout"
    assert outcome(judged(name, dict.fromkeys(sent, Reply(500, "")), **setup)) == "fail error"


def generated(text="text", tokens=128, decode=40.0):
    timings = {"predicted_n": tokens, "prompt_per_second": 900, "predicted_per_second": decode}
    return reply({"content": text, "tokens_predicted": tokens, "timings": timings})


def repeats(*answers):
    return {f"rate-{number}": answer for number, answer in enumerate(answers)}


def test_a_rate_is_the_median_with_its_spread():
    result = judged("rate", repeats(*(generated(decode=rate) for rate in (41, 30, 40))))
    assert result.decode_tps.model_dump() == {"median": 40, "low": 30, "high": 41}


@pytest.mark.parametrize(
    ("odd", "code"), [(generated(tokens=9), "short"), (generated(decode=None), "untimed")]
)
def test_no_rate_is_given_from_a_short_or_untimed_reply(odd, code):
    result = judged("rate", repeats(generated(), odd, generated()))
    assert (outcome(result), result.decode_tps) == (f"inconclusive {code}", None)


def test_an_engine_without_timings_is_clocked_from_outside_and_past_its_cache():
    def answer(tokens, seconds):
        usage = {"completion_tokens": tokens, "prompt_tokens": 500}
        return reply({"choices": [{"text": "x"}], "usage": usage}, seconds=seconds)

    replies = repeats(*[answer(128, 2.5)] * 3) | {f"prefill-{n}": answer(1, 0.5) for n in range(3)}
    result = judged("rate", replies, VLLM)
    assert (result.prefill_tps.median, result.decode_tps.median) == (1000, 127 / 2)
    bodies = [step.body for step in probes.steps(VLLM, ProbeSetup(("rate",))) if step.body]
    assert len({json.loads(body)["prompt"][:12] for body in bodies}) == 6


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([" 7391."], "pass"),
        ([" 1234."], "fail forgot"),
        ([" 7391" + "!" * 30], "fail garbage"),
        ([" 7391.", " 4826."], "pass"),
        ([" 7391.", " 7391."], "fail forgot"),
    ],
)
def test_each_filled_slot_must_recall_its_own_number(answers, expected):
    replies = {f"fill-{slot}": generated(text) for slot, text in enumerate(answers)}
    assert outcome(judged("fill", replies)) == expected


def test_production_is_never_filled_and_arms_are_filled_last():
    assert isinstance(probes.steps(LLAMA, ProbeSetup(("fill", "chat")))[-1], Fill)
    spared = probes.steps(LLAMA, ProbeSetup(DEFAULT_PROBES, baseline=True))
    assert not any(isinstance(step, Fill) for step in spared)


def distributions(likeliest, tokens=(1, 2), model="/m.gguf"):
    """Two tokens at each position, the first with the probability given for that position."""

    def answer(p):
        top = [{"id": n, "logprob": math.log(q)} for n, q in enumerate((p, 1 - p))]
        return reply({"completion_probabilities": [{"top_logprobs": top}]})

    steps = probes.steps(LLAMA, ProbeSetup(("drift",), drift_depth=999))
    fixed = {"drift-tokens": reply({"tokens": tokens}), "props": reply({"model_path": model})}
    return {step.name: answer(likeliest(step.name)) for step in steps} | fixed


def drifted(replies, engine=LLAMA):
    return judged("drift", replies, engine, distributions(lambda _: 0.6), drift_depth=999)


def test_drift_is_the_mean_divergence_and_shows_the_deep_part_apart():
    result = drifted(distributions(lambda name: 0.4 if "deep" in name else 0.6))
    each = 0.6 * math.log(0.6 / 0.4) + 0.4 * math.log(0.4 / 0.6)
    figures = (result.kl_divergence_deep, result.kl_divergence, result.top1_agreement)
    assert figures == pytest.approx((each, each / 3, 2 / 3), abs=1e-4)
    assert (result.status, result.positions) == ("pass", 36)


def test_much_drift_fails_only_the_same_model():
    assert outcome(drifted(distributions(lambda _: 0.1))) == "fail drifted"
    other = distributions(lambda _: 0.1, model="/other.gguf")
    assert outcome(drifted(other)) == "inconclusive other_model"


def test_drift_is_not_measured_where_it_would_mean_nothing():
    same = distributions(lambda _: 0.6)
    assert "tokenizer" in drifted(distributions(lambda _: 0.6, tokens=(1, 3))).detail
    assert "no token probabilities" in drifted(same, ATOM).detail
    assert "nothing to compare" in judged("drift", same).detail
    silent = same | {name: reply({}) for name in same if "deep" in name}
    assert outcome(drifted(silent)) == "inconclusive no_probabilities"


WEIGHTS = st.lists(st.floats(0.01, 1), min_size=6, max_size=6)


@given(WEIGHTS, WEIGHTS)
def test_the_divergence_over_the_top_tokens_never_overstates_the_whole(one, other):
    p, q = ({str(n): w / sum(weights) for n, w in enumerate(weights)} for weights in (one, other))
    top_p, top_q = (dict(sorted(d.items(), key=lambda item: -item[1])[:3]) for d in (p, q))
    whole = sum(p[token] * math.log(p[token] / q[token]) for token in p)
    assert drift.divergence(p, q) == pytest.approx(whole, abs=1e-9)
    assert 0 <= drift.divergence(top_p, top_q) <= whole + 1e-9


def test_apr_is_asked_only_what_it_can_answer():
    setup = ProbeSetup(("vision", "drift"))
    assert probes.steps(APR, setup) == APR.api.describe()
    assert {result.status for result in probes.judge(APR, setup, {}, {}).values()} == {"skipped"}


@pytest.mark.parametrize(
    ("status", "expected", "detail"),
    [
        (0, "pass", "score 0.9"),
        (3, "fail exit", "exit 3: score 0.9"),
        (124, "inconclusive timeout", "it did not end in time"),
    ],
)
def test_the_operators_command_is_judged_by_its_exit_status(status, expected, detail):
    result = judge_command(status, "working\n\x1b[32mscore 0.9\x1b[0m\n\n")
    assert (outcome(result), result.detail) == (expected, detail)


@pytest.mark.parametrize(
    "text",
    [
        " ",
        "!!!!!!!!",
        "\ufffd\ufffd a \ufffd b",
        "<unused12><unused7> the",
        "}]);$%^&*(@#{[<>?/\\+)",
        "the 東京 при ver 你好 مرحبا of 世界 да",
        "and so on " * 12,
    ],
)
def test_corrupt_output_is_noticed(text):
    assert find_garbage(text) or find_loop(text)


@pytest.mark.parametrize(
    "text",
    [
        *texts.PASSAGES,
        texts.filler(300),
        " 4",
        "東京は日本の首都です。",
        "It ends in half a character \ufffd",
        "Results of the day\n----------------\nAll is well.",
    ],
)
def test_healthy_text_is_not_called_corrupt(text):
    assert (find_garbage(text), find_loop(text)) == (None, None)


def test_each_step_names_its_probe_whatever_the_step_is_called():
    setup = ProbeSetup(("rate", "fill"), prompts={"sum": Prompt(prompt="1+1?", expect="2")})
    owners = {step.name: step.probe for step in probes.steps(VLLM, setup)}
    assert [owners[n] for n in ("prompt-0", "prefill-0", "fill")] == ["prompts", "rate", "fill"]
    assert {owners[step.name] for step in VLLM.api.describe()} == {"none"}


def test_every_chat_request_to_apr_names_a_model():
    steps = probes.steps(APR, ProbeSetup(("chat", "tools")))
    assert [json.loads(step.body)["model"] for step in steps if step.body] == ["default"] * 2
