"""Launching, failing, replacing and stopping: real SSH and systemd, and a stand-in engine."""

import fcntl
import json
import os
import signal
import socket

import pytest

import fleet
from fleet.errors import BadInput, Refused
from fleet.lab.assets import model_gguf
from fleet.progress import Progress
from tests.serve.support import flag, stop_model
from tests.support.cli import inv_json
from tests.support.ports import free_port
from tests.support.sshd import wait_until


@pytest.fixture
def model(bench):
    bench.equip("MI300X", 2)
    return bench.checkpoint()


def mode(name):
    return [f"STANDIN_MODE={name}"]


def test_garbage_exits_4_shows_the_text_and_the_log_and_leaves_nothing(bench, model):
    done = bench.command(model, "--env", "STANDIN_MODE=garbage", code=4)
    assert "'The capital of France is' -> '!!!!!!!!" in done.stdout
    assert "Application startup complete." in done.stdout
    assert (bench.traces(), bench.entry()) == ([], None)


@pytest.mark.parametrize(
    ("fault", "options", "cause"),
    [
        ("short", {}, "it gave 5 tokens where 32 were asked for"),
        ("dead", {}, "ATOM died while it booted (exit status 1): RuntimeError: the stand-in was"),
        ("worker-dies", {}, "Memory access fault by GPU node-2"),
        ("stuck", {"boot_timeout": "1s"}, "was not healthy within 1s"),
    ],
)
def test_a_launch_that_fails_gives_its_cause_and_leaves_nothing(
    bench, model, fault, options, cause
):
    result = bench.serve(model, env=mode(fault), **options)
    assert (result.outcome, result.exit_code, result.curl) == ("withdrawn", 4, None)
    assert cause in result.failure
    assert (bench.traces(), bench.entry()) == ([], None)


def test_a_fatal_line_from_a_server_that_lives_on_ends_an_arm_and_a_change(bench, model):
    bench.serve(model, boot_timeout="30s")
    fault = "ATOM_STANDIN_MODE=worker-dies"
    census = fleet.run_census(host="box", arms=[f"bad {fault}"], probes="none")
    (arm,) = census.arms
    assert (arm.verdict, census.restore.state) == ("failed", "restored")
    assert "died" in arm.reason and "Memory access fault" in arm.reason

    result = inv_json("set", "--host", "box", "--change", fault, code=4)
    assert (result["state"], result["restore"]["state"]) == ("reverted", "restored")
    assert result["reason"].startswith("it logged a fatal error")
    assert "Memory access fault" in result["reason"]


def test_a_dry_run_shows_everything_whole_and_changes_nothing(bench, model):
    shown = bench.command(model, "--bind", "0.0.0.0", dry=True)
    planned = bench.serve(model, bind="0.0.0.0", dry=True)
    assert planned.unit_text in shown.stdout
    assert f"\n{' '.join(planned.argv)}\n" in shown.stdout
    assert "\nHIP_VISIBLE_DEVICES=0\n" in shown.stdout
    assert "[--gemm]" in shown.stdout
    assert "no API key" in shown.stderr
    assert (bench.traces(), bench.entry()) == ([], None)


def test_a_flag_that_the_engine_rejects_starts_nothing(bench, model):
    with pytest.raises(Refused, match="--enforce-eagre"):
        bench.serve(model, engine_args=["--enforce-eagre"])
    with pytest.raises(Refused, match="--enforce-eagre"):
        bench.serve(model, engine="vllm", engine_args=["--enforce-eagre"])
    assert bench.traces() == []


def test_a_failed_replacement_brings_the_old_service_back(bench, model):
    first = bench.serve(model, env=["MY_TOKEN=old-secret"])
    entry = bench.entry()
    files = {path: path.read_bytes() for path in bench.services.glob("m/*.*")}
    for fault, cause in (("garbage", "garbage"), ("dead", "told to die")):
        other = {"engine": "vllm", "port": free_port(), "env": [*mode(fault), "MY_TOKEN=new-one"]}
        result = bench.serve(model, **other)
        assert (result.outcome, result.exit_code) == ("reverted", 4)
        assert cause in result.failure
        assert any("GPU KV cache size" in line for line in result.log_tail)
        assert result.restore.state == "restored"
        assert (bench.units / first.unit).read_text() == first.unit_text
        assert {path: path.read_bytes() for path in bench.services.glob("m/*.*")} == files
        assert "MY_TOKEN=old-secret" in bench.process("environ")
        assert bench.entry() == entry


@pytest.mark.optin
def test_a_replacement_that_is_not_confirmed_changes_nothing(bench, model):
    class No(Progress):
        def confirm(self, question):
            return False

    bench.serve(model)
    pid = bench.show("MainPID")
    with pytest.raises(Refused, match="Not confirmed"):
        bench.serve(model, context_length=4096, progress=No())
    with pytest.raises(Refused, match="Not confirmed"):
        stop_model(host="box", name="m", progress=No())
    assert stop_model(host="box", name="m", dry=True).outcome == "planned"
    assert bench.serve(model, context_length="8k").outcome == "unchanged"
    assert bench.show("MainPID") == pid


@pytest.mark.optin
def test_a_stopped_service_keeps_its_card_and_its_files_and_starts_again(bench, model):
    first = bench.serve(model)
    bench.lab.run(f"systemctl --user stop {first.unit}")
    with pytest.raises(Refused, match="GPU 0: it belongs to the service m"):
        bench.serve(model, name="other", port=None, gpus="0")
    with pytest.raises(Refused, match="belongs to the service m"):
        bench.serve(model, name="other")
    assert bench.serve(model, env=mode("dead")).outcome == "reverted"
    assert bench.show("ActiveState") == "inactive"
    assert (bench.units / first.unit).read_text() == first.unit_text
    assert bench.serve(model).outcome == "started"


def test_a_port_that_is_taken_is_refused(bench, model):
    with socket.create_server(("127.0.0.1", bench.port)), pytest.raises(Refused, match="listens"):
        bench.serve(model)


def test_a_card_that_is_taken_while_serve_thinks_is_not_used(bench, model, monkeypatch):
    class Neighbour(Progress):
        def step(self, text):
            if text.startswith("Having"):
                bench.gpus.add_process(0, 4242, 50_000)

    monkeypatch.setattr("fleet.jobs.serve.host_state._FRESH_S", 0)
    with pytest.raises(Refused, match=r"changed meanwhile .GPU 0: in use"):
        bench.serve(model, progress=Neighbour())
    assert bench.traces() == []


def test_of_two_launches_that_chose_the_same_card_only_one_starts(bench, model, monkeypatch):
    class Rival(Progress):
        def step(self, text):
            if text.startswith("Having"):
                bench.serve(model, name="rival", port=free_port())

    monkeypatch.setattr("fleet.jobs.serve.host_state._FRESH_S", 1000)
    with pytest.raises(Refused, match="another launch came first"):
        bench.serve(model, progress=Rival())
    assert [folder.name for folder in bench.services.iterdir()] == ["rival"]


def test_a_second_launch_is_refused_while_the_first_boots(bench, model):
    class Rival(Progress):
        def step(self, text):
            if text == "Starting the new configuration":
                with pytest.raises(Refused, match="A window is open"):
                    bench.serve(model, context_length=2048)
                self.tried = True

    rival = Rival()
    assert bench.serve(model, context_length=1024, progress=rival).outcome == "started"
    assert (rival.tried, flag(bench.process("cmdline"), "--max-model-len")) == (True, "1024")


def test_nothing_starts_while_a_window_holds_the_lock(bench, model):
    lock = bench.lab.host_dir / "lock"
    lock.mkdir(exist_ok=True)
    folder = os.open(lock, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        with pytest.raises(Refused, match="A window is open"):
            bench.serve(model)
    finally:
        os.close(folder)


def test_ctrl_c_during_the_boot_takes_the_unit_away(bench, model):
    class Impatient(Progress):
        def step(self, text):
            if text == "Starting the new configuration":
                signal.raise_signal(signal.SIGINT)

    result = bench.serve(model, env=mode("stuck"), progress=Impatient())
    assert (result.outcome, result.failure) == ("withdrawn", "Not kept: an operator aborted it")
    assert bench.traces() == []


def test_the_host_takes_a_launch_away_when_its_controller_is_gone(bench, model, monkeypatch):
    def vanish(*_):
        assert bench.show("ActiveState") == "active"
        raise SystemExit

    monkeypatch.setattr("fleet.window.change.ANSWER_S", 4)
    monkeypatch.setattr("fleet.jobs.serve.launch.after_boot", vanish)
    with pytest.raises(SystemExit):
        bench.serve(model)
    wait_until(lambda: bench.traces() == [], "the host to undo the launch")


def test_a_damaged_manifest_is_reported_and_stop_still_works(bench, model):
    bench.serve(model)
    (bench.services / "m/service.json").write_text("{")
    with pytest.raises(Refused, match="damaged"):
        bench.serve(model)
    assert stop_model(host="box", name="m").outcome == "removed"
    assert (bench.traces(), bench.entry()) == ([], None)
    with pytest.raises(BadInput, match="serves no model"):
        stop_model(host="box", name="m")


def test_a_service_that_serve_did_not_make_is_left_alone(bench, model):
    with pytest.raises(BadInput, match="did not make"):
        stop_model(host="lab", name="chat")
    with pytest.raises(BadInput, match="did not make"):
        bench.serve(model, host="lab", name="chat")
    foreign = bench.units / "fleet-serve-m.service"
    foreign.write_text("[Service]\nExecStart=/bin/true\n")
    try:
        with pytest.raises(Refused, match="fleet did not write it"):
            bench.serve(model)
        assert foreign.read_text().endswith("true\n")
    finally:
        foreign.unlink()


@pytest.mark.optin
def test_every_server_option_reaches_apr(bench):
    bench.equip("RTX4090", 1)
    switches = ["--gpu", "--batch", "--no-cors", "--no-metrics", "--trace", "--profile"]
    switches += ["--no-fp8-cache"]
    values = ["--backend", "cuda", "--trace-level", "layer", "--context-length", "2048"]
    values += ["--otlp-endpoint", "http://127.0.0.1:4317"]
    done = bench.command(model_gguf(), *switches, *values, "--format", "json")
    result, running = json.loads(done.stdout), bench.process("cmdline")
    assert (result["engine"], result["smoke"]["status"]) == ("apr", "pass")
    assert result["context_length"] == 2048
    assert (set(switches) - set(running), flag(running, "--gpu-layers")) == ({"--gpu"}, "all")
    assert [flag(running, name) for name in values[::2]] == values[1::2]


@pytest.mark.optin
def test_apr_on_the_cpu_is_a_failure_only_where_it_was_given_a_gpu(bench):
    bench.equip("RTX4090", 1)
    assert "runs on the CPU" in bench.serve(model_gguf(), env=mode("fallback")).failure
    assert bench.serve(model_gguf(), env=mode("fallback"), no_gpu=True).smoke.status == "pass"
    assert "CUDA_VISIBLE_DEVICES=" in bench.process("environ")
