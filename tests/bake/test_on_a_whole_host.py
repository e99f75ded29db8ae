"""Bakes on real systemd, nftables and llama-server."""

import pytest

import fleet
from fleet.inventory import load
from tests.support import cli
from tests.support.baking import await_end, events_of, newest_bake
from tests.support.cli import inv, inv_json
from tests.support.lab import post
from tests.support.sshd import wait_until
from tests.support.users import steady_users

ENV = "/home/llm/chat.env"
STATE = "/var/lib/fleet"
LEFT = """
systemctl list-units --all --no-legend --state=active,activating 'fleet-*'
ls /etc/systemd/system/{,multi-user.target.wants} | grep fleet-; pgrep -af '[/](bake|window).sh'
"""


def await_watching(host):
    """Until it has looked at the server twice more."""
    progress = newest_bake(host.path(STATE)) / "progress"
    for _ in range(2):
        was = progress.read_text()
        wait_until(lambda was=was: progress.read_text() != was, "the bake to go on", 60)


def nothing_is_left(host):
    wait_until(lambda: not host.run(LEFT, check=False), "fleet's units and processes to end", 30)


def test_a_crash_is_undone_with_no_controller_and_nothing_else_is_taken_for_one(whole_host):
    host = whole_host
    # Otherwise the unit's own restart may empty the log before the bake sees the crash.
    script = host.service["script"]
    host.write(script, host.path(script).read_text().replace('>"$LOG_FILE"', '>>"$LOG_FILE"'))
    inventory = host.inventory(probes=[], context_per_slot=512, bake="10m")
    place, before = ("--host", "whole", "--inventory", inventory), host.path(ENV).read_bytes()
    controller = cli.start("set", *place, "--change", "CTX_SIZE=1024")
    wait_until(lambda: b"=1024" in host.path(ENV).read_bytes(), "the change", 120)
    controller.kill()
    controller.communicate()
    wait_until(lambda: host.run(f"cat {STATE}/bakes/*/events", check=False), "the bake", 60)
    # The bake begins a moment before its window lets go of the host.
    wait_until(lambda: not inv_json("status", *place)["open"], "the window to end", 60)

    census = fleet.run_census(host="whole", arms=["a CTX_SIZE=256"], inventory=inventory)
    assert census.restore.complete
    wait_until(lambda: "resumed" in events_of(newest_bake(host.path(STATE))), "the bake")
    await_watching(host)
    host.run("systemctl restart chat")
    await_watching(host)
    host.run("systemctl daemon-reload; systemctl kill --signal KILL 'fleet-bake-*'")
    await_watching(host)
    [was] = inv_json("status", *place)["bakes"]
    host.reboot(power_cut=True)
    await_watching(host)
    [bake] = inv_json("status", *place)["bakes"]
    assert (bake["state"], bake["duration_s"]) == ("baking", 600)
    assert bake["watched_s"] > was["watched_s"] > 0

    inventory.write_text(inventory.read_text().replace(": 512", ": 1024"))
    host.run("systemctl kill --signal KILL chat")
    assert await_end(host.path(STATE))["harm"][1].startswith("the server died")
    assert host.path(ENV).read_bytes() == before and host.generates()
    nothing_is_left(host)
    assert "the server died" in " ".join(inv("attach", *place, code=4).stdout.split())
    [bake] = inv_json("status", *place)["bakes"]
    assert bake["log"] and host.run(f"stat -c '%U %a' {STATE}/bakes/*/log") == "admin 600"
    assert load(inventory).host("whole").services["chat"].context_per_slot == 512
    revert, _, made = fleet.read_history(host="whole", inventory=inventory).events
    assert (made.action, revert.action, revert.outcome) == ("set", "revert", "applied")
    assert "died" in revert.reason and "+CTX_SIZE=512" in revert.diff
    assert "no promotion to undo" in inv("rollback", *place, code=3).stderr


def test_a_cut_context_is_undone_in_a_window_that_holds_its_users(isolated_host):
    host = isolated_host
    inventory, long = host.inventory(probes=[]), {"prompt": "word " * 300, "n_predict": 1}
    place = ("--host", "whole", "--inventory", inventory)
    fleet.run_census(host="whole", arms=["short CTX_SIZE=256"], inventory=inventory)
    for _ in range(3):
        post(host.port, "/completion", long)

    # No user sends such a prompt meanwhile, so the bake does.
    with steady_users(host.port) as outcomes:
        assert inv_json("promote", *place, "--arm", "short", "--bake", "10m")["bake"]
        assert "no room for a prompt of 29" in await_end(host.path(STATE))["harm"][1]
        revert = inv_json("attach", *place, code=4)["windows"][0]
    assert set(outcomes) == {200} and post(host.port, "/completion", long)
    assert (revert["job"], revert["restore"]["state"]) == ("revert", "restored")
    assert (revert["requests"]["cut"], revert["requests"]["turned_away"]) == (0, 0)
    nothing_is_left(host)


@pytest.mark.optin
def test_a_power_cut_in_the_revert_loses_nothing(whole_host):
    host = whole_host
    script, before = host.service["script"], host.path(ENV).read_bytes()
    pause = "[[ $CTX_SIZE != 512 || ! -e /run/pause ]] || { touch /run/paused; sleep 600; }"
    host.write(script, host.path(script).read_text().replace("\nflags=(", f"\n{pause}\nflags=("))
    host.run("chmod 1777 /run")
    fleet.change_service(
        host="whole", inventory=host.inventory(), change="CTX_SIZE=1024", bake="9m"
    )
    host.run("touch /run/pause; systemctl kill --signal KILL chat")
    wait_until(host.path("/run/paused").exists, "the old server's start")
    host.reboot(power_cut=True)
    assert "reverted" in await_end(host.path(STATE), 120)
    assert host.path(ENV).read_bytes() == before and host.generates()
    nothing_is_left(host)
