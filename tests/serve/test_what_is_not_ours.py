"""Serve and stop on a host that is not as they left it: real systemd, and a stand-in engine."""

import shutil
from pathlib import Path

import pytest

from fleet.errors import Refused
from fleet.host.access import open_site
from fleet.inventory import load
from fleet.inventory.editor import put_service
from fleet.jobs.adopt.job import adopt_host
from fleet.jobs.adopt.options import AdoptOptions
from fleet.lab.assets import model_gguf
from fleet.progress import SILENT, Progress
from fleet.service.inspect import Depth, inspect
from fleet.service.questions import open_paths
from fleet.window.survey import find_target
from tests.serve.support import stop_model
from tests.support.cli import inv, inv_json
from tests.support.ports import free_port


@pytest.fixture
def model(bench):
    bench.equip("H100", 1, engines=("vllm", "apr"))
    return bench.checkpoint()


def test_a_model_that_could_not_come_back_is_not_stopped_and_stop_is_the_way_out(bench, model):
    bench.serve(model)
    pid, other = bench.show("MainPID"), bench.checkpoint("other")
    shutil.rmtree(model)
    with pytest.raises(Refused, match="could not start again") as refusal:
        bench.serve(other)
    assert "`fleet stop --host box --name m`" in refusal.value.fix
    assert bench.show("MainPID") == pid
    stop_model(host="box", name="m")
    assert bench.traces() == []


@pytest.mark.parametrize("way_out", ["stop", pytest.param("serve", marks=pytest.mark.optin)])
def test_a_failed_restore_does_not_hold_the_host_for_good(bench, model, way_out, monkeypatch):
    class LosesTheModel(Progress):
        def confirm(self, question):
            (model / "config.json").unlink()
            return True

    monkeypatch.setattr("fleet.window.change.restore_budget", lambda service: 1)
    bench.serve(model)
    other = bench.checkpoint("other")
    assert bench.serve(other, env=["STANDIN_MODE=dead"], progress=LosesTheModel()).exit_code == 5
    with pytest.raises(Refused, match="fleet stop --host box --name m"):
        bench.serve(other, name="another", port=None, dry=True)
    if way_out == "stop":
        stop_model(host="box", name="m")
    else:
        assert bench.serve(other).exit_code == 0
    assert inv_json("restore", "--host", "box")["unrestored"] == []


def test_what_unfinished_launches_left_blocks_nothing(bench, model):
    for name, files in {"empty": [], "m": [], "torn": ["unverified", "service.json"]}.items():
        (bench.services / name).mkdir(parents=True)
        for file in files:
            (bench.services / name / file).touch()
    assert bench.serve(model).outcome == "started"
    assert [folder.name for folder in bench.services.iterdir()] == ["m"]

    entry = bench.entry()
    put_service(bench.inventory, "box", "m", entry.model_copy(update={"port": 1, "model": "old"}))
    assert bench.serve(model).outcome == "unchanged"
    assert bench.entry() == entry


@pytest.mark.optin
def test_the_operators_edit_and_drop_in_are_kept(bench, model):
    unit = bench.units / bench.serve(model).unit
    edited = unit.read_text().replace("RestartSec=5", "RestartSec=7\nEnvironment=A_KEY=sk-by-hand")
    unit.write_text(edited)
    drop_in = Path(f"{unit}.d/nice.conf")
    drop_in.parent.mkdir()
    drop_in.write_text("[Service]\nNice=3\n")
    bench.lab.run("systemctl --user daemon-reload")
    try:
        planned = bench.serve(model, dry=True)
        assert f"This undoes the hand edit to {unit}" in planned.warnings[-1]
        result = bench.serve(model)
        assert (result.outcome, bench.show("Nice")) == ("replaced", "3")
        assert {"-RestartSec=7", "+RestartSec=5"} < set(result.diff)
        assert "sk-by-hand" not in result.model_dump_json()
        copy = max((bench.lab.host_dir / "replaced").iterdir())
        assert (copy.read_text(), str(copy) in result.warnings[-1]) == (edited, True)
        assert (bench.show("FragmentPath"), bench.show("NeedDaemonReload")) == (str(unit), "no")

        assert stop_model(host="box", name="m").kept == (str(drop_in),)
        drop_in.write_text(f"{drop_in.read_text()}ExecStart=\nExecStart=/bin/true\n")
        with pytest.raises(Refused, match="overrides the unit's command"):
            bench.serve(model)
    finally:
        shutil.rmtree(drop_in.parent)


def test_a_unit_of_the_same_name_from_elsewhere_is_neither_stopped_nor_shadowed(bench, model):
    bench.lab.run("systemd-run --user --quiet --unit fleet-serve-m sleep 600")
    try:
        pid = bench.show("MainPID")
        (bench.services / "m").mkdir(parents=True)
        (bench.services / "m/unverified").touch()
        with pytest.raises(Refused, match="fleet did not write it"):
            bench.serve(model)
        stop_model(host="box", name="m")
        assert bench.show("MainPID") == pid
    finally:
        bench.lab.run("systemctl --user stop fleet-serve-m")


@pytest.mark.optin
def test_an_adopted_model_can_be_replaced_and_stopped_under_either_name(bench, model):
    bench.serve(model, env=["MY_TOKEN=first-secret"])
    venv = {"venv": str(bench.venv)}
    bench.declare(vllm=venv)
    found = adopt_host(AdoptOptions(host="box"), SILENT)
    (adopted,) = (s for s in found.services if "fleet-serve" in s.entry.unit)
    assert adopted.name == "m"

    bench.declare(vllm=venv)
    put_service(bench.inventory, "box", "fleet-serve-m", adopted.entry)
    port = free_port()
    assert bench.serve(model, port=port, env=["MY_TOKEN=second-secret"]).outcome == "replaced"
    entry = bench.entry("fleet-serve-m")
    assert (bench.entry(), entry.port, entry.env_file) == (None, port, None)
    inv("stop", "--host", "box", "--name", "fleet-serve-m")
    assert (bench.traces(), bench.entry("fleet-serve-m")) == ([], None)


@pytest.mark.parametrize(
    ("engine", "mode", "paths"),
    [("vllm", "", ("/invocations",)), ("apr", "keyless", ("/v1/completions",)), ("apr", "", ())],
)
def test_a_key_that_is_not_enforced_is_found(bench, model, engine, mode, paths):
    key = bench.lab.home / "key"
    key.write_text("sk-synthetic\n")
    options = {"engine": engine, "env": [f"STANDIN_MODE={mode}"], "api_key_file": str(key)}
    # The stand-in stays on loopback, whatever it is told.
    result = bench.serve(model if engine == "vllm" else model_gguf(), bind="0.0.0.0", **options)
    assert result.open_paths == paths
    assert [paths[0] in w for w in result.warnings if "without its" in w] == [True] * len(paths)
    with open_site(load(), "box", Progress()) as site:
        target, _ = find_target(site.host, "m", bench.entry())
        assert open_paths(inspect(target, Depth("completion", without_key=True)).keyless) == paths


def test_the_engine_of_an_adopted_service_is_found(bench):
    binary = bench.lab.lab.entry.engines["llamacpp"].binary
    bench.declare()
    with pytest.raises(Refused, match="the host has no engine"):
        bench.serve(model_gguf(), dry=True)
    put_service(bench.inventory, "box", "chat", bench.lab.lab.entry.services["chat"])
    assert bench.serve(model_gguf(), dry=True).argv[0] == binary
