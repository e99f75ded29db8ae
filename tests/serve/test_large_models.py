"""Real SSH, systemd and model configs; stand-ins for the GPU tools, the engines and the hub."""

from functools import partial

import pytest

from fleet import make_plan
from fleet.errors import Refused
from tests.serve.support import LLAMA, QWEN, R1, flag
from tests.standins.engines import SHIPPED_ROWS, TABLE
from tests.standins.gpus import HIP_ORDER
from tests.support.cli import inv_json

TRITON, UNSHUFFLED = "ATOM_USE_TRITON_GEMM", "ATOM_FP8_BLOCKSCALE_WEIGHT_PRESHUFFLE"


def cards_in_use(gpus):
    return sorted(int(path.read_text().split()[0]) for path in gpus.state.glob("procs/live.*"))


on_request = partial(pytest.param, marks=pytest.mark.optin)


@pytest.mark.parametrize(
    ("model", "card", "ck", "engine", "ranks", "gemm", "switches"),
    [
        (R1, "MI300X", True, "atom", 8, "asm", set()),
        on_request(R1, "MI300X", False, "atom", 8, "triton", {TRITON, UNSHUFFLED, "ATOM_CK_FREE"}),
        on_request(R1, "MI355X", True, "atom", 4, "triton", {TRITON, UNSHUFFLED}),
        on_request(R1, "MI355X", False, "atom", 4, "triton", {TRITON, UNSHUFFLED, "ATOM_CK_FREE"}),
        on_request(LLAMA, "MI300X", True, "atom", 1, "asm", set()),
        (LLAMA, "MI355X", False, "atom", 1, "triton", {TRITON, "ATOM_CK_FREE"}),
        on_request(LLAMA, "H100", True, "vllm", 4, None, set()),
        on_request(QWEN, "MI300X", False, "vllm", 1, None, set()),
        on_request(QWEN, "MI355X", True, "vllm", 1, None, set()),
        (QWEN, "H100", True, "vllm", 4, None, set()),
    ],
)
def test_a_large_model_is_served(bench, model, card, ck, engine, ranks, gemm, switches):
    gpus = bench.equip(card, ck=ck)
    result = bench.serve(bench.preload(model))
    assert (result.outcome, result.smoke.status, result.failure) == ("started", "pass", None)
    assert (result.engine, result.tensor_parallel, result.gemm_backend) == (engine, ranks, gemm)
    assert result.quantization == ("FP8" if model == R1 else "BF16")
    assert 32768 <= result.context_length <= result.kv_capacity_tokens
    assert {name for name in result.env if name.startswith("ATOM_")} == switches
    assert cards_in_use(gpus) == list(bench.entry().gpus) == list(range(ranks))
    assert result.served_name == model
    if model == QWEN and card != "H100":
        assert result.choices[0].reason == "ATOM cannot load Qwen2ForCausalLM"


@pytest.mark.parametrize(("model", "engine"), [(LLAMA, "atom"), (QWEN, "vllm")])
def test_a_plan_is_for_the_engine_that_serve_would_take(bench, model, engine):
    bench.equip("MI300X")
    planned = make_plan(model=f"hf://{bench.preload(model)}", host="box")
    assert planned.engine == bench.serve(model, dry=True).engine == engine


def test_occupied_and_unknown_cards_are_left_alone(bench):
    gpus = bench.equip("MI355X")
    gpus.add_process(0, 4242, 200_000, "train.py")
    gpus.set_used(2, 9000)
    gpus.set_used(5, None)
    gpus.add_process(1, 77, 0, "gpuagent")
    result = bench.serve(bench.preload(R1))
    assert result.smoke.status == "pass"
    assert cards_in_use(gpus) == [gpu.index for gpu in result.gpus] == [1, 3, 4, 6]
    ordinals = sorted(HIP_ORDER[index] for index in (1, 3, 4, 6))
    assert result.env["HIP_VISIBLE_DEVICES"] == ",".join(map(str, ordinals))

    second = bench.serve(bench.preload(LLAMA), name="second", port=None)
    assert second.smoke.status == "pass"
    assert [gpu.index for gpu in second.gpus] == [7]
    assert flag(second.argv, "--port") != flag(result.argv, "--port")


@pytest.mark.optin
def test_two_mi355x_hold_deepseek_only_in_fp4_and_that_is_stated(bench):
    bench.equip("MI355X")
    result = bench.serve(bench.preload(R1), gpus="6,7")
    assert (result.smoke.status, result.quantization, result.tensor_parallel) == (
        "pass",
        "MXFP4",
        2,
    )
    assert {choice.setting for choice in result.choices if choice.lossy} == {
        "quantization",
        "KV cache",
    }
    assert UNSHUFFLED not in result.env


def test_deepseek_is_refused_on_h100s_with_what_would_fit(bench):
    bench.equip("H100")
    done = bench.command(bench.preload(R1), code=3)
    assert "cannot be served from 8 free" in done.stderr
    assert "It would fit with 8 × H200" in done.stderr
    assert (bench.traces(), bench.hub.fetched) == ([], [])


def test_a_refusal_names_the_cards_that_are_taken(bench):
    gpus = bench.equip("MI300X")
    for index in range(5):
        gpus.add_process(index, 4242, 100_000, "train.py")
    with pytest.raises(Refused) as refusal:
        bench.serve(bench.preload(R1))
    assert "GPU 0, 1, 2, 3, 4: in use by train.py (pid 4242)" in refusal.value.message
    assert "8 free GPUs here" in refusal.value.fix


def test_the_logins_mask_is_respected(bench):
    gpus = bench.equip("MI300X")
    profile = bench.lab.home / ".bashrc"
    before = profile.read_text()
    profile.write_text(f"{before}export ROCR_VISIBLE_DEVICES=6,7 HIP_VISIBLE_DEVICES=1\n")
    try:
        assert bench.serve(bench.preload(LLAMA)).smoke.status == "pass"
    finally:
        profile.write_text(before)
    assert cards_in_use(gpus) == [HIP_ORDER.index(7)]


@pytest.mark.optin
def test_asm_on_gfx950_is_an_override_that_the_smoke_test_judges(bench):
    bench.equip("MI355X")
    result = bench.serve(bench.preload(R1), gemm="asm")
    assert (result.outcome, result.smoke.status) == ("withdrawn", "fail")
    assert "garbage" in result.failure


@pytest.mark.optin
def test_a_fallback_from_triton_is_reported_as_the_log_shows_it(bench):
    bench.equip("MI300X")
    result = bench.serve(bench.preload(R1), gemm="triton", env=["STANDIN_MODE=no-triton"])
    assert result.gemm_backend == "asm"
    assert "GEMM not available" in result.gemm.logged[0]


def test_a_pool_smaller_than_the_context_is_the_context_that_is_reported(bench):
    bench.equip("MI300X", 1)
    result = bench.serve(bench.checkpoint(), env=["STANDIN_MODE=small-pool"])
    assert (result.planned_context_length, result.context_length) == (8192, 1600)


@pytest.mark.optin
def test_atom_runs_in_its_container_with_a_tuned_table_beside_the_shipped_ones(bench):
    gpus = bench.equip("MI300X", engines=["atom"], image="rocm/atom:latest")
    table = bench.checkpoint() / f"mine_{TABLE}.csv"
    text = SHIPPED_ROWS.replace(",16,", ",32,").replace("\n", "\r\n")
    table.write_text(text, encoding="utf-8-sig")
    result = bench.serve(bench.preload(R1), gemm_csv=[str(table)], env=["HF_TOKEN=hf_very_secret"])
    assert result.smoke.status == "pass"
    assert result.gemm.logged == ("4 tuned GEMM shapes from 3 files",)
    assert "1 of the rows" in result.gemm.notes[0]
    assert table.read_bytes().decode("utf-8-sig") == text
    assert "HF_TOKEN=hf_very_secret" in bench.process("environ")
    assert "hf_very_secret" not in result.model_dump_json()

    # Its own cards count as free, although its processes are the container's.
    shorter = bench.serve(R1, context_length="64k")
    assert (shorter.outcome, shorter.context_length) == ("replaced", 65536)
    assert len(shorter.gpus) == 8
    assert not list(bench.services.glob("m/*.csv")) + list(bench.services.glob("m/*.env"))
    pid = (gpus.folder / "docker/fleet-serve-m").read_text()
    bench.clear()
    assert bench.lab.run(f"kill -0 {pid} 2>/dev/null || echo gone") == "gone"


def test_an_image_is_found_without_an_inventory_entry_and_a_missing_one_is_named(bench):
    bench.equip("MI300X", 1, engines=[], image="rocm/atom:v1")
    assert "rocm/atom:v1" in bench.serve(bench.checkpoint(), dry=True).argv
    bench.declare(atom={"image": "rocm/atom:v2"})
    with pytest.raises(Refused, match=r"rocm/atom:v2.*pull it"):
        bench.serve(bench.checkpoint())


@pytest.mark.parametrize(
    ("engine", "image"),
    [pytest.param("atom", "rocm/atom:latest", marks=pytest.mark.optin), ("vllm", None)],
)
def test_audit_and_census_work_on_what_was_served(bench, engine, image):
    bench.equip("MI300X", 2, engines=[engine], image=image)
    bench.serve(bench.checkpoint())
    (host,) = inv_json("audit", "--host", "box", "--quick")["hosts"]
    assert host["state"] == "ok"
    arm = ("--arm", "short --max-model-len=2048", "--probes", "none")
    (measured,) = inv_json("census", "--host", "box", *arm)["arms"]
    assert measured["verdict"] == "fits", measured["reason"]
    assert measured["served"]["context_per_slot"] == 2048
