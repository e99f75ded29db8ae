"""Giving way to a user in a census, and promoting from a second copy, on real parts."""

import json
import urllib.error

import pytest

from tests.support import cli, holding
from tests.support.cli import inv, inv_json
from tests.support.lab import post
from tests.support.sshd import wait_until
from tests.support.users import steady_users, stream

RUNNER = "read -r pid _ <$(ls /var/lib/fleet/windows/*/runner.pid | tail -1); kill -9 $pid"
SECOND_ARM_HANGS_ONCE = """echo "$FLEET_ARM" >>/tmp/arms
[ "$FLEET_ARM" != b ] || [ -e /tmp/still ] || { touch /tmp/still; sleep 600; }"""


def test_a_census_gives_way_to_a_user_with_no_controller_and_is_one_run(isolated_host):
    host = isolated_host
    inventory = host.inventory(probes=[], command=SECOND_ARM_HANGS_ONCE)
    where = ("--host", "whole", "--inventory", inventory)
    arms = ("--arm", "a", "--arm", "b CTX_SIZE=256", "--arm", "c PARALLEL=2")
    inv("census", *where, *arms, "--give-way", "--max-wait", "20s", "--detach")
    wait_until(host.path("/tmp/still").exists, "the second arm", 120)
    with pytest.raises(urllib.error.HTTPError, match="503"):
        post(host.port, "/metrics")
    assert holding.waiting(host) == 0

    assert stream(host.port, 3) == 3
    census = inv_json("attach", *where)
    assert [arm["verdict"] for arm in census["arms"]] == ["fits"] * 3
    assert host.run("cat /tmp/arms").split() == ["a", "b", "b", "c"]
    assert (census["gave_way"], census["cut_short"]) == (1, None)
    assert (census["requests"]["held"], census["requests"]["turned_away"]) == (1, 0)
    assert (census["restore"]["attempts"], len(inv_json("runs")["runs"])) == (1, 1)
    assert host.generates()

    limited = ("--host", "whole", "--inventory", host.inventory("limited"))
    refused = inv("preflight", *limited, *arms, "--give-way", code=3)
    assert "only where it can hold them" in " ".join(refused.stdout.split())


def copies(host):
    return host.run("pgrep -c llama-server; systemctl list-units --no-legend 'fleet-arm-*'")


def test_with_room_for_two_a_promotion_holds_nobody_even_if_its_runner_is_killed(isolated_host):
    host = isolated_host
    where = ("--host", "whole", "--inventory", host.inventory(probes=[]))
    hangs = "[[ $CTX_SIZE != 1024 || $PORT != 8081 || -z ${INVOCATION_ID:-} || ! -e /opt/hang ]]"
    script = host.path(host.service["script"])
    script.write_text(script.read_text().replace("\nexec ", f"\n{hangs} || sleep 600\nexec "))
    inv("census", *where, "--arm", "wide CTX_SIZE=1024")
    with steady_users(host.port) as outcomes:
        host.run("touch /opt/hang")
        controller = cli.start("promote", *where, "--arm", "wide", "--format", "json")
        wait_until(lambda: host.run("pgrep -fx 'sleep 600'", check=False), "the new start", 120)
        served = len(outcomes)
        wait_until(lambda: len(outcomes) > served + 1, "the second copy to serve")
        host.run(f"rm /opt/hang; {RUNNER}")
        assert json.loads(cli.finish(controller, code=4).stdout)["state"] == "reverted"
        assert copies(host) == "2"

        promoted = inv_json("promote", *where, "--arm", "wide")
    assert (set(outcomes), promoted["state"], copies(host)) == ({200}, "applied", "2")
    assert promoted["requests"] == {"held": 0, "longest_wait_s": 0, "cut": 0, "turned_away": 0}
    assert post(host.port, "/slots")[0]["n_ctx"] == 1024
