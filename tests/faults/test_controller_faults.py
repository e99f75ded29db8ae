"""Production comes back whatever happens to the controller, its connection or its operator."""

import signal
from contextlib import closing

import pytest

from tests.support.outage import Outage, Setup, await_words, under, verdicts
from tests.support.sshd import wait_until

CUTS_UPLOADS = """#!/bin/bash
[[ $1 == -s ]] || exec /bin/bash "$@"
script=$(cat)
[[ $script != *CHECKSUMS=* ]] || script=${script:0:${#script}-20}
exec /bin/bash -s <<<"$script"
"""


@under("commands")
def test_ctrl_c_aborts_and_waits_for_the_restore(outage):
    controller = outage.held()
    controller.send_signal(signal.SIGINT)
    census = outage.finish(controller, 4)
    assert (census["guard"], verdicts(census)) == (outage.setup.guard, ["fits", "skipped"])
    assert "aborted" in census["cut_short"]
    outage.all_is_well()


@under("user", also=())
def test_a_second_ctrl_c_detaches_and_says_how_to_look_again(outage):
    controller = outage.held()
    outage.flag("slow").touch()
    controller.send_signal(signal.SIGINT)
    await_words(controller, "Restoring production")
    controller.send_signal(signal.SIGINT)
    assert "fleet attach --host whole" in outage.finish(controller, 5)["error"]["fix"]
    outage.flag("slow").unlink()
    assert outage.inv("attach", code=4)["restore"]["state"] == "restored"
    outage.all_is_well()


@under("user")
def test_a_window_outlives_its_killed_controller_and_another_collects_it_whole(outage):
    outage.held().kill()
    wait_until(lambda: not outage.is_connected(), "the logout")
    outage.release()
    outage.await_state("restored")
    outage.all_is_well()
    census = outage.inv("attach")
    assert verdicts(census) == ["fits", "fits"]
    assert census["arms"][0]["ledger"]["kv_mib"] == pytest.approx(5.62, abs=0.01)


@under("process")
def test_a_cut_connection_is_made_again(outage):
    controller = outage.held()
    outage.cut_connections()
    wait_until(outage.is_connected, "a new connection")
    outage.release()
    assert verdicts(outage.finish(controller, 0)) == ["fits", "fits"]
    outage.all_is_well()


@under("system")
def test_an_upload_cut_short_stops_nothing(outage):
    outage.host.write("/usr/local/bin/bash", CUTS_UPLOADS)
    before = outage.production_pid()
    assert outage.finish(outage.census(), 3)["error"]["fix"] == "Nothing was stopped."
    assert outage.production_pid() == before
    assert outage.windows() == []
    outage.all_is_well()


@under("user")
def test_a_second_operator_is_told_who_holds_the_host(outage):
    controller = outage.held()
    refusal = outage.finish(outage.census(account="second"), 3)
    assert f"(as {outage.setup.account}) since 20" in str(refusal)
    outage.release()
    assert verdicts(outage.finish(controller, 0)) == ["fits", "fits"]
    outage.all_is_well()


@under("system", also=())
def test_of_two_operators_at_the_same_moment_one_is_refused(outage):
    both = [outage.census(account=account) for account in ("admin", "second")]
    refused = wait_until(lambda: next((c for c in both if c.poll() is not None), None), "one", 120)
    assert "since 20" in str(outage.finish(refused, 3))
    outage.release()
    both.remove(refused)
    assert verdicts(outage.finish(both[0], 0)) == ["fits", "fits"]
    outage.all_is_well()


@under("system")
def test_a_detached_window_is_seen_and_aborted_from_an_empty_controller(outage):
    run_id = outage.finish(outage.census("--detach"), 0)["windows"][0]["run_id"]
    outage.await_hold()
    onlooker = "plain" if outage.setup.guard == "system" else None
    (window,) = outage.inv("status", account=onlooker)["windows"]
    assert (window["run_id"], window["running"]) == (run_id, True)
    assert "second" in window["activity"]
    census = outage.inv("abort", code=4)
    assert (census["run_id"], verdicts(census)) == (run_id, ["fits", "skipped"])
    outage.all_is_well()


@pytest.mark.parametrize(
    "setup",
    [
        pytest.param(Setup("limited", "user"), id="user"),
        pytest.param(Setup("limited", "process", chosen=False), id="process"),
    ],
)
def test_a_logout_that_ends_the_window_early_still_restores(whole_host, setup):
    whole_host.run("loginctl disable-linger limited")
    with closing(Outage(whole_host, setup, logout_kills=True)) as outage:
        outage.held().kill()
        outage.await_state("restored")
        outage.all_is_well()
        assert verdicts(outage.inv("attach", code=4)) == ["fits", "skipped"]
