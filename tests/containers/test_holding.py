"""Requests to a published port are held, with real Docker, Podman and nftables."""

import json

import pytest

from tests.containers import shapes
from tests.support import cli, holding
from tests.support.holding import FRIEND, HOLDS_STILL, HOST_ADDRESS, STRANGER
from tests.support.sshd import wait_until
from tests.support.wholehost.containers import IMAGE

REMOTE = f"http://{HOST_ADDRESS}:8081"


@pytest.fixture
def host(container_host):
    holding.add_other_machine(container_host)
    yield container_host
    container_host.run("ip link delete to-other; systemctl stop other-machine; rm /tmp/outcome-*")
    container_host.run("iptables -F DOCKER-USER", check=False)


def start(host, client):
    host.load_image(client)
    host.run(f"{client} run -d --name chat -p 8081:8080 {shapes.MODELS} {IMAGE} {shapes.SERVER}")
    wait_until(host.generates, "production")
    host.service = {"container": "chat", "port": 8081}
    return host.inventory(**HOLDS_STILL)


def finish(host, controller):
    host.run("touch /tmp/go")
    return json.loads(cli.finish(controller).stdout)


@pytest.mark.parametrize("client", ["docker", pytest.param("podman", marks=pytest.mark.optin)])
def test_clients_on_this_machine_and_another_are_held(host, client):
    controller = holding.census_held_still(host, start(host, client))
    holding.begin_request(host, "loopback", "http://127.0.0.1:8081")
    holding.begin_request(host, "own-address", REMOTE)
    holding.begin_request(host, "remote", REMOTE, source=FRIEND)
    wait_until(lambda: holding.waiting(host) == 3, "all three to be held")
    census = finish(host, controller)
    assert [holding.outcome(host, n) for n in ("loopback", "own-address", "remote")] == ["200"] * 3
    assert (census["requests"]["held"], census["requests"]["turned_away"]) == (3, 0)
    wait_until(lambda: not holding.traces(host), "the holder to end")


def test_whoever_the_forwarding_rules_kept_out_stays_out(host):
    inventory = start(host, "docker")
    host.run(f"iptables -I DOCKER-USER -s {STRANGER} -j DROP")
    # The friend's connection stays open, as that of a client's pool does.
    stay = f"while :; do exec 3<>/dev/tcp/{HOST_ADDRESS}/8081; sleep 2; done"
    host.run(f"systemd-run -q -u fleet-friend nsenter --net=/run/other-machine bash -c '{stay}'")
    controller = holding.census_held_still(host, inventory)
    holding.begin_request(host, "friend", REMOTE, source=FRIEND)
    holding.begin_request(host, "stranger", REMOTE, source=STRANGER)
    assert holding.outcome(host, "stranger") == "000"
    census = finish(host, controller)
    assert holding.outcome(host, "friend") == "200"
    assert any("filters what is forwarded" in warning for warning in census["warnings"])
    assert census["requests"]["turned_away"] is None
