"""Plans over a real sshd, with stand-in GPU tools."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from fleet.capacity.predict import Predictor, largest_context_under, predicted
from fleet.engines import engine_named
from fleet.errors import BadInput
from fleet.host.command import Command
from fleet.host.gpus import Gpu
from fleet.host.local import LocalHost
from fleet.host.ssh import SshHost
from fleet.jobs.plan.job import make_plan
from fleet.lab.assets import model_gguf
from fleet.models.reader import read_model
from fleet.records import store
from tests.standins.gpus import StandinGpus
from tests.support import censuses
from tests.support.architectures import Size, sparse_model
from tests.support.cli import inv_json
from tests.support.ports import free_port
from tests.support.sshd import Sshd
from tests.support.weights import write_checkpoint

H100 = Gpu(index=0, vendor="nvidia", name="H100", used_mib=70_000, free_mib=11_080)


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("box")
    with Sshd(folder, env={"PATH": f"{folder}:/usr/bin:/bin"}) as server:
        yield server


@pytest.fixture
def box(sshd, private_state):
    """Its service is a process that listens on a port."""
    port = free_port()
    listen = f"import socket; s = socket.create_server(('127.0.0.1', {port})); input('up\\n')"
    service = {"port": port, "start": "true", "stop": "true", "is_active": "true"}
    inventory = {
        "ssh_config": str(sshd.client_config()),
        "hosts": {"box": {"services": {"chat": service}}},
    }
    (private_state / "inventory.yaml").write_text(yaml.safe_dump(inventory))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", listen], **pipes) as server:
        server.stdout.readline()
        sshd.pid, sshd.gpus = server.pid, StandinGpus(sshd.folder, "RTX4090", 1)
        sparse_model(sshd.folder / "m.gguf", "llama")
        yield sshd
        server.kill()


def stored(box, run_id, *, size_change=0, **changes):
    """One arm that took 506 MiB beyond its ledger and 10 MiB of other people's memory."""
    size = (box.folder / "m.gguf").stat().st_size + size_change
    file = {"path": "/models/m.gguf", "size_bytes": size, "modified": 1, "digest": "d"}
    rate = {**censuses.rate((49, 51)), "depth_tokens": 512}
    arm = censuses.arm("a", probes={"rate": rate}, identity={"model": file}, **censuses.on_a_gpu(1))
    fields = {
        "run_id": run_id, "host": "box", "baseline": None, "arms": [arm],
        "hardware": {"gpus": ["NVIDIA GeForce RTX 4090"]},
    }  # fmt: skip
    return store.save_run("census", run_id, censuses.census(**fields | changes), {})


def test_the_services_memory_counts_as_free_and_other_peoples_does_not(box):
    box.gpus.add_process(0, box.pid, 15_000)
    box.gpus.add_process(0, os.getpid(), 5_000)
    made = make_plan(model="~/m.gguf", host="box")
    assert made.hardware.freed_mib == 15_000
    assert made.memory_budget.available_mib == 24_564 - 353 - 5_000


def test_an_engine_that_only_the_path_has_is_chosen_as_serve_would_choose_it(box):
    (box.folder / "checkpoint").mkdir()
    write_checkpoint(box.folder / "checkpoint")
    (apr := box.folder / "apr").touch(0o755)
    try:
        assert make_plan(model="checkpoint", host="box").engine == "apr"
        assert make_plan(model="checkpoint", host="box", service="chat").engine == "llamacpp"
    finally:
        apr.unlink()


def test_a_card_whose_memory_is_unknown_is_left_out(box):
    StandinGpus(box.folder, "H100", 2).set_used(0, None)
    made = make_plan(model="m.gguf", host="box")
    assert [device.index for device in made.hardware.devices] == [1]
    assert "GPU 0 is left out: its memory is unknown." in made.notes


@pytest.mark.parametrize(
    "name", ["a b", "$(touch ran)", "-x", 'it\'s "%s"', "new\nline", "модель*"]
)
def test_a_model_on_the_host_reads_as_it_does_here_whatever_its_name(sshd, name):
    (folder := sshd.folder / name).mkdir()
    write_checkpoint(folder, 3)
    path = sparse_model(sshd.folder / f"{name}.gguf", "gemma3")
    with SshHost("box", "box", sshd.client_config()) as host:
        for local in (folder, path):
            there, here = read_model(local.name, host=host), read_model(str(local))
            assert there.on_host
            assert (there.tensors, there.layers) == (here.tensors, here.layers)
    assert not (sshd.folder / "ran").exists()


def test_a_path_that_is_nowhere_names_both_places(box):
    with pytest.raises(BadInput, match="on box or on this machine"):
        make_plan(model="/no/such.gguf", host="box")


def test_a_stored_census_corrects_overhead_and_speed(box):
    stored(box, "run-1")
    (stored(box, "run-2") / "record.json").write_text("{")
    made, deep = (make_plan(model="m.gguf", host="box", seq_len=n) for n in (512, 131072))
    assert made.censuses == ("run-1",)
    assert made.memory_budget.overhead_mib == pytest.approx(410 + 96 - 10, abs=1)
    assert (made.memory_budget.basis.overhead, made.throughput.basis) == ("measured", "measured")
    assert deep.throughput.basis == "estimated"
    assert deep.throughput.single_decode_tps < made.throughput.single_decode_tps == 50


def test_a_rate_taken_under_contention_is_used_only_for_want_of_another(box):
    def slowed(run_id):
        path = stored(box, run_id) / "record.json"
        run = json.loads(path.read_text())
        run["arms"][0] |= {"rate_flags": ["CPU contention"], "probes": {"rate": censuses.rate([9])}}
        path.write_text(json.dumps(run))

    slowed("run-2")
    assert "may be too low" in make_plan(model="m.gguf", host="box").notes[-1]
    stored(box, "run-1")
    assert make_plan(model="m.gguf", host="box", seq_len=512).throughput.single_decode_tps == 50


def test_a_census_of_another_host_model_engine_or_card_corrects_nothing(box):
    stored(box, "run-1", host="other")
    stored(box, "run-2", size_change=1)
    stored(box, "run-3", engine="apr")
    stored(box, "run-4", hardware={"gpus": ["NVIDIA GeForce RTX 3090"]})
    made = make_plan(model="m.gguf", host="box")
    assert (made.censuses, made.memory_budget.basis.overhead) == ((), "estimated")


def test_the_lab_is_planned_in_ram_with_what_its_service_would_free(lab):
    made = make_plan(model=model_gguf(), host="lab", seq_len=8192, kv_type="q8_0")
    assert (made.hardware.kind, made.memory_budget.kv_cache_mib) == ("cpu", 95.62)
    assert 11.25 < made.hardware.freed_mib < 136


def test_a_real_census_gives_the_lab_a_total_near_its_peak(lab):
    run = inv_json("census", "--host", "lab", "--arm", "same", "--probes", "none")
    (arm,) = run["arms"]
    made = make_plan(model=model_gguf(), host="lab", seq_len=512)
    assert (made.censuses, made.memory_budget.basis.overhead) == ((run["run_id"],), "measured")
    assert made.memory_budget.kv_cache_mib == arm["ledger"]["kv_mib"] == arm["predicted"]["kv_mib"]
    assert made.memory_budget.basis.compute == "engine"
    assert made.memory_budget.compute_mib == arm["ledger"]["compute_mib"]
    peak = arm["memory"]["peak_mib"]
    assert peak - 10 < made.memory_budget.total_mib < peak + arm["ledger"]["compute_mib"]


def test_the_hosts_own_tool_gives_the_compute_buffer_and_its_flags_the_build(lab):
    """The lab's b9222 calls itself build 1. The newest rules would give a sixth of this."""
    made = make_plan(model=model_gguf(), host="lab", seq_len=3000, micro_batch=256)
    assert made.memory_budget.basis.compute == "engine"
    assert made.memory_budget.compute_mib == pytest.approx(256 * 4 * 49152 / 2**20, rel=0.1)
    assert "The compute buffer is llama.cpp's own figure, from llama-fit-params." in made.notes


@pytest.mark.parametrize(("own", "others", "runs"), [(9000, 0, 1), (23_000, 0, 0), (9000, 900, 0)])
def test_the_tool_opens_no_context_on_a_full_card_or_on_somebody_elses(box, own, others, runs):
    """A stand-in for the tool, which notes the cards that it is shown."""
    tool, seen = box.folder / "llama-fit-params", box.folder / f"seen-{own}-{others}"
    tool.write_text(f'#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES" >{seen}\necho CUDA0 1 2 345\n')
    tool.chmod(0o755)
    box.gpus.add_process(0, box.pid, own)
    box.gpus.add_process(0, os.getpid(), others)
    try:
        budget = make_plan(model="m.gguf", host="box").memory_budget
    finally:
        tool.unlink()
    assert (budget.compute_mib == 345, budget.basis.compute == "engine") == (runs, runs)
    assert (seen.read_text() if seen.exists() else None) == ("0\n" if runs else None)


def predictor_for(engine, *argv):
    command, engine = Command(tuple(map(str, argv))), engine_named(engine)
    asked = engine.commandline.read(command)
    return Predictor(LocalHost(), engine), (asked, command)


@pytest.mark.parametrize("limit", [512, 1_000_000])
def test_a_command_may_lower_or_raise_its_models_longest_context(tmp_path, limit):
    path = sparse_model(tmp_path / "m.gguf", "llama")
    override = f"a.b=int:1,llama.context_length=int:{limit}"
    words = ("llama-server", "-m", path, "-c", 2048, "--override-kv", override)
    predictor, args = predictor_for("llamacpp", *words)
    assert predictor.fit(*args, [H100]).model.context_limit == limit


def test_the_largest_context_for_a_ceiling_is_predicted_to_stay_under_it(tmp_path):
    path = sparse_model(tmp_path / "m.gguf", "llama", Size(layers=64))
    predictor, args = predictor_for("llamacpp", "llama-server", "-m", path, "-c", 512)
    fit = predictor.fit(*args, [H100]).having(slots=2, kv_type="q8_0", shared_pool=False)
    longest = largest_context_under(fit, 4000)

    def total(context):
        shape = ("-c", 2 * context, "-np", 2, "-ctk", "q8_0", "-ctv", "q8_0")
        _, args = predictor_for("llamacpp", "llama-server", "-m", path, *shape)
        return predicted(predictor.fit(*args, [H100])).total_mib

    assert total(longest) <= 4000 < total(longest + 256)


def test_vllm_is_predicted_to_fill_its_share_of_the_cards_that_it_uses(tmp_path):
    write_checkpoint(tmp_path)
    flags = ("-tp", 2, "--gpu-memory-utilization", 0.5)
    predictor, args = predictor_for("vllm", "vllm", "serve", tmp_path, *flags)
    assert predicted(predictor.fit(*args, [H100] * 4)).total_mib == 81_080


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("-m /no/such.gguf -c 512", "no file or folder"),
        ("-c 512", "names no model"),
        ("-m {} -c 512 --rpc box:1", "no rules for --rpc"),
        ("-m {} -c 512 -md /no/draft.gguf", "no file or folder"),
        ("-m {} -c 512 -ctk q3_k", "has no 'q3_k/f16'"),
        ("-m {}", "leaves the context to the engine"),
    ],
)
def test_what_cannot_be_predicted_is_none_with_the_reason(tmp_path, words, problem):
    path = sparse_model(tmp_path / "m.gguf", "llama")
    predictor, args = predictor_for("llamacpp", "llama-server", *words.format(path).split())
    assert predictor.fit(*args, gpus=()) is None
    assert problem in predictor.problem
