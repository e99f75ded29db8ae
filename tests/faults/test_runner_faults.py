"""Production comes back whatever happens to the runner or its host."""

import time

import pytest

from tests.support.outage import under, verdicts
from tests.support.sshd import wait_until


@under("system", "user", "process", also=("commands-system", "commands", "commands-user"))
def test_production_returns_after_the_runner_is_killed(outage):
    controller = outage.held()
    outage.host.run(f"kill -KILL {outage.pid('runner')}")
    census = outage.finish(controller, 4)
    assert (census["guard"], verdicts(census)) == (outage.setup.guard, ["fits", "skipped"])
    assert census["cut_short"] == "the runner died"
    assert "repairing" not in outage.events()
    outage.all_is_well()


@under("system", "user", also=())
def test_the_guard_alone_restores_after_a_reload_of_systemd(outage):
    """A reload reads a transient unit back from a file, in which systemd has escaped each `$`."""
    outage.held().kill()
    outage.host.run("systemctl daemon-reload; systemctl --user --machine limited@ daemon-reload")
    outage.host.run(f"kill -KILL {outage.pid('runner')}")
    outage.await_state("restored")
    outage.all_is_well()


@under("process")
def test_production_returns_after_the_runner_is_frozen(outage):
    controller = outage.held()
    outage.host.run(f"kill -STOP {outage.pid('runner')}")
    assert "froze" in outage.finish(controller, 4)["cut_short"]
    assert "repairing" not in outage.events()
    outage.all_is_well()


@under("user")
def test_signals_do_not_interrupt_the_restore(outage):
    controller = outage.held()
    runner = outage.pid("runner")
    outage.flag("slow").touch()
    outage.release()
    wait_until(lambda: "starting" in outage.events())
    outage.host.run(
        f"for signal in TERM HUP INT PIPE QUIT USR1; do kill -$signal -- -{runner}; done"
    )
    time.sleep(0.3)
    assert outage.state_of(runner) in "SR"
    outage.flag("slow").unlink()
    assert verdicts(outage.finish(controller, 0)) == ["fits", "fits"]
    outage.all_is_well()


@under("commands")
def test_production_returns_after_the_runner_is_killed_while_it_restores(outage):
    controller = outage.held()
    outage.flag("slow").touch()
    outage.release()
    wait_until(lambda: "starting" in outage.events())
    outage.host.run(f"kill -KILL {outage.pid('runner')}")
    outage.flag("slow").unlink()
    assert verdicts(outage.finish(controller, 0)) == ["fits", "fits"]
    assert "repairing" not in outage.events()
    outage.all_is_well()


@under("system", "commands")
def test_all_the_operators_processes_are_killed(outage):
    """Only the system guard survives this. Otherwise the account's next manager repairs it."""
    outage.held().kill()
    outage.as_operator("kill -KILL -- -1")
    if outage.setup.guard == "system":
        outage.await_state("restored")
        outage.all_is_well()
        assert outage.inv("attach")["restore"]["state"] == "restored"
        return
    outage.paused = []
    if outage.setup.account == "limited":
        # It lingers, so its manager returns at the next login, and starts the repair.
        outage.host.login("limited", "true")
        outage.await_state("restored")
        assert outage.inv("status")["unrestored"] == []
    else:
        assert outage.inv("restore")["unrestored"] == []
        # Its manager ends at logout, with all that it started.
        assert "user@" not in outage.host.run(f"cat /proc/{outage.production_pid()}/cgroup")
    outage.all_is_well()


@under("process")
def test_the_runner_and_its_watchdog_are_both_killed(outage):
    """The process guard is lost with them. A controller that still watches repairs the window."""
    controller = outage.held()
    outage.host.run(f"kill -KILL {outage.pid('watchdog')} {outage.pid('runner')}")
    outage.finish(controller, 4)
    assert ("repairing" in outage.events()) == (outage.setup.guard == "process")
    outage.all_is_well()


@under("system", also=())
def test_root_restores_a_user_unit_whose_manager_was_killed(outage):
    host = outage.host
    unit = (
        "[Service]\nEnvironment=LAB_CHAT_ENV_FILE=%h/chat.env\nExecStart=/home/llm/serve-chat.sh\n"
    )
    host.write("/etc/systemd/user/mine.service", unit)
    host.write("/home/admin/chat.env", host.path("/home/llm/chat.env").read_text())
    host.run("systemctl stop chat && loginctl enable-linger admin")
    host.login("admin", "systemctl --user daemon-reload && systemctl --user start mine")
    wait_until(host.generates)
    outage.service |= {"unit": "mine", "scope": "user", "env_file": "/home/admin/chat.env"}
    outage.held().kill()
    outage.as_operator("kill -KILL -- -1")
    outage.await_state("restored")
    assert host.generates()
    assert host.login("admin", "systemctl --user is-active mine").endswith("\nactive")


@under("system")
def test_a_full_disk_ends_the_window_and_not_the_restore(outage):
    controller = outage.held()
    outage.host.fill_disk()
    outage.release()
    census = outage.finish(controller, 4)
    assert ("disk is full" in census["cut_short"], verdicts(census)) == (True, ["fits", "skipped"])
    outage.all_is_well()


@under("commands")
def test_a_hanging_gpu_tool_ends_the_window_and_not_the_restore(outage):
    gpus = outage.host.gpus()
    controller = outage.held("--arm", "third")
    gpus.hang()
    outage.release()
    census = outage.finish(controller, 4)
    assert "GPU tool" in census["cut_short"]
    assert verdicts(census)[2] == "skipped"
    outage.all_is_well()


@pytest.mark.parametrize("power_cut", [False, True], ids=["reboot", "power-cut"])
@under("system")
def test_production_returns_after_a_reboot_though_its_unit_is_not_enabled(outage, power_cut):
    outage.host.run("systemctl disable --quiet chat")
    controller = outage.held()
    outage.host.reboot(power_cut=power_cut)
    census = outage.finish(controller, 4)
    assert verdicts(census) == ["fits", "skipped"]
    assert outage.setup.by_commands or "not enabled" in outage.said
    outage.all_is_well(rebooted=True)


@under("user")
def test_the_downtime_budget_holds(outage):
    census = outage.finish(outage.census("--max-downtime", "10s"), 4)
    assert "budget" in census["cut_short"]
    assert verdicts(census)[1] == "skipped"
    assert census["downtime_s"] <= 10
    outage.all_is_well()
