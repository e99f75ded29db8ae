"""Draining, with real HAProxy and real servers."""

import json

import fleet
from tests.support import cli, wholehost
from tests.support.balancer import haproxy
from tests.support.cli import inv, inv_json
from tests.support.sshd import wait_until

KILL_RUNNER = "read -r pid _ <$(ls /var/lib/fleet/windows/*/runner.pid | tail -1); kill -9 $pid"
NOTED = {"drain": "echo drain >>/tmp/noted", "undrain": "echo undrain >>/tmp/noted"}


def replicas(folder, hosts, commands):
    """An inventory of hosts whose files are alike, though they share one loopback."""
    entries, config = {}, ""
    for name, host in hosts.items():
        host.write("/etc/chat-port", f"{host.port}\n")
        host.run("sed -i 's|^PORT=.*|PORT=$(cat /etc/chat-port)|' /home/llm/chat.env")
        config += host.ssh_config.read_text().replace("Host whole", f"Host {name}")
        hold = "[ $FLEET_ARM != held ] || { touch /tmp/holding; sleep 60; }"
        service = {**host.service, **commands, "probes": [], "command": hold}
        entries[name] = {"ssh": f"admin@{name}", "groups": ["llm"], "services": {"chat": service}}
    (folder / "ssh_config").write_text(config)
    (folder / "inventory.yaml").write_text(
        json.dumps({"ssh_config": "ssh_config", "hosts": entries})
    )
    return "--inventory", folder / "inventory.yaml"


def place(host, **service):
    return "--host", "whole", "--inventory", host.inventory(probes=[], **{**NOTED, **service})


def noted(host):
    return host.run("cat /tmp/noted", check=False).split()


def test_a_census_a_killed_runner_and_a_rollout_both_ways_fail_no_request(whole_host, tmp_path):
    one, up = whole_host, {"one": "UP", "two": "UP"}
    with (
        wholehost.whole_host(tmp_path / "two") as two,
        haproxy(tmp_path, {"one": one.port, "two": two.port}) as balancer,
    ):
        inventory = replicas(tmp_path, {"one": one, "two": two}, balancer.commands)
        with balancer.traffic() as outcomes:
            census = inv_json("census", "--host", "one", *inventory, "--arm", "new PARALLEL=2")
            assert census["downtime_s"] > 0
            assert balancer.states() == up

            controller = cli.start("census", "--host", "one", *inventory, "--arm", "held")
            wait_until(one.path("/tmp/holding").exists, "the arm", 120)
            controller.kill()
            controller.communicate()
            assert not one.generates()
            one.run(KILL_RUNNER)
            wait_until(lambda: balancer.states() == up, "the host to undrain itself", 60)
            inv("attach", "--host", "one", *inventory, code=4)

            for task in (("promote", "--arm", "new"), ("rollback",)):
                hosts = inv_json(*task, "--group", "llm", *inventory)["hosts"]
                assert [host["state"] for host in hosts] == ["applied", "applied"]
                assert balancer.states() == up
        assert [host["host"] for host in hosts] == ["two", "one"]
        assert set(outcomes) == {None}
        assert all(int(server["lbtot"]) > 2 for server in balancer.servers().values())
        assert b"PARALLEL=1" in two.path("/home/llm/chat.env").read_bytes()


def test_without_a_drain_the_same_client_loses_requests(whole_host, tmp_path):
    servers = {"one": whole_host.port, "two": whole_host.neighbour_port}
    with haproxy(tmp_path, servers) as balancer, balancer.traffic() as outcomes:
        inv("census", *place(whole_host, drain=None, undrain=None), "--arm", "a")
    assert any(outcomes)


def test_a_failed_drain_stops_nothing_and_a_failed_undrain_is_reported_until_cured(whole_host):
    host, pid = whole_host, whole_host.main_pid("chat")
    done = inv("census", *place(host, drain="echo no route; exit 7"), "--arm", "a", code=3)
    assert "the drain command failed (exit 7)" in done.stderr and "no route" in done.stderr
    assert (host.main_pid("chat"), noted(host)) == (pid, ["undrain"])

    mistyped = place(host, undrain="echo no such server; false")
    restore = fleet.run_census(host="whole", arms=["a"], inventory=mistyped[-1]).restore
    assert (restore.state, restore.drained) == ("restored", True)
    assert restore.journal == ("no such server",)
    assert "DRAINED" in inv("status", *mistyped, code=5).stdout
    assert "left-drained" in inv("audit", *mistyped, "--format", "json", code=None).stdout
    assert "fleet restore" in inv("census", *mistyped, "--arm", "a", code=3).stderr

    pid = host.main_pid("chat")
    assert inv_json("restore", *place(host))["drained"] == []
    assert (host.main_pid("chat"), noted(host)) == (pid, ["undrain", "drain", "undrain"])


def test_a_production_that_is_not_verified_stays_drained(whole_host):
    host = whole_host
    where = place(host, command="touch /tmp/broken", boot_timeout="20s")
    host.run("sed -i '2i [[ ! -e /tmp/broken ]] || exit 1' /home/llm/serve-chat.sh")
    restore = inv_json("census", *where, "--arm", "a", code=5)["restore"]
    assert (restore["state"], restore["drained"], noted(host)) == ("failed", True, ["drain"])
    host.run("rm /tmp/broken")
    inv("restore", *where)
    assert noted(host) == ["drain", "undrain"]


def test_a_runner_killed_while_it_drains_is_undrained_with_nothing_stopped(whole_host):
    host, pid = whole_host, whole_host.main_pid("chat")
    slow = "touch /tmp/draining; sleep 20; echo drain >>/tmp/noted"
    controller = cli.start("census", *place(host, drain=slow), "--arm", "a")
    wait_until(host.path("/tmp/draining").exists, "the drain", 120)
    host.run(KILL_RUNNER)
    cli.finish(controller, code=4)
    assert (host.main_pid("chat"), noted(host)) == (pid, ["undrain"])
    assert not host.run("pgrep -f '^sleep 20'", check=False)


def test_a_load_meets_production_only_once_it_is_drained(whole_host):
    load = "concurrency=1 input=32 output=4 requests=2"
    done = inv("census", *place(whole_host), "--arm", "a", "--load", load)
    events = whole_host.run("cat /var/lib/fleet/windows/*/events")
    assert events.index(" drained") < events.index(" arm 0 ready")
    assert noted(whole_host) == ["drain", "undrain"]
    assert "slows its users" not in done.stderr
