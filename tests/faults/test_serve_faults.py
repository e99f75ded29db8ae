"""Serve on a whole host that loses power, fills its disk or has a second operator."""

import json

import pytest

from fleet.errors import Refused
from fleet.inventory import load
from fleet.jobs.serve.job import serve_model
from tests.serve.support import stop_model
from tests.support.lab import generates
from tests.support.ports import free_port
from tests.support.sshd import wait_until
from tests.support.wholehost import BINARY, MODEL


class PowerCut(BaseException):
    pass


@pytest.fixture
def log_in_as(whole_host, private_state):
    """Changes the account in the inventory, and keeps its services."""
    whole_host.run(f"ln -s {BINARY} /usr/local/bin/; systemctl disable --now -q chat")
    path = private_state / "inventory.yaml"
    hosts = {"whole": {"ssh": "admin@whole"}}
    path.write_text(json.dumps({"ssh_config": str(whole_host.ssh_config), "hosts": hosts}))

    def change(old, new):
        path.write_text(path.read_text().replace(f"{old}@whole", f"{new}@whole"))

    return change


def serve(**options):
    usual = {"model": MODEL, "name": "m", "context_length": 256, "engine_args": ["--threads 1"]}
    return serve_model(host="whole", **usual | options)


def test_what_boots_after_a_power_cut_is_what_last_passed(whole_host, log_in_as, monkeypatch):
    def cut_the_power(*_):
        whole_host.reboot(power_cut=True)
        raise PowerCut

    old, new = free_port(), free_port()
    serve(port=old)
    with monkeypatch.context() as patch, pytest.raises(PowerCut):
        patch.setattr("fleet.jobs.serve.launch.after_boot", cut_the_power)
        serve(port=new)
    wait_until(lambda: generates(old), "the model that passed")
    assert not generates(new)
    assert serve(port=new).outcome == "replaced"
    assert whole_host.run("find /etc/systemd /run/systemd -name '.fleet-*'") == ""


def test_a_launch_that_met_a_full_disk_blocks_nothing(whole_host, log_in_as):
    whole_host.fill_disk()
    with pytest.raises(Refused):
        serve(port=free_port())
    whole_host.free_disk()
    assert serve(name="next", port=free_port()).outcome == "started"
    assert whole_host.run("ls -A /var/lib/fleet/services") == "next"


def test_another_accounts_model_is_neither_absent_nor_free(whole_host, log_in_as):
    port = free_port()
    log_in_as("admin", "limited")
    serve(port=port)
    log_in_as("limited", "second")
    for attempt in (lambda: stop_model(host="whole", name="m"), serve):
        with pytest.raises(Refused, match="a user service of limited"):
            attempt()
    assert generates(port)

    whole_host.login("limited", "systemctl --user stop fleet-serve-m")
    with pytest.raises(Refused, match="/home/limited"):
        stop_model(host="whole", name="m")
    with pytest.raises(Refused, match="belongs to the service m"):
        serve(name="other", port=port)
    assert "m" in load().host("whole").services
