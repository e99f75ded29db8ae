"""What serve and stop do for a served model's users, on real systemd and llama-server."""

import pytest

from fleet.errors import Refused
from fleet.lab.assets import model_gguf
from tests.serve.support import amend_model, stop_model
from tests.support.lab import post
from tests.support.sshd import wait_until
from tests.support.users import begin_stream, beside_a_user, stream

M = ("--host", "box", "--name", "m")
ONE_SLOT = {"slots": 1, "engine_args": ["--threads 1"]}
LONG = 8000
"""More tokens than any job here lasts."""


def test_serve_and_stop_drain_the_model_and_let_a_request_end(bench):
    windows, noted = bench.lab.host_dir / "windows", bench.lab.home / "noted"
    bench.serve(model_gguf(), context_length=256, **ONE_SLOT)
    bench.add_to_entry(drain=f"echo drain >>{noted}", undrain=f"echo undrain >>{noted}")

    result = beside_a_user(bench.port, windows, "serve", *M, "--context-length", "512")
    assert (result["outcome"], result["requests"]["cut"]) == ("replaced", 0)
    assert noted.read_text().split() == ["drain", "undrain"]

    result = beside_a_user(bench.port, windows, "stop", *M)
    assert (result["outcome"], result["requests"]["cut"]) == ("removed", 0)
    assert noted.read_text().split() == ["drain", "undrain", "drain"]


def test_serve_and_stop_report_a_request_that_outlasts_the_drain(bench):
    bench.serve(model_gguf(), context_length=8192, **ONE_SLOT)
    bench.add_to_entry(drain_timeout="1s")
    for job, options in ((amend_model, {"env": ["A=1"]}), (stop_model, {})):
        answer = begin_stream(bench.port, LONG)
        wait_until(lambda: post(bench.port, "/slots")[0]["is_processing"], "the request")
        result = job(host="box", name="m", **options)
        assert (result.requests.cut, answer.result() < LONG) == (1, True)
        assert any("1 request in flight was cut" in warning for warning in result.warnings)


def test_a_model_whose_key_was_rotated_is_replaced_only_with_a_way_back(bench):
    key, model = bench.lab.home / "rotated-key", bench.lab.home / "models/old.gguf"
    model.parent.mkdir(exist_ok=True)
    model.symlink_to(model_gguf())
    first = bench.serve(model, context_length=256, **ONE_SLOT)
    key.write_text("old-key-1234\n")
    unit = bench.units / first.unit
    unit.write_text(first.unit_text.replace("--threads", f"--api-key-file {key} --threads"))
    bench.lab.run(f"systemctl --user daemon-reload; systemctl --user restart {first.unit}")
    wait_until(lambda: stream(bench.port, 1, "old-key-1234"), "the model")
    key.write_text("new-key-5678\n")

    pid, elsewhere = bench.show("MainPID"), model.rename(model.with_name("new.gguf"))
    with pytest.raises(Refused, match="could not start again"):
        bench.serve(elsewhere, context_length=256, **ONE_SLOT)
    assert bench.show("MainPID") == pid

    elsewhere.rename(model)
    result = bench.serve(model, context_length=256, engine_args=[f"--lora {elsewhere}"])
    assert (result.outcome, result.restore.state) == ("reverted", "restored")
    assert "generated a token" in result.restore.proof
    assert stream(bench.port, 1, "new-key-5678") == 1
