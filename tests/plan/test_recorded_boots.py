"""The planner against public boots on real GPUs."""

import re
from dataclasses import replace

import pytest

from fleet.capacity.fit import fit_on
from fleet.capacity.hardware import parse_hardware
from fleet.capacity.planner import plan
from fleet.engines.memory import Device, PlannedShape
from fleet.models.description import Tensor
from fleet.quantities import MIB
from tests.support import boots
from tests.support.boots import GIB, LLAMA, VLLM, config_model
from tests.support.cli import ROOT
from tests.support.recordings import recording


def failed(made):
    return {contract.id for contract in made.contracts if not contract.passed}


def logged_kv(row):
    return sum(cache["mib"] for cache in row["kv_caches"])


def with_weights(model, mib):
    return replace(model, tensors=(Tensor("output", None, 1, round(mib * MIB), 1),))


def test_cache_and_state_equal_the_log_on_every_upstream_boot():
    rows = boots.llamacpp_rows()
    assert len(rows) >= 24
    for row in rows:
        usage = boots.llamacpp_fit(row).footprint.all_devices
        assert usage.kv_cache == pytest.approx(logged_kv(row), abs=0.1), row["url"]
        assert usage.state == pytest.approx(row["rs_mib"] or 0, abs=0.1), row["url"]


def test_ik_boots_follow_the_same_rules_with_a_full_window_but_for_mla_and_a_draft_layer():
    missed = []
    for row in boots.llamacpp_rows("ik_llama.cpp"):
        fit = boots.llamacpp_fit(row).having(swa_full=True)
        if fit.footprint.all_devices.kv_cache != pytest.approx(logged_kv(row), abs=0.1):
            missed.append(row["model"])
    assert missed == ["DeepSeek V3 0324", "GLM 4.5 Air"]


def test_layers_divide_between_equal_cards_as_in_the_log():
    (row,) = (row for row in boots.llamacpp_rows() if "3090_2" in row["url"])
    model = config_model("meta-llama--Meta-Llama-3.1-8B")
    request = PlannedShape(context_per_slot=8192, quantization="Q4_K_M")
    found = fit_on(LLAMA.memory, model, parse_hardware("2xRTX-3090"), request).footprint
    assert [usage.kv_cache for usage in found.devices] == boots.on_gpus(row["kv_buffers_mib"])
    weights = [usage.weights for usage in (found.host, *found.devices)]
    assert weights == pytest.approx([mib for _, mib in row["model_buffers_mib"]], abs=0.1)


@pytest.mark.parametrize(
    ("title", "worst"),
    [
        ("vLLM tokens, from the logged KV GiB", 0.01),
        ("vLLM weights, from the config", 0.01),
        ("llama.cpp weights for `--quant`", 0.01),
        ("llama.cpp decode speed", 0.15),
        ("llama.cpp compute buffer, all on GPUs", 0.25),
        ("vLLM overhead", 0.25),
        ("vLLM compute", 0.35),
    ],
)
def test_an_estimate_is_near_what_was_measured(estimates, title, worst):
    assert len(estimates[title].pairs) > 10
    assert estimates[title].worst < worst


def test_the_docs_give_the_measured_errors():
    page = (ROOT / "docs" / "plan.md").read_text()
    for title, errors in boots.held_out().items():
        assert f"| {title} | {errors} |" in page


@pytest.fixture(scope="module")
def estimates():
    return boots.estimates()


@pytest.mark.parametrize(
    ("layers", "kv_heads", "period", "gib", "tokens"),
    [(34, 4, 6, 62.51, 468_144), (48, 8, 6, 47.72, 130_304), (42, 8, 2, 54.12, 168_880)],
    ids=["gemma-3-4b", "gemma-3-12b", "gemma-2-9b"],
)
def test_vllm_pads_sliding_layers_to_whole_groups(layers, kv_heads, period, gib, tokens):
    text = {
        "model_type": "gemma3_text", "hidden_size": 2560, "num_hidden_layers": layers,
        "num_key_value_heads": kv_heads, "sliding_window_pattern": period,
    }  # fmt: skip
    model = config_model("google--gemma-3-27b", text_config=text)
    assert f",{gib},{tokens}," in recording("vllm-logs/results_raw.csv").read_text()
    found = VLLM.memory.token_capacity(model, PlannedShape(), gib * GIB)
    assert found == pytest.approx(tokens, rel=0.001)


def test_no_vllm_boot_that_served_is_blocked():
    for row in boots.vllm_rows():
        model, devices, request = boots.vllm_case(row)
        assert plan(model, VLLM, devices, request).verdict != "blocked", row["log_file"]


def test_the_vllm_boots_that_ran_out_warming_up_the_sampler_are_not_ready():
    rows = [row for row in boots.vllm_rows("failed") if row["kv_cache_tokens"]]
    assert len(rows) == 2
    for row in rows:
        model, devices, request = boots.vllm_case(row)
        assert failed(plan(model, VLLM, devices, request)) == {"no_known_risk"}
        assert (
            plan(model, VLLM, devices, request.having(gpu_memory_utilization=0.9)).verdict
            == "ready"
        )


def test_the_vllm_boot_on_an_occupied_card_is_blocked():
    log = recording("vllm-logs/codellama-codellama-34b---h100-80gb--tp2pp1dp1--8192.FAILED.log")
    free, total = (
        float(n) * GIB for n in re.search(r"([\d.]+)/([\d.]+) GiB", log.read_text()).groups()
    )
    cards = [Device("H100", total, mib, "nvidia", "9.0") for mib in (total, free)]
    request = PlannedShape(context_per_slot=8192, tensor_parallel=2, gpu_memory_utilization=0.95)
    made = plan(config_model("Qwen--Qwen3-32B"), VLLM, cards, request)
    assert (made.verdict, failed(made)) == ("blocked", {"engine_starts"})


def test_llama_70b_in_fp8_does_not_boot_on_one_h100_and_gpt_oss_120b_does():
    card, request = parse_hardware("H100"), PlannedShape(context_per_slot=8192)
    llama = config_model("meta-llama--Meta-Llama-3.1-70B")
    assert plan(llama, VLLM, card, request.having(quantization="FP8")).verdict == "blocked"
    made = plan(config_model("openai--gpt-oss-120b"), VLLM, card, request)
    assert made.memory_budget.weights_mib == pytest.approx(64.38 * GIB, rel=0.03)
    assert made.verdict != "blocked"


def test_the_llamacpp_boot_whose_compute_buffer_did_not_fit_is_blocked():
    (row,) = (row for row in boots.llamacpp_rows("ik_llama.cpp") if row["boot_failed"])
    fit = boots.llamacpp_fit(row)
    model = with_weights(fit.model, sum(boots.on_gpus(row["model_buffers_mib"])))
    assert plan(model, LLAMA, parse_hardware("RTX-3070"), fit.shape).verdict == "blocked"


def test_the_llamacpp_boot_whose_projector_did_not_fit_is_blocked():
    (row,) = (row for row in boots.llamacpp_rows() if row["flash_attn"] == "disabled")
    fit, card = boots.llamacpp_fit(row), [Device("Tesla T4", 14807, 14807, "nvidia", "7.5")]
    model = with_weights(fit.model, sum(boots.on_gpus(row["model_buffers_mib"])))
    seeing = replace(model, projector_size=round(875.61 * MIB))
    assert plan(model, LLAMA, card, fit.shape).verdict == "ready"
    assert plan(seeing, LLAMA, card, fit.shape).verdict == "blocked"
