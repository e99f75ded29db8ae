"""Caches of other designs, and what people add to a command line. The models are synthetic."""

import shlex

import pytest

from fleet.capacity.fit import fit_on
from fleet.capacity.hardware import main_memory, parse_hardware
from fleet.capacity.planner import plan
from fleet.capacity.predict import Predictor
from fleet.capacity.predict import predicted as sizes_of
from fleet.engines import engine_named
from fleet.engines.llamacpp.builds import build_of
from fleet.engines.memory import Device, PlannedShape
from fleet.errors import BadInput
from fleet.host.command import Command
from fleet.host.gpus import Gpu
from fleet.host.local import LocalHost
from fleet.jobs.plan.job import make_plan
from fleet.models.fields import Fields
from fleet.models.gguf import describe
from fleet.models.reader import read_model
from fleet.quantities import MIB
from tests.support import h200, recent
from tests.support.architectures import Size, blueprint, sparse_model
from tests.support.recent import DENSE, described, saved
from tests.support.weights import write_gguf, write_lora

LLAMA, VLLM, ATOM = map(engine_named, ("llamacpp", "vllm", "atom"))
RAM, GIB = [main_memory(2**20, 2**20)], 1024
H100 = Gpu(index=0, vendor="nvidia", name="H100", used_mib=0, free_mib=81_080)


def header(architecture, **keys):
    values = {f"{architecture}.{key.replace('__', '.')}": value for key, value in keys.items()}
    return describe(Fields({"general.architecture": architecture, **values}, "m.gguf"), (), ())


def usage(engine, model, devices=RAM, **shape):
    return fit_on(engine.memory, model, devices, PlannedShape(**shape)).footprint.all_devices


def tuned(engine, words, build=None):
    return engine.memory.tuned(PlannedShape(build=build), Command(("x", *shlex.split(words))))


def failures(made):
    return {contract.id: contract.detail for contract in made.contracts if not contract.passed}


def test_deepseek_v4_keeps_a_window_two_compressed_caches_and_an_indexer():
    model = header(
        "deepseek4", block_count=43, embedding_length=4096, attention__head_count=64,
        attention__head_count_kv=1, attention__key_length=512, attention__value_length=512,
        attention__sliding_window=128, attention__indexer__key_length=128,
        attention__compress_ratios=recent.V4_RATIOS,
    )  # fmt: skip
    for one in (model, described(recent.DEEPSEEK_V4)):
        assert usage(LLAMA, one, context_per_slot=131072).kv_cache == 32.25 + 672 + 20 + 168


def test_built_in_drafting_keeps_the_state_once_more_for_each_drafted_token():
    model = header(
        "qwen35", block_count=65, nextn_predict_layers=1, embedding_length=5120,
        attention__head_count=24, attention__head_count_kv=4, attention__key_length=256,
        attention__value_length=256, ssm__conv_kernel=4, ssm__state_size=128, ssm__group_count=16,
        ssm__inner_size=6144,
    )  # fmt: skip
    shape = tuned(LLAMA, "-np 1 --spec-type draft-mtp").having(context_per_slot=32768)
    found = fit_on(LLAMA.memory, model, RAM, shape).footprint.all_devices
    assert (found.kv_cache, found.state) == (2048, 598.5)
    assert found.draft > 2048 / 16
    assert usage(LLAMA, model).state == 598.5 / 4


def test_an_encoder_has_no_cache_and_no_decode_speed(tmp_path):
    keys, tensors = blueprint("llama", Size(tied=True))
    config = saved(tmp_path, DENSE, model_type="xlm-roberta")
    for path in (write_gguf(tmp_path / "m.gguf", "bert", keys, tensors), config):
        made = make_plan(model=path, hardware="H100", batch_size=8)
        assert (made.memory_budget.kv_cache_mib, made.verdict) == (0, "ready")
        assert made.throughput.single_decode_tps is None


def test_the_newest_build_reserves_few_outputs():
    shape = {"context_per_slot": 1024, "slots": 2, "kv_type": "q8_0"}
    assert usage(LLAMA, h200.SMALL, **shape).compute == pytest.approx(15.64, abs=0.05)
    assert usage(LLAMA, h200.SMALL, **shape, build=9222).compute == pytest.approx(97.12, abs=0.05)


@pytest.mark.parametrize(("micro_batch", "logged"), [(128, 5.66), (512, 22.64), (2048, 90.57)])
def test_the_newest_build_keeps_its_mask_in_f16_alone(micro_batch, logged):
    found = usage(LLAMA, h200.SMALL, context_per_slot=8192, micro_batch=micro_batch)
    assert found.compute == pytest.approx(logged, rel=0.01)


@pytest.mark.parametrize(
    ("version", "flags", "build"),
    [
        ("170 (33a3737)", "--fit --sleep-idle-seconds", 7492),
        ("7700 (33a3737)", "--fit --sleep-idle-seconds", 7700),
        ("20261 (33a3737)", "--fit --sleep-idle-seconds", 7492),
        ("1.0.0 (build 0, commit f5e6915)", "--fit --load-mode", 10105),
        ("1.0.0 (build 12000, commit f5e6915)", "--load-mode", 12000),
        ("1 (3c585b3)", "", None),
    ],
)
def test_a_build_number_counts_only_where_the_flags_bear_it_out(version, flags, build):
    assert build_of(version, flags) == build


@pytest.fixture
def predicted(tmp_path):
    def predict(words, architecture="qwen3moe", gpus=(H100,)):
        path = sparse_model(tmp_path / f"{architecture}.gguf", architecture, Size(layers=12))
        argv = ("llama-server", "-m", str(path), "-c", "8192", "-np", "1", *shlex.split(words))
        command, predictor = Command(argv), Predictor(LocalHost(), LLAMA)
        found = predictor.fit(LLAMA.commandline.read(command), command, gpus)
        return sizes_of(found) if found else predictor.problem

    return predict


def test_overrides_move_the_tensors_that_they_match_and_the_first_wins(predicted):
    whole, matrix = predicted("").model_mib, 1024 * 2048 * 34 / 32 / MIB
    for words, layers in {
        "-ot exps=CPU": 12,
        "--n-cpu-moe 11": 11,
        r"-ot 'blk\.[0-3]\.=CUDA0,exps=CPU'": 8,
        r"-ot 'blk\.1\.=CUDA0' -ncmoe 11": 10,
        r"-ncmoe 11 -ot 'blk\.1\.=CUDA0'": 11,
    }.items():
        assert whole - predicted(words).model_mib == pytest.approx(layers * 48 * matrix), words
    dense = predicted("", "llama").model_mib - predicted("-ncffn 11", "llama").model_mib
    assert dense == pytest.approx(11 * 3 * matrix, abs=0.01)
    assert predicted("--moe-cache-mib 700").model_mib == pytest.approx(whole + 700)
    assert "cannot follow" in predicted("-ot '(a+)+=CPU'")


def test_a_cache_that_is_not_offloaded_leaves_the_gpu(predicted):
    assert (predicted("").kv_mib, predicted("-nkvo").kv_mib) == (96, 0)


def test_a_draft_model_and_an_adapter_are_counted(predicted, tmp_path):
    draft, plain = sparse_model(tmp_path / "d.gguf", "llama", Size(layers=2)), predicted("")
    alone = usage(LLAMA, read_model(str(draft)), parse_hardware("H100"), context_per_slot=8192)
    beside = predicted(f"-md {draft}")
    assert beside.draft_mib == pytest.approx(alone.total - alone.overhead, abs=0.01)
    assert (beside.kv_mib, beside.total_mib) == (
        96,
        pytest.approx(plain.total_mib + beside.draft_mib, abs=0.02),
    )
    assert predicted(f"-md {draft} -ctkd q8_0 -ctvd q8_0 -ngld 0").draft_mib < beside.draft_mib
    lora = write_lora(tmp_path / "l.gguf", layers=12, hidden=1024, rank=64)
    for words in (f"--lora {lora}", f"--lora-scaled {lora}:0.5"):
        assert predicted(words).model_mib == pytest.approx(plain.model_mib + 12 * 0.25, abs=0.01)
    assert "is not a LoRA" in predicted(f"--lora {draft}")


def test_a_split_by_tensor_is_even_and_one_by_proportions_is_as_asked():
    def caches(words):
        fit = fit_on(LLAMA.memory, h200.LARGE, parse_hardware("2xH100"), tuned(LLAMA, words))
        return [one.kv_cache for one in fit.footprint.devices]

    assert caches("-sm tensor") == [256, 256]
    assert caches("-sm none") == [512, 0]
    assert caches("-ts 3,1") == [400, 112]


def test_vllm_gives_a_hybrid_pages_as_large_as_its_state():
    """A public boot logged these tokens for this pool."""
    shape = PlannedShape(context_per_slot=131072, kv_type="fp8")
    assert VLLM.memory.token_capacity(described(recent.QWEN_35B), shape, 5.98 * GIB) == 567_978


def test_vllm_holds_deepseek_v4s_compressor_state_for_every_token_in_flight():
    """A public boot found that 5.44 GiB would hold 13,528 tokens."""
    model, shape = described(recent.DEEPSEEK_V4), PlannedShape(kv_type="fp8", tensor_parallel=2)
    needed = VLLM.memory.cache_bytes(model, shape, 13_528)
    assert needed / 2**30 == pytest.approx(5.44, rel=0.005)
    assert VLLM.memory.cache_bytes(model, shape, 10 * 13_528) < 1.5 * needed


def test_a_recurrent_model_does_not_boot_with_more_sequences_than_blocks(tmp_path):
    options = {"model": saved(tmp_path, recent.QWEN_35B), "hardware": "RTX-5090"}
    assert "--max-num-seqs" in make_plan(**options).notes[0]
    made = make_plan(**options, max_sequences=512)
    assert list(failures(made)) == ["engine_starts"]
    assert made.would_fit[0] == f"--max-sequences {made.max_sequences}"


@pytest.mark.parametrize(("engine", "card"), [(VLLM, "RTX-5090"), (ATOM, "MI355X")])
def test_the_sequences_that_serve_passes_leave_room_and_only_a_recurrent_model_has_any(
    engine, card
):
    plain, recurrent = (
        fit_on(engine.memory, described(config), parse_hardware(card), PlannedShape())
        for config in (DENSE, recent.QWEN_35B)
    )
    assert plain.safe_sequences is None
    assert 1 < recurrent.safe_sequences < recurrent.most_sequences
    assert recurrent.having(max_sequences=recurrent.safe_sequences).fits_with_margin


def test_atom_reserves_state_for_each_sequence_that_it_may_run_in_sixteen_bits():
    model, card = described(recent.QWEN_35B), parse_hardware("MI355X")
    default, told = (
        fit_on(ATOM.memory, model, card, tuned(ATOM, words)).footprint.all_devices.state
        for words in ("", "--max-num-seqs 4")
    )
    one = 30 * 2 * (3 * 8192 + 32 * 128 * 128) / MIB
    assert (default, told) == (512 * one, 4 * one)


@pytest.mark.parametrize(("version", "share"), [("0.19.0", 0.9), ("0.28.1", 0.92), ("0.35.0", 1)])
def test_vllms_own_share_follows_its_version(version, share):
    assert tuned(VLLM, "", VLLM.memory.build_of(version, "")).gpu_memory_utilization == share


def test_the_newest_vllm_starts_on_a_card_with_less_than_its_share_free():
    card = [Device("H100", 81_080, 40_000, "nvidia", "9.0")]
    made = [plan(described(DENSE), VLLM, card, PlannedShape(build=n)) for n in (19, 35)]
    assert [one.verdict for one in made] == ["blocked", "ready"]


def test_a_t4_has_no_fp8_cache(tmp_path):
    made = make_plan(model=saved(tmp_path, DENSE), hardware="T4", kv_type="fp8")
    assert "capability 8.0" in failures(made)["quantization_supported"]


@pytest.mark.parametrize(("kind", "head"), [("nvfp4", 72), ("int8_per_token_head", 132)])
def test_newer_cache_types_are_sized_with_their_scales(kind, head):
    found = usage(VLLM, described(DENSE), parse_hardware("B200"), kv_type=kind)
    assert found.kv_cache == 4 * 8 * 2 * head * 4096 / MIB


def test_vllm_takes_the_larger_count_of_layers_under_one_and_a_half_times_the_smaller():
    kinds = ["sliding_attention"] * 7 + ["full_attention"] * 5
    model = described(DENSE, num_hidden_layers=12, layer_types=kinds, sliding_window=8192)
    assert usage(VLLM, model, parse_hardware("H100")).kv_cache == 14 * 16


def test_vllms_batch_is_twice_as_long_from_160_gib_up():
    cards = [parse_hardware(name)[0] for name in ("L4", "H200", "B200")]
    found = [VLLM.memory.on_device(PlannedShape(), card).batched_tokens for card in cards]
    assert found == [2048, 8192, 16384]


def test_vllm_loads_its_draft_layers_only_where_it_speculates():
    model, card = described(recent.QWEN_35B), parse_hardware("H100")
    shape = tuned(VLLM, """--speculative-config '{"method": "mtp", "num_speculative_tokens": 2}'""")
    found = fit_on(VLLM.memory, model, card, shape).footprint.all_devices
    plain = usage(VLLM, model, card)
    assert found.draft > model.draft_layers_size / MIB > 1500
    assert (plain.draft, found.state) == (0, 2 * plain.state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mtp": True}, "no multi-token prediction"),
        ({"override_tensor": ["exps=Elsewhere"]}, "names no buffer"),
        ({"split_mode": "diagonal"}, "is unknown"),
        ({"nodes": 0}, "--nodes must be"),
        ({"nodes": 2, "engine": "llamacpp"}, "--nodes means nothing"),
        ({"nodes": 2, "tensor_parallel": 1, "pipeline_parallel": 3}, "do not divide among 2"),
        ({"nodes": 2, "tensor_parallel": 8, "pipeline_parallel": 2}, "needs 16 GPUs"),
    ],
)
def test_a_bad_option_is_named(tmp_path, options, message):
    with pytest.raises(BadInput, match=message):
        make_plan(model=saved(tmp_path, DENSE), hardware="2xH100", **options)
