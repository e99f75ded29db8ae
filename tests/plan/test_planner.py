"""Plans for real configs on what-if hardware."""

import shlex
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.capacity.cards import card_of
from fleet.capacity.fit import fit_on
from fleet.capacity.hardware import parse_hardware
from fleet.capacity.planner import plan
from fleet.engines import engine_named
from fleet.engines.memory import Device, PlannedShape
from fleet.errors import BadInput
from fleet.jobs.plan.job import make_plan
from tests.support.architectures import Size, blueprint, sparse_model
from tests.support.boots import LLAMA, config_model
from tests.support.recordings import recording
from tests.support.weights import (
    TINY_CONFIG,
    llama_checkpoint,
    write_apr,
    write_gguf,
    write_projector,
)

R1 = "deepseek-ai--DeepSeek-R1"
LLAMA_8B, LLAMA_70B = "meta-llama--Meta-Llama-3.1-8B", "meta-llama--Meta-Llama-3.1-70B"
QWEN_72B, QWEN_MOE = "Qwen--Qwen2.5-72B", "Qwen--Qwen3-30B-A3B"
GPT_OSS, GEMMA = "openai--gpt-oss-20b", "google--gemma-3-27b"
MIB = 2**20


def planned(name, hardware, **options):
    return make_plan(model=recording(f"configs/{name}.json"), hardware=hardware, **options)


def failures(made):
    return {contract.id: contract.detail for contract in made.contracts if not contract.passed}


@pytest.mark.parametrize(
    ("name", "engine", "ranks", "kv_type", "per_token"),
    [
        (LLAMA_70B, "vllm", 1, None, 327_680),
        (LLAMA_70B, "vllm", 8, "fp8", 327_680 // 16),
        (QWEN_MOE, "vllm", 4, None, 98_304 // 4),
        (QWEN_MOE, "vllm", 8, None, 98_304 // 4),
        (R1, "vllm", 8, None, 70_272),
        (R1, "atom", 8, "fp8", 70_272 // 2),
        (LLAMA_70B, "atom", 2, "fp8", 2 * 80 * 4 * (128 + 4)),
    ],
)
def test_kv_heads_divide_until_each_rank_has_one_and_mla_never(
    name, engine, ranks, kv_type, per_token
):
    options = {"engine": engine, "tensor_parallel": ranks, "kv_type": kv_type, "batch_size": 4}
    budget = planned(name, "8xMI300X", **options).memory_budget
    assert budget.kv_cache_mib == pytest.approx(per_token * 4 * 4096 / MIB, abs=0.01)


@pytest.mark.parametrize(
    ("name", "hardware", "ranks", "verdict"),
    [
        (R1, "8xMI300X", 8, "ready"),
        (R1, "8xMI355X", 4, "ready"),
        (R1, "8xH100", 8, "blocked"),
        (LLAMA_70B, "8xMI300X", 1, "ready"),
        (LLAMA_70B, "8xH100", 4, "ready"),
        (QWEN_72B, "8xH100", 4, "ready"),
    ],
)
def test_the_fewest_cards_that_fit_are_used(name, hardware, ranks, verdict):
    made = planned(name, hardware, seq_len=16384)
    assert (made.tensor_parallel, made.verdict) == (ranks, verdict)


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        (LLAMA_70B, {"tensor_parallel": 3}, "64 attention heads"),
        ("Qwen--Qwen2.5-7B", {"tensor_parallel": 7}, "4 KV heads"),
        ("Qwen--Qwen3-235B-A22B-FP8", {"tensor_parallel": 8}, "1536 / 8"),
        (QWEN_72B, {"tensor_parallel": 2, "quant": "AWQ"}, "29568 / 2"),
    ],
)
def test_an_illegal_split_is_blocked_with_its_reason(name, options, reason):
    made = planned(name, "8xH200", **options)
    assert reason in failures(made)["tp_legal"]
    assert made.would_fit[0].startswith("--tensor-parallel")


def test_a_split_can_divide_the_heads_and_fail_on_the_vocabulary():
    model = config_model("Qwen--Qwen3-8B", num_attention_heads=40, num_key_value_heads=10)
    assert "151936" in engine_named("vllm").memory.split_problem(model, 5, PlannedShape())


@pytest.mark.parametrize(
    ("name", "hardware", "quant", "failed"),
    [
        (LLAMA_8B, "MI300X", "FP8", []),
        (LLAMA_8B, "RX-7900-XTX", "FP8", ["quantization_supported"]),
        (LLAMA_8B, "MI300X", "MXFP4", ["quantization_supported"]),
        (LLAMA_8B, "MI355X", "FP4", []),
        (GPT_OSS, "MI300X", None, []),
        (GPT_OSS, "V100", None, ["quantization_supported"]),
        (LLAMA_8B, "A100", "FP8", ["no_known_risk"]),
    ],
)
def test_a_quantization_needs_a_card_that_has_it(name, hardware, quant, failed):
    assert list(failures(planned(name, hardware, quant=quant))) == failed


def test_atom_cannot_load_qwen_2_and_vllm_is_offered():
    made = planned(QWEN_72B, "8xMI300X", engine="atom")
    assert failures(made) == {"engine_starts": "ATOM cannot load Qwen2ForCausalLM"}
    assert made.would_fit == ("--engine vllm",)


def test_quant_changes_the_weights_and_marks_them_estimated(tmp_path):
    path = sparse_model(tmp_path / "m.gguf", "llama", Size(kind="F16"))
    budgets = [make_plan(model=path, quant=q).memory_budget for q in (None, "Q6_K", "q4_k_m")]
    bits = [16 * budget.weights_mib / budgets[0].weights_mib for budget in budgets]
    assert bits == pytest.approx([16, 6.56, 4.9], abs=0.1)
    assert [budget.basis.weights for budget in budgets] == ["exact", "estimated", "estimated"]


def test_the_verdict_goes_from_ready_through_warnings_to_blocked():
    longest = planned(LLAMA_8B, "RTX-4090").max_context
    lengths = (longest, longest + 16, longest + 4096)
    verdicts = [planned(LLAMA_8B, "RTX-4090", seq_len=n).verdict for n in lengths]
    assert verdicts == ["ready", "warnings", "blocked"]


def test_a_context_past_the_models_limit_is_blocked():
    made = planned("Qwen--Qwen3-0.6B", "H100", seq_len=65536)
    assert (list(failures(made)), made.would_fit) == (
        ["context_within_limit"],
        ("--seq-len 40960",),
    )


def test_an_unknown_architecture_is_named_and_its_cache_is_estimated(tmp_path):
    made = make_plan(model=write_gguf(tmp_path / "m.gguf", "novel", *blueprint("llama", Size())))
    assert (made.verdict, made.memory_budget.basis.kv_cache) == ("warnings", "estimated")
    assert "does not know the architecture novel" in failures(made)["no_known_risk"]


CASES = st.fixed_dictionaries(
    {
        "name": st.sampled_from([LLAMA_8B, LLAMA_70B, QWEN_MOE, GEMMA, "Qwen--Qwen3.5-27B"]),
        "hardware": st.sampled_from(["RTX-3060", "2x24GiB", "H100", "4xL40S", "T4+A10"]),
        "engine": st.sampled_from(["llamacpp", "vllm", "apr"]),
        "seq_len": st.integers(1, 200_000),
        "batch_size": st.sampled_from([1, 3, 64]),
    }
)


@given(CASES)
@settings(max_examples=30)
def test_the_largest_context_and_batch_fit_and_one_more_does_not(case):
    made = planned(**case)
    case["tensor_parallel"] = made.hardware.used

    def fits(**change):
        return "batch_fits" not in failures(planned(**case | change))

    assert not made.max_context or fits(seq_len=made.max_context)
    assert made.max_context == made.model.context_limit or not fits(seq_len=made.max_context + 1)
    assert not made.max_batch or fits(batch_size=made.max_batch)
    assert made.max_batch == 2**16 or not fits(batch_size=made.max_batch + 1)


@given(CASES)
@settings(max_examples=30)
def test_each_change_that_a_blocked_plan_offers_unblocks_it(case):
    made = planned(**case)
    assert bool(made.would_fit) == (made.verdict == "blocked")
    for change in (change for change in made.would_fit if change.startswith("--")):
        words = shlex.split(change.partition("(")[0])
        options = {
            flag[2:].replace("-", "_"): int(value) if value.isdigit() else value
            for flag, value in zip(words[::2], words[1::2], strict=True)
        }
        assert planned(**case | options).verdict != "blocked", change


def test_embeddings_stay_on_the_host_and_a_tied_one_is_copied_to_the_gpu(tmp_path):
    table = 1024 * 8192 * 34 / 32 / MIB
    own, tied = (
        make_plan(model=sparse_model(tmp_path / "m.gguf", "llama", Size(tied=t)), hardware="T4")
        for t in (False, True)
    )
    assert own.host_memory_mib == tied.host_memory_mib == table
    assert own.memory_budget.weights_mib == tied.memory_budget.weights_mib


def test_a_layer_on_the_host_takes_its_cache_and_experts_there_do_not():
    model, request = config_model(QWEN_MOE), PlannedShape(quantization="Q4_K_M")
    fit = fit_on(LLAMA.memory, model, parse_hardware("RTX-3060"), request)
    whole = fit.footprint.all_devices
    half, spread = fit.having(gpu_layers=25).footprint, fit.having(cpu_moe=48).footprint
    assert half.host.kv_cache == half.all_devices.kv_cache == whole.kv_cache / 2
    assert spread.all_devices.kv_cache == whole.kv_cache
    assert spread.all_devices.weights < whole.weights / 10
    layers = fit.most_gpu_layers()
    assert fit.having(gpu_layers=layers).fits_with_margin
    assert not fit.having(gpu_layers=layers + 1).fits_with_margin


def test_a_projector_goes_on_the_first_gpu(tmp_path):
    path, options = sparse_model(tmp_path / "m.gguf", "llama"), {"hardware": "2xT4"}
    blind = make_plan(model=path, tensor_parallel=2, **options).device_budgets
    options["mmproj"] = write_projector(tmp_path / "p.gguf")
    seeing = make_plan(model=path, tensor_parallel=2, **options).device_budgets
    assert seeing[0].weights_mib == pytest.approx(blind[0].weights_mib + 64)
    assert seeing[1] == blind[1]


def test_a_quantized_cache_needs_heads_that_its_blocks_divide(tmp_path):
    path = sparse_model(tmp_path / "m.gguf", "llama", Size(head=80, heads=16))
    made = make_plan(model=path, kv_type="q8_0")
    assert (list(failures(made)), made.would_fit) == (
        ["quantization_supported"],
        ("--kv-type f16",),
    )


def test_speed_counts_active_experts_and_more_of_them_for_a_batch():
    one, many = (planned(QWEN_MOE, "H100", seq_len=16, batch_size=n) for n in (1, 16))
    assert one.model.active_parameters == pytest.approx(3.3e9, rel=0.03)
    assert one.roofline.read_per_token_mib * MIB == pytest.approx(2 * 3.04e9, rel=0.01)
    assert 1.5 < many.roofline.bandwidth_ceiling_tps / one.roofline.bandwidth_ceiling_tps < 2.5


@pytest.mark.parametrize("engine", ["vllm", "llamacpp"])
def test_speed_counts_the_cache_that_is_read_and_a_window_only_once(engine):
    short, long = (planned(GEMMA, "H200", engine=engine, seq_len=n) for n in (1024, 32768))
    more = long.roofline.read_per_token_mib - short.roofline.read_per_token_mib
    assert more == pytest.approx(10 * 8192 * (32768 - 1024) / MIB, abs=0.1)
    assert long.throughput.single_decode_tps < short.throughput.single_decode_tps


def test_a_large_batch_of_short_sequences_is_bound_by_compute():
    one, many = (planned(LLAMA_8B, "H100", seq_len=16, batch_size=n) for n in (1, 1024))
    assert (one.roofline.bottleneck, many.roofline.bottleneck) == ("memory", "compute")
    assert one.throughput.single_decode_tps < one.roofline.bandwidth_ceiling_tps
    assert many.throughput.batched_tps < many.roofline.compute_ceiling_tps


def test_an_unknown_card_gets_no_bandwidth_and_no_speed():
    made = planned(LLAMA_8B, "2x24GiB", batch_size=2)
    assert made.hardware.devices[1].total_mib == 24576
    assert made.roofline.bandwidth_gbps is made.throughput.single_decode_tps is None


@pytest.mark.parametrize(
    ("name", "mib", "card"),
    [
        ("NVIDIA H100 80GB HBM3", 81080, "H100"),
        ("NVIDIA H100 PCIe", 81080, "H100-PCIe"),
        ("NVIDIA A100-SXM4-40GB", 40400, "A100-40GB"),
        ("NVIDIA GeForce RTX 4080 SUPER", 15900, "RTX-4080-SUPER"),
        ("NVIDIA RTX 6000 Ada Generation", 48500, "RTX-6000-Ada"),
        ("Tesla T4", 14900, "T4"),
        ("AMD Instinct MI300X OAM", 196300, "MI300X"),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", 16000, None),
        ("NVIDIA GeForce RTX 3060", 8000, None),
        ("NVIDIA H100 NVL", 95000, None),
    ],
)
def test_a_card_is_known_by_its_whole_name_and_its_size(name, mib, card):
    found = card_of(Device(name, mib, mib))
    assert (found and found.name) == card


@pytest.mark.parametrize("text", ["2x24GiB", "2 x 24 GB", "2×24g", "24GiB+24gib"])
def test_hardware_takes_the_usual_spellings(text):
    assert [device.total_mib for device in parse_hardware(text)] == [24576] * 2


@pytest.mark.parametrize(
    ("hardware", "options", "engine"),
    [
        ("H100", {}, "vllm"),
        (None, {}, "llamacpp"),
        ("H100", {"quant": "Q4_K_M"}, "llamacpp"),
        ("H100", {"kv_type": "q8_0"}, "llamacpp"),
        (None, {"quant": "FP8"}, "vllm"),
    ],
)
def test_the_engine_follows_from_the_hardware_and_the_options(hardware, options, engine):
    assert planned(LLAMA_8B, hardware, **options).engine == engine


def test_an_apr_file_is_planned_for_apr(tmp_path):
    made = make_plan(model=write_apr(tmp_path / "m.apr", TINY_CONFIG, llama_checkpoint()))
    assert (made.engine, made.memory_budget.kv_cache_mib) == ("apr", 16)
    assert made.memory_budget.basis.kv_cache == "estimated"


@pytest.mark.parametrize(
    ("hardware", "options", "message"),
    [
        ("8xMI300", {}, "Did you mean MI300X"),
        ("0xH100", {}, "from 1 to 64"),
        ("2x0GB", {}, "does not know the card"),
        ("H100", {"gpu": True}, "only one of"),
        ("H100", {"tensor_parallel": 2}, "needs that many GPUs"),
        ("H100", {"seq_len": 2**40}, "--seq-len must be"),
        ("H100", {"nodes": "0"}, "--nodes must be from 1 to 64, not 0"),
        ("H100", {"cpu_moe": -1}, "--cpu-moe must be from 0 to 1,024"),
        ("H100", {"batch_size": 4, "max_sequences": 2}, "at least --batch-size"),
        ("H100", {"gpu_memory_utilization": float("nan")}, "utilization must be"),
        ("H100", {"quant": "Q9"}, "has no 'Q9'"),
        ("H100", {"engine": "llamacpp", "kv_type": "fp8"}, "q8_0"),
        ("H100", {"engine": "vllm", "gpu_layers": 3}, "--gpu-layers means nothing to vLLM"),
        ("H100", {"engine": "tgi"}, "no engine 'tgi'"),
    ],
)
def test_a_bad_option_is_named(hardware, options, message):
    with pytest.raises(BadInput, match=message):
        planned(LLAMA_8B, hardware, **options)


def test_a_gguf_is_not_planned_for_vllm(tmp_path):
    with pytest.raises(BadInput, match="not from gguf"):
        make_plan(model=sparse_model(tmp_path / "m.gguf", "llama"), engine="vllm")


def test_atom_counts_other_processes_against_its_share():
    (card,) = parse_hardware("MI300X")
    busy = replace(card, free_mib=card.free_mib - 50_000)
    made = plan(config_model(LLAMA_8B), engine_named("atom"), [busy], PlannedShape())
    assert made.verdict == "ready"
    assert made.memory_budget.available_mib == pytest.approx(0.9 * card.total_mib - 50_000)
