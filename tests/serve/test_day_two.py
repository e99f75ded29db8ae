"""Changing, stopping, starting and reading a served model: real systemd, a stand-in engine."""

import json

import pytest

from fleet.errors import BadInput, Refused
from fleet.jobs.serve.amend import amended
from fleet.jobs.serve.options import ServeOptions
from fleet.records.serving import ServedModel, Serving
from tests.serve.support import amend_model, flag
from tests.support.cli import inv, inv_json

M = ("--host", "box", "--name", "m")


@pytest.fixture
def model(bench):
    bench.equip("H100", 1, engines=("vllm",))
    return bench.checkpoint()


@pytest.mark.optin
def test_without_a_model_only_what_is_given_changes(bench, model):
    key = bench.lab.home / "key"
    key.write_text("sk-the-first\n")
    given = {"engine_args": ["--enforce-eager"], "env": ["A=1", "MY_TOKEN=kept-secret"]}
    bench.serve(model, bind="0.0.0.0", context_length=2048, api_key_file=str(key), **given)
    assert "kept-secret" not in (bench.services / "m/service.json").read_text()
    key.unlink()
    with pytest.raises(Refused, match="has an API key, and would have none"):
        bench.serve(model, bind="0.0.0.0")
    assert not amend_model(host="box", name="m", dry=True, api_key_file="").has_api_key
    planned = amend_model(host="box", name="m", dry=True, slots="2")
    assert [line[:10] for line in planned.diff[1:]] == ["-ExecStart", "+ExecStart"]

    done = inv("serve", *M, "--slots", "2", "--env", "B_KEY=new-secret")
    argv, variables = bench.process("cmdline"), bench.process("environ")
    assert ("+ExecStart" in done.stderr, "--enforce-eager" in argv) == (True, True)
    flags = ("--max-num-seqs", "--max-model-len", "--host", "--port")
    assert [flag(argv, name) for name in flags] == ["2", "2048", "0.0.0.0", str(bench.port)]
    wanted = {"A=1", "MY_TOKEN=kept-secret", "B_KEY=new-secret", "VLLM_API_KEY=sk-the-first"}
    assert wanted < set(variables)


def test_an_option_can_be_taken_back():
    options = ServeOptions(model="a/b", no_gpu=True, slots=2, engine_args=["-x"])
    plan = Serving.model_construct(name="m", engine="vllm")
    old = ServedModel.model_construct(plan=plan, options=options.stored, secrets=None)
    new = amended(old, ServeOptions(gpus="1", slots="", engine_args=[""], batch=False), ["box"])
    assert (new.gpus, new.on_cpu, new.shape.slots, new.args) == ((1,), False, None, ())
    assert (new.model, new.name, new.engine) == ("a/b", "m", "vllm")


def test_a_plain_value_replaces_a_secret_one_of_the_same_name():
    plan, names = Serving.model_construct(name="m", engine="vllm"), ("HF_TOKEN", "PROXY")
    stored = {"options": {"model": "a/b"}, "secrets": "secrets.a.env", "secret_names": names}
    old = ServedModel.model_construct(plan=plan, **stored)
    new = amended(old, ServeOptions(env=["PROXY=http://new:3128"]), ["box"])
    assert (new.env, new.secrets) == ({"PROXY": "http://new:3128"}, {"HF_TOKEN": None})


@pytest.mark.optin
def test_a_model_from_the_first_release_needs_its_command_once(bench, model):
    with pytest.raises(BadInput, match="--model is required"):
        amend_model(host="box", name="m", slots="2")
    bench.serve(model)
    path = bench.services / "m/service.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "options": None}))
    with pytest.raises(BadInput, match="Give them all once more"):
        amend_model(host="box", name="m", slots="2")
    assert bench.serve(model).outcome == "unchanged"
    assert amend_model(host="box", name="m").outcome == "unchanged"
    (promoted := bench.units / "fleet-serve-m.service.d/zz-fleet-1.conf").parent.mkdir()
    promoted.write_text("[Service]\nEnvironment=STANDIN_MODE=dead\n")
    bench.lab.run("systemctl --user daemon-reload")
    with pytest.raises(Refused, match="has a promotion"):
        amend_model(host="box", name="m", slots="2")
    assert (bench.serve(model).outcome, promoted.exists()) == ("replaced", False)


@pytest.mark.optin
def test_a_kept_model_stays_down_until_it_is_started_on_a_free_card(bench, model):
    bench.serve(model)
    assert inv_json("stop", *M, "--keep")["outcome"] == "stopped"
    assert (bench.show("ActiveState"), bench.show("UnitFileState")) == ("inactive", "disabled")
    bench.gpus.add_process(0, 4242, 50_000, "train.py")
    assert "train.py" in inv("start", *M, code=3).stderr
    for process in (bench.gpus.state / "procs").iterdir():
        process.unlink()
    assert "generated a token" in inv("start", *M).stdout
    assert (bench.show("ActiveState"), bench.show("UnitFileState")) == ("active", "enabled")


def test_the_log_is_masked_and_bounded(bench, model):
    bench.serve(model, env=["MY_TOKEN=a-plain-phrase"])
    log = bench.services / "m/log/server.log"
    boot = log.read_text()
    with log.open("a") as file:
        file.write(f"{'x' * 1023}\n" * 66_000 + "it said a-plain-phrase\n")
    assert bench.lab.run("systemctl --user is-active fleet-trim-m.timer") == "active"
    bench.lab.run("systemctl --user start fleet-trim-m.service")
    assert (log.stat().st_size < 10 * 2**20, log.read_text().startswith(boot)) == (True, True)
    shown = inv_json("logs", *M, "--lines", "1")
    assert (shown["source"], shown["lines"]) == (str(log), ["it said <secret>"])
