"""Each engine's requests and replies, in the shapes that its source documents."""

import json
import math
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.engines import ENGINES, engine_named
from fleet.host.exchange import Fill, Reply
from fleet.inventory.schema import DEFAULT_PROBES, Prompt
from fleet.measure import probes
from fleet.records.probes import ProbeResult
from tests.support.engines import reply

LLAMA, VLLM, ATOM, APR = (engine_named(name).api for name in ("llamacpp", "vllm", "atom", "apr"))

METRICS = '# HELP x\nvllm:num_requests_running{engine="0",model_name="m"} %s\n'
KEYS = "choices message content text usage data id tokens timings error tool_calls function n_ctx"
KEYS += " arguments completion_tokens completion_probabilities top_logprobs logprob logprobs"
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=6)
    ),
)


def bash_finds(pattern, text):
    return not subprocess.run(["bash", "-c", "[[ $1 =~ $0 ]]", pattern, text]).returncode


def completed(finish_reason="length", **usage):
    return reply({"choices": [{"text": " Paris", "finish_reason": finish_reason}], "usage": usage})


def test_vllm_tells_its_model_context_and_load():
    models = reply({"data": [{"id": "chat", "root": "/m", "max_model_len": 8192}]})
    served = VLLM.served({"models": models, "metrics": Reply(200, METRICS % "3.0")})
    assert (served.model, served.model_path, served.busy_slots) == ("chat", "/m", 3)
    assert served.shape.context_per_slot == 8192


def test_vllm_gives_probabilities_by_token_id():
    top = {"token_id:1": math.log(0.75), "token_id:2": -9999.0}
    body = {"choices": [{"logprobs": {"top_logprobs": [top]}}], "usage": {"prompt_tokens": 7}}
    found = VLLM.read_next_token(reply(body))
    assert found.probabilities == pytest.approx({"token_id:1": 0.75, "token_id:2": 0})
    assert found.prompt_tokens == 7


def test_atom_times_itself():
    found = ATOM.read_completion(completed("eos", prompt_tokens=500, ttft_s=0.25, tpot_s=0.02))
    assert (found.prefill_tps, found.decode_tps) == (2000, 50)


def test_the_context_of_atom_is_unknown_from_its_replies():
    served = ATOM.served({"models": reply({"data": [{"id": "m"}]})})
    assert (served.model, served.shape.context_per_slot, served.busy_slots) == ("m", None, None)


def test_apr_is_read_on_both_of_its_routers():
    fallback = reply({"text": " Paris", "tokens_generated": 2, "latency_ms": 9})
    for answer in (completed(completion_tokens=2), fallback):
        found = APR.read_completion(answer)
        assert (found.text, found.tokens) == (" Paris", 2)
        assert bash_finds(APR.liveness().token_pattern, answer.body)
    assert APR.served({"health": reply({"compute_mode": "cpu"})}).on_cpu is True
    assert APR.served({}).on_cpu is None
    assert json.loads(APR.liveness().token.body)["model"]


def test_llamacpp_tells_that_it_sleeps_and_which_slots_are_busy():
    slots = reply([{"n_ctx": 512, "is_processing": busy} for busy in (True, False)])
    served = LLAMA.served({"props": reply({"is_sleeping": True}), "slots": slots})
    assert (served.asleep, served.busy_slots, served.shape.slots) == (True, 1, 2)


@pytest.mark.parametrize(
    ("pattern", "yes", "no"),
    [
        (VLLM.liveness().busy_pattern, METRICS % "1.0", METRICS % "0.0"),
        (LLAMA.liveness().busy_pattern, '{"is_processing":true}', '{"is_processing":false}'),
        (VLLM.liveness().token_pattern, '{"completion_tokens":1}', '{"completion_tokens":0}'),
        (LLAMA.liveness().token_pattern, '{"tokens_predicted":1}', '{"tokens_predicted":0}'),
        (LLAMA.slot_size().context_pattern, '{"n_ctx":512}', '{"n_ctx_train":8192}'),
    ],
)
def test_a_pattern_for_the_host_works_in_bash(pattern, yes, no):
    assert bash_finds(pattern, yes) and not bash_finds(pattern, no)


@pytest.mark.parametrize("engine", ENGINES, ids=lambda engine: engine.name)
@given(body=ANY_JSON, status=st.sampled_from([200, 200, 200, 500, None]))
def test_a_reply_of_any_shape_gives_a_result_that_can_be_stored(engine, body, status):
    prompts = {"own": Prompt(prompt="?", expect="!")}
    setup = probes.ProbeSetup(DEFAULT_PROBES, prompts=prompts, drift_depth=200)
    names = [f"{s.name}-0" if isinstance(s, Fill) else s.name for s in probes.steps(engine, setup)]
    assert len(set(names)) == len(names)
    replies = dict.fromkeys(names, reply(body, status, 0.1))
    engine.api.served(replies)
    for result in probes.judge(engine, setup, replies, replies).values():
        assert ProbeResult.model_validate_json(result.model_dump_json()) == result
        assert result.status != "pass" or status == 200
