"""Probes and logs against real servers."""

import re

import pytest

from fleet.engines import engine_named
from fleet.host.exchange import Request
from fleet.inventory.schema import Prompt
from fleet.measure import probes
from fleet.records.shape import Settings, Shape
from tests.support.engines import ON_REQUEST, exchange, ledger_env, llama_binary, llama_server, send

LLAMA = engine_named("llamacpp")
SHAPE = Shape(slots=1, context_per_slot=512, shared_pool=False)
CACHED_VALUES = 30 * 3 * 64 * 2
"""For each token: layers, KV heads, head size, K and V."""


def setup_for(*names, **more):
    return probes.ProbeSetup(names, Settings(shape=SHAPE), drift_depth=320, **more)


def serving(folder, kv_type):
    cache = ("-ctk", kv_type, "-ctv", kv_type)
    env = ledger_env(llama_binary(9222))
    return llama_server(folder, 9222, "-c", 512, "-np", 1, *cache, env=env)


def ask(server, setup):
    replies = exchange(server.port, probes.steps(LLAMA, setup))
    return probes.judge(LLAMA, setup, replies, None)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("llama"), "q8_0") as running:
        yield running


def test_the_ledger_counts_the_real_load_and_not_the_trial(server):
    boot = LLAMA.bootlog.read(server.log)
    assert server.log.count("KV buffer size") == 2
    assert boot.ledger.kv_mib == pytest.approx(512 * CACHED_VALUES * 34 / 32 / 2**20, abs=0.01)
    assert (boot.ready, boot.shape, boot.error, boot.spill) == (True, SHAPE, None, None)


@pytest.mark.parametrize("build", [5649, 7700, 9222, ON_REQUEST])
def test_each_build_tells_its_shape_and_shows_that_it_is_alive(build, tmp_path):
    env = ledger_env(llama_binary(build))
    with llama_server(tmp_path, build, "-c", 1024, "-np", 2, env=env) as running:
        served = LLAMA.api.served(exchange(running.port, LLAMA.api.describe()))
        alive = LLAMA.api.liveness()
        token = send(running.port, alive.token).body
        named = send(running.port, Request("identity", alive.identity_path)).body
    assert (served.shape.slots, served.shape.context_per_slot) == (2, 512)
    assert served.busy_slots == (None if build == 5649 else 0)  # Its /slots is off by default.
    assert re.search(alive.token_pattern, token)
    assert "SmolLM2" in re.search(alive.identity_pattern, named)[1]
    boot = LLAMA.bootlog.read(running.log)
    assert boot.ledger.kv_mib == 1024 * CACHED_VALUES * 2 / 2**20
    assert LLAMA.bootlog.read(running.log * 2) == boot


def test_a_capped_context_shows_in_the_log_and_in_the_replies(tmp_path):
    with llama_server(tmp_path, 9222, "-c", 16384, "-np", 1, "-ctk", "q4_0") as running:
        served = LLAMA.api.served(exchange(running.port, LLAMA.api.describe()))
    assert served.shape.context_per_slot == 8192
    assert any("capping" in warning for warning in LLAMA.bootlog.read(running.log).warnings)


@pytest.mark.parametrize("build", [5649, 7700, 9222, ON_REQUEST])
def test_a_missing_model_is_quoted_as_the_cause(build, tmp_path):
    with llama_server(tmp_path, build, "-m", tmp_path / "absent.gguf") as dead:
        boot = LLAMA.bootlog.read(dead.log)
    assert not boot.ready and "failed to open GGUF file" in boot.error


def test_a_healthy_server_chats_and_has_no_projector(server):
    results = ask(server, setup_for("chat", "vision"))
    assert (results["chat"].status, results["vision"].status) == ("pass", "skipped")


def test_an_image_is_refused_by_a_server_whose_projector_did_not_load(server):
    result = ask(server, probes.ProbeSetup(("vision",), Settings(projector="/p.gguf")))["vision"]
    assert result.status == "fail" and "image input is not supported" in result.detail


def test_rates_come_from_whole_uncached_requests(server):
    setup = setup_for("rate")
    replies = exchange(server.port, probes.steps(LLAMA, setup))
    result = probes.judge(LLAMA, setup, replies, None)["rate"]
    timings = [replies[f"rate-{repeat}"].json["timings"] for repeat in range(3)]
    assert {(t["prompt_n"], t["predicted_n"]) for t in timings} == {(result.depth_tokens, 128)}
    decodes = sorted(round(t["predicted_per_second"], 2) for t in timings)
    assert [result.decode_tps.low, result.decode_tps.median, result.decode_tps.high] == decodes


def test_the_planted_number_is_recalled_from_a_full_slot(server):
    result = ask(server, setup_for("fill"))["fill"]
    assert result.status == "pass" and result.decode_tps
    assert 0.7 * 512 < result.depth_tokens < 0.95 * 512


def test_the_operators_prompts_are_judged_one_by_one(server):
    question = "What is the capital of Italy?"
    prompts = {
        "right": Prompt(prompt=question, expect="ROME", max_tokens=16),
        "wrong": Prompt(prompt=question, expect="Lima", max_tokens=16),
    }
    result = ask(server, setup_for(prompts=prompts))["prompts"]
    assert (result.status, result.missed) == ("fail", ("wrong",))
    assert result.detail.startswith("1 of 2 as expected; wrong: no 'Lima' in")


def test_a_prompt_longer_than_the_slot_says_nothing_about_the_arm(server):
    prompts = {"long": Prompt(prompt="word " * 600, expect="word")}
    result = ask(server, setup_for(prompts=prompts))["prompts"]
    assert (result.status, result.code) == ("inconclusive", "too_long")


@pytest.mark.optin
def test_drift_is_nil_for_the_same_cache_and_grows_as_the_cache_coarsens(tmp_path):
    setup = setup_for("drift")

    def replies_of(kv_type):
        with serving(tmp_path, kv_type) as running:
            return exchange(running.port, probes.steps(LLAMA, setup))

    reference = replies_of("f16")
    same, q8, q4 = (
        probes.judge(LLAMA, setup, replies_of(kv_type), reference)["drift"]
        for kv_type in ("f16", "q8_0", "q4_0")
    )
    assert same.kl_divergence < 1e-4 and same.top1_agreement == 1
    assert q4.kl_divergence > 5 * q8.kl_divergence > 5 * same.kl_divergence
    assert q4.kl_divergence_deep > 5 * q8.kl_divergence_deep
    assert q4.top1_agreement < 1 and q4.depth_tokens > 150
