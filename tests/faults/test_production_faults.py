"""Production's own troubles: it is started until it runs, or the failure is loud."""

import json
import time
from contextlib import closing
from http.client import HTTPConnection

from tests.support.outage import Outage, under, verdicts
from tests.support.sshd import wait_until

UNITS = ("system", "user", "process")


@under("commands")
def test_a_first_start_that_fails_is_tried_again(outage):
    outage.host.write("/etc/systemd/system/chat.service.d/once.conf", "[Service]\nRestart=no\n")
    controller = outage.held()
    outage.flag("fail.1").touch()
    outage.release()
    assert outage.finish(controller, 0)["restore"]["attempts"] == 2
    outage.all_is_well()


@under("process", also=UNITS)
def test_the_start_limit_is_reset_or_waited_out(outage):
    controller = outage.held()
    # The limit's ten seconds began at boot, and might otherwise run out among the failures.
    outage.host.run("systemctl reset-failed")
    for number in range(5):
        outage.flag(f"fail.{number}").touch()
    outage.release()
    assert outage.finish(controller, 0)["restore"]["state"] == "restored"
    refused = "repeated too quickly" in outage.host.run("journalctl -u chat")
    # Where reset-failed is allowed, the limit may be cleared before it is reached.
    assert refused or outage.setup.guard == "system"
    outage.all_is_well()


@under("system", also=())
def test_the_units_own_restart_counts_after_the_last_start_has_failed(outage):
    host = outage.host
    host.write("/etc/systemd/system/chat.service.d/slow.conf", "[Service]\nRestartSec=800ms\n")
    outage.service["boot_timeout"] = "2m"
    controller = outage.held()
    outage.flag("broken").touch()
    outage.release()
    wait_until(lambda: outage.events().count("starting") == 5, "the fifth start")
    wait_until(lambda: host.run("systemctl is-failed chat", check=False) == "failed", "the limit")
    outage.flag("fail.0").touch()
    outage.flag("broken").unlink()
    assert outage.finish(controller, 0)["restore"]["attempts"] == 6
    outage.all_is_well()


@under("system")
def test_production_started_by_somebody_else_wins(outage):
    controller = outage.held()
    if outage.setup.by_commands:
        outage.host.login(outage.setup.account, "./chatctl start")
    else:
        outage.host.run("systemctl start chat")
    wait_until(outage.host.generates)
    theirs = outage.production_pid()
    assert outage.finish(controller, 4)["cut_short"] == "somebody else started production"
    assert outage.production_pid() == theirs
    outage.all_is_well()


@under("user", also=UNITS)
def test_a_dependent_unit_is_started_again_once_sudo_allows_it(outage):
    host = outage.host
    host.run("systemctl start gateway")
    if outage.setup.account == "limited":
        (problem,) = outage.finish(outage.census(), 3)["problems"]
        host.write("/etc/sudoers.d/fleet", problem["fix"].partition("\n")[2] + "\n")
    controller = outage.held()
    assert not host.is_active("gateway")
    outage.release()
    outage.finish(controller, 0)
    assert host.is_active("gateway")
    outage.all_is_well()


@under("system")
def test_a_production_that_cannot_start_exits_5_until_it_is_repaired(outage):
    controller = outage.held()
    outage.flag("broken").touch()
    outage.release()
    census = outage.finish(controller, 5)
    restore = census["restore"]
    assert (restore["state"], restore["repair"]) == ("failed", "fleet restore --host whole")
    assert "CUDA error: no device" in restore["journal"]
    assert verdicts(census) == ["fits", "fits"]
    assert [outage.state_of(pid) for pid in outage.paused] == ["S", "S"]
    assert "fleet restore" in str(outage.finish(outage.census(), 3))

    outage.flag("broken").unlink()
    assert outage.inv("restore")["unrestored"] == []
    outage.all_is_well()


@under("process")
def test_a_production_that_is_healthy_but_gives_no_token_exits_5(outage):
    controller = outage.held()
    outage.flag("mute").touch()
    outage.release()
    restore = outage.finish(controller, 5)["restore"]
    assert (restore["state"], restore["repair"]) == ("unknown", "fleet restore --host whole")


@under("system", also=())
def test_wait_idle_stops_nothing_until_the_request_in_flight_has_ended(outage):
    host = outage.host
    outage.release()
    # With a second slot, the baseline is not queued behind the long request.
    host.run("printf 'PARALLEL=2\\nCTX_SIZE=16384\\n' >>/home/llm/chat.env; systemctl restart chat")
    wait_until(host.generates)
    production = outage.production_pid()
    body = {"prompt": "Once", "n_predict": 8000, "ignore_eos": True, "stream": True}
    with closing(HTTPConnection("127.0.0.1", host.port)) as client:
        client.request("POST", "/completion", json.dumps(body))
        with client.getresponse():
            controller = outage.census("--wait-idle", "2m", second="CTX_SIZE=256")
            wait_until(lambda: outage.windows() and "waiting" in outage.events())
            time.sleep(1)
            assert (outage.events()[-1], outage.production_pid()) == ("waiting", production)
    outage.finish(controller, 0)
    outage.all_is_well()


@under("commands", also=())
def test_a_server_that_still_drains_after_its_stop_command_is_not_taken_for_restored(outage):
    drain = "(sleep 3; ~/chatctl stop) >/dev/null 2>&1 & touch /tmp/faults/draining"
    outage.service["stop"] = drain
    draining = outage.production_pid()
    controller = outage.census()
    wait_until(outage.flag("draining").exists, "the stop", 120)
    outage.host.run(f"kill -KILL {outage.pid('runner')}")
    outage.finish(controller, 4)
    assert outage.production_pid() != draining
    outage.all_is_well()


def test_a_service_that_would_die_at_logout_is_never_stopped(whole_host):
    with closing(Outage(whole_host, "commands", logout_kills=True)) as outage:
        (problem,) = outage.finish(outage.census(), 3)["problems"]
        assert problem["fix"] == "On the host: sudo loginctl enable-linger plain"
        assert outage.windows() == []


@under("user", also=())
def test_an_account_without_rights_is_given_the_sudoers_lines(outage):
    outage.service["pause"] = []
    (problem,) = outage.finish(outage.census(account="plain"), 3)["problems"]
    assert problem["fix"].splitlines()[1:] == [
        f"plain ALL=(root) NOPASSWD: /usr/bin/systemctl {verb} chat" for verb in ("start", "stop")
    ]
