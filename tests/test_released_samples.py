"""What 2c95152 stored still opens whole.

The samples are from one run of it on an isolated host: adopt, plan, a census, a promotion, serve,
and two audits, the second with production's unit disabled. The unfinished window was copied during
its second arm, as a power cut would have left it.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import yaml

import fleet
from fleet.inventory import load
from fleet.records import store
from fleet.records.promotion import Promotion
from tests.support.cli import inv, inv_json
from tests.support.lab import generates, post
from tests.support.released import lost
from tests.support.sshd import wait_until
from tests.support.wholehost import BINARY, MODEL

SAMPLES = Path(__file__).parent / "samples/2c95152"
HOST = ("--host", "whole")
SERVED_PORT = 8083


def sample(name):
    return json.loads((SAMPLES / name).read_text())


def records(kind):
    with tarfile.open(SAMPLES / "controller.tar.gz") as state:
        names = (name for name in state.getnames() if Path(name).match(f"{kind}/*/record.json"))
        return [json.load(state.extractfile(name)) for name in sorted(names)]


def unpack_records():
    shutil.unpack_archive(SAMPLES / "controller.tar.gz", store.state_dir())


def unpack_on(host, name):
    shutil.copy(SAMPLES / name, host.path("/tmp"))
    host.run(f"tar -xzf /tmp/{name} -C /")


@pytest.fixture
def host(isolated_host, private_state):
    """As that run left it, with production promoted and a model served."""
    shutil.copy(SAMPLES / "inventory.yaml", private_state)
    shutil.copy(isolated_host.ssh_config, private_state)
    unpack_on(isolated_host, "host.tar.gz")
    isolated_host.run(
        f"ln -s {BINARY} /usr/local/bin/; systemctl daemon-reload; "
        "systemctl restart chat fleet-serve-m fleet-trim-m.timer"
    )
    wait_until(lambda: isolated_host.generates() and generates(SERVED_PORT), "both servers")
    return isolated_host


def test_the_inventory(private_state):
    path = Path(shutil.copy(SAMPLES / "inventory.yaml", private_state))
    (private_state / "ssh_config").touch()
    written = yaml.safe_load(path.read_text())["hosts"]["whole"]
    assert list(written["services"]) == ["chat", "neighbour", "m"]
    assert lost(written, load().host("whole").model_dump(mode="json")) == []


@pytest.mark.parametrize(
    ("name", "model"), [("plan.json", fleet.Plan), ("serving.json", fleet.Serving)]
)
def test_a_printed_result(name, model):
    assert lost(sample(name), model.model_validate(sample(name)).model_dump(mode="json")) == []


@pytest.mark.parametrize(
    ("kind", "model", "count"),
    [("census", fleet.Census, 1), ("promotion", Promotion, 1), ("audit", fleet.Audit, 2)],
)
def test_the_records(kind, model, count):
    unpack_records()
    opened = [store.load_run(kind, run, model) for run in sorted(store.run_ids(kind))]
    assert len(opened) == count
    assert lost(records(kind), [each.model_dump(mode="json") for each in opened]) == []


def test_the_census_is_reported():
    unpack_records()
    assert "NO FIT" in inv("report").stdout


def test_the_audits_history_the_served_model_and_the_promotion_carry_on(host):
    unpack_records()
    assert lost(sample("status.json"), inv_json("status", *HOST)) == []
    changes = inv_json("audit", *HOST, "--quick", code=None)["changes"]
    assert ("cleared", "unit-not-enabled") in [(c["change"], c["code"]) for c in changes]

    model = ("--model", MODEL, "--name", "m", "--port", SERVED_PORT, "--context-length", "256")
    again = inv_json("serve", *HOST, *model, "--engine-args", "--threads 1")
    assert again["outcome"] == "unchanged"
    inv("stop", *HOST, "--name", "m")
    assert not generates(SERVED_PORT)
    assert host.run("find /etc/systemd -name 'fleet-*'") == ""

    assert len(post(host.port, "/slots")) == 2
    assert inv_json("rollback", *HOST, "--service", "chat")["state"] == "applied"
    assert len(post(host.port, "/slots")) == 1


def test_a_finished_window_is_collected_and_an_unfinished_one_repaired(host):
    [census] = records("census")
    collected = inv_json("attach", *HOST, "--run", census["run_id"])
    figures = ("name", "verdict", "requested", "served", "ledger", "memory", "identity")
    assert lost([{k: arm[k] for k in figures} for arm in census["arms"]], collected["arms"]) == []
    assert collected["downtime_s"] == census["downtime_s"]

    host.run("systemctl stop chat")
    unpack_on(host, "unfinished-window.tar.gz")
    assert inv_json("status", *HOST, code=5)["unrestored"]
    assert inv_json("restore", *HOST)["unrestored"] == []
    assert host.generates()
    arms = inv_json("attach", *HOST, code=4)["arms"]
    assert [(arm["name"], arm["verdict"]) for arm in arms] == [("one", "fits"), ("held", "skipped")]
