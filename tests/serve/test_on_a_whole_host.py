"""systemd as PID 1, logind that ends a user's processes at logout, sudo and real llama-server."""

import json

import pytest

from fleet.errors import Refused
from fleet.jobs.serve.job import serve_model
from tests.serve.support import stop_model
from tests.support.lab import generates
from tests.support.ports import free_port
from tests.support.sshd import wait_until
from tests.support.wholehost import BINARY, MODEL


@pytest.fixture
def serve(whole_host, private_state):
    """By SSH destination, with an engine that is found on the PATH."""
    whole_host.run(f"ln -s {BINARY} /usr/local/bin/")
    inventory = {"ssh_config": str(whole_host.ssh_config)}
    (private_state / "inventory.yaml").write_text(json.dumps(inventory))
    usual = {"model": MODEL, "name": "m", "context_length": 256, "engine_args": ["--threads 1"]}
    return lambda account, **options: serve_model(host=f"{account}@whole", **usual | options)


@pytest.mark.optin
def test_a_system_service_is_replaced_and_survives_a_reboot(whole_host, serve):
    port = free_port()
    whole_host.write("/home/admin/key", "sk-on-the-host\n", "admin")
    first = serve("admin", port=port, api_key_file="/home/admin/key")
    assert (first.scope, first.smoke.status, generates(port)) == ("system", "pass", False)
    owner = whole_host.run(f"stat -c %U /proc/{whole_host.main_pid(first.unit)}")
    assert owner == "admin"
    for private in ("secrets.a.env", "log/server.log"):
        path = f"/var/lib/fleet/services/m/{private}"
        assert whole_host.login("plain", f"cat {path} 2>&1", check=False).endswith("denied")
    assert serve("admin", port=port, api_key_file="/home/admin/key").outcome == "unchanged"

    assert serve("admin", context_length=512).outcome == "replaced"
    whole_host.reboot()
    wait_until(lambda: generates(port), "the served model, after a reboot")
    stop_model(host="admin@whole", name="m")
    assert (
        whole_host.run("find /etc/systemd /var/lib/fleet/services -name '*serve-m*' -o -name m")
        == ""
    )
    assert (generates(port), whole_host.generates()) == (False, True)


def test_a_user_service_needs_lingering_and_then_survives_logout_and_reboot(whole_host, serve):
    port = free_port()
    with pytest.raises(Refused) as refusal:
        serve("plain", port=port)
    assert "sudo loginctl enable-linger plain" in refusal.value.message
    assert serve("limited", port=port).scope == "user"
    sessions = "loginctl list-sessions --no-legend | grep limited"
    wait_until(lambda: not whole_host.run(sessions, check=False), "the logout")
    assert generates(port)
    whole_host.reboot()
    wait_until(lambda: generates(port), "the served model, after a reboot")
