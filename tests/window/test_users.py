"""What every job does for production's users, on real systemd and llama-server."""

import http.client
import json
import socket
from contextlib import closing

import pytest

import fleet
from fleet.jobs.census import deciding, window
from tests.support import cli, users
from tests.support.cli import inv, inv_json
from tests.support.lab import post
from tests.support.sshd import wait_until
from tests.support.users import begin_stream, stream
from tests.support.wholehost import BINARY

NOTED = {"drain": "echo drain >>/tmp/noted", "undrain": "echo undrain >>/tmp/noted"}
ENV_FILE = "/home/llm/chat.env"
SCRIPT = "/home/llm/serve-chat.sh"
DROP_IN = "/etc/systemd/system/chat.service.d/own.conf"
LONG = 8000
"""More tokens than any job here lasts."""


def place(host, account="admin", **service):
    return "--host", "whole", "--inventory", host.inventory(account, probes=[], **service)


def opened_at(window):
    return (window / "summary").stat().st_mtime


def windows(host):
    return sorted(host.path("/var/lib/fleet/windows").glob("2*"), key=opened_at)


def events(window):
    return [line.split()[1] for line in (window / "events").read_text().splitlines()]


def beside_a_user(host, *job, key=None):
    return users.beside_a_user(host.port, host.path("/var/lib/fleet/windows"), *job, key=key)


def test_every_job_lets_a_request_in_flight_end(whole_host):
    for task, *options in (
        ("census", "--arm", "wide CTX_SIZE=1024"),
        ("promote", "--arm", "wide"),
        ("rollback",),
        ("restart",),
        ("stop", "--keep", "--service", "chat"),
    ):
        result = beside_a_user(whole_host, task, *place(whole_host), *options)
        assert result["requests"]["cut"] == 0, task
    assert not whole_host.is_active("chat")


def test_a_busy_server_is_drained_and_awaited_and_what_is_cut_is_counted(whole_host):
    host = whole_host
    inv("set", *place(host), "--change", "CTX_SIZE=8192")
    pid, answers = host.main_pid("chat"), [begin_stream(host.port, LONG) for _ in range(2)]
    wait_until(lambda: post(host.port, "/slots")[0]["is_processing"], "the only slot to be busy")

    where = place(host, **NOTED, drain_timeout="1s")
    done = inv("restart", *where, "--wait-idle", "1s", code=3)
    assert "never idle" in done.stderr
    assert host.run("cat /tmp/noted").split() == ["drain", "undrain"]
    assert (host.main_pid("chat"), [answer.done() for answer in answers]) == (pid, [False, False])

    done = inv("rollback", *where, "--format", "json")
    assert json.loads(done.stdout)["requests"]["cut"] == 2
    assert "2 requests in flight were cut" in done.stderr
    assert host.run("cat /tmp/noted").split() == ["drain", "undrain"] * 2
    assert all(answer.result() < LONG for answer in answers)


def test_a_restart_waits_behind_the_drain_for_a_user_who_fills_every_slot(whole_host):
    host, pid = whole_host, whole_host.main_pid("chat")
    body = {"prompt": "Once", "n_predict": LONG, "ignore_eos": True, "stream": True}
    with closing(http.client.HTTPConnection("127.0.0.1", host.port, timeout=60)) as user:
        user.request("POST", "/completion", json.dumps(body))
        with user.getresponse() as answer:
            job = cli.start("restart", *place(host, **NOTED), "--format", "json")
            wait_until(host.path("/tmp/noted").exists, "the drain")
            assert all(answer.readline() for _ in range(200))
            assert (host.main_pid("chat"), job.poll()) == (pid, None)
    result = json.loads(cli.finish(job).stdout)
    assert (result["outcome"], result["requests"]["cut"]) == ("restarted", 0)
    assert host.run("cat /tmp/noted").split() == ["drain", "undrain"]


def test_a_server_whose_key_was_rotated_is_not_taken_for_idle(whole_host):
    host = whole_host
    host.write("/home/llm/key", "old-key-1234\n", "llm")
    host.run(f"sed -i 's|--jinja|& --api-key-file /home/llm/key|' {SCRIPT}; systemctl restart chat")
    wait_until(lambda: stream(host.port, 1, "old-key-1234"), "production")
    host.write("/home/llm/key", "new-key-5678\n", "llm")
    result = beside_a_user(host, "restart", *place(host), key="old-key-1234")
    assert (result["outcome"], result["requests"]["cut"]) == ("restarted", 0)
    assert stream(host.port, 1, "new-key-5678") == 1


def leave_a_closed_connection(port):
    """The server closes first, so the kernel keeps its end for a minute."""
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(b"GET /health HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        while client.recv(4096):
            pass


def test_another_build_and_back_works_with_clients_connected(isolated_host):
    host, where, older = isolated_host, place(isolated_host), BINARY.replace("9222", "7700")
    inv("census", *where, "--arm", f"older LLAMA_BIN={older}")
    for job, program in ((("promote", "--arm", "older"), older), (("rollback",), BINARY)):
        leave_a_closed_connection(host.port)
        with closing(http.client.HTTPConnection("127.0.0.1", host.port)) as idle:
            idle.request("GET", "/health")
            idle.getresponse().read()
            done = inv(job[0], *where, *job[1:], "--format", "json")
        assert json.loads(done.stdout)["state"] == "applied"
        assert done.stderr.index("up to 65 s longer") < done.stderr.index("Stopping production")
        assert "awaiting-port" in events(windows(host)[-1])
        assert host.run(f"tr '\\0' '\\n' </proc/{host.main_pid('chat')}/cmdline").startswith(
            program
        )


def test_a_revert_gives_its_cause_and_a_power_cut_brings_the_old_files_back(whole_host):
    host, where = whole_host, place(whole_host)
    # Only systemd's own start has an id, so pre-flight's trial of the script meets no trouble.
    trouble = """if [[ $CTX_SIZE == 1024 && -n ${INVOCATION_ID:-} ]]; then
    [[ ! -e /home/llm/hang ]] || exec sleep 600
    # It dies once, after fleet has seen its run, and may run again when fleet asks how it ended.
    [[ ! -e /home/llm/fail ]] ||
        { sleep 5; mv /home/llm/{fail,hang}; echo no such luck >&2; exit 9; }
fi
exec """
    host.write(SCRIPT, host.path(SCRIPT).read_text().replace("\nexec ", f"\n{trouble}"), "llm")
    original = host.path(ENV_FILE).read_text()
    inv("census", *where, "--arm", "wide CTX_SIZE=1024")

    host.run("touch /home/llm/fail")
    result = inv_json("promote", *where, "--arm", "wide", code=4)
    assert result["reason"] == "it died (exit status 9): no such luck"
    assert result["log"][-1] == "no such luck"

    earlier, controller = windows(host), cli.start("promote", *where, "--arm", "wide")
    wait_until(lambda: windows(host) != earlier, "the window", 120)
    wait_until(lambda: "applied" in events(windows(host)[-1]), "the new configuration")
    controller.kill()
    controller.communicate()
    host.reboot(power_cut=True)
    wait_until(host.generates, "production")
    assert host.path(ENV_FILE).read_text() == original
    wait_until(lambda: not host.run("find /etc/systemd -name 'fleet-repair-*'"), "the repair's end")
    assert inv_json("status", *where)["unrestored"] == []


def test_what_would_leave_a_healthy_service_down_is_refused_before_the_stop(whole_host):
    host, pid = whole_host, whole_host.main_pid("chat")
    script = host.path(SCRIPT).read_text()
    host.write(SCRIPT, script.replace("--jinja", '--jinja --mmproj "$MODEL"'), "llm")
    done = inv("restart", *place(host), code=3)
    assert "no --mmproj -> --mmproj" in done.stderr and "--accept-drift" in done.stderr
    host.write(SCRIPT, script, "llm")

    for account, line in (
        ("admin", "ConditionPathExists=/etc/%N.enabled"),
        ("limited", "AssertPathExists=!/etc/passwd"),
    ):
        host.write(DROP_IN, f"[Unit]\n{line}\n")
        done = inv("census", *place(host, account), "--arm", "a", code=3)
        said = line.replace("%N", "chat").replace("=", "= ")
        assert f"{said} is not met" in " ".join((done.stdout + done.stderr).split())
    assert host.main_pid("chat") == pid

    host.write(
        DROP_IN, "[Unit]\nConditionPathExists=|/etc/none\nConditionPathExists=|/etc/passwd\n"
    )
    host.write(SCRIPT, script.replace("--jinja", "--jinja --alias new"), "llm")
    assert inv_json("restart", *place(host), "--accept-drift")["outcome"] == "restarted"
    assert post(host.port, "/props")["model_alias"] == "new"


def test_a_drained_server_that_hangs_in_its_stop_is_ended(whole_host):
    hang = "kill -STOP $MAINPID; exec tail --pid=$MAINPID -f /dev/null"
    whole_host.write(DROP_IN, f"[Service]\nTimeoutStopSec=100\nExecStop=/bin/sh -c '{hang}'\n")
    result = inv_json("restart", *place(whole_host))
    assert result["outcome"] == "restarted"
    assert "hung while it stopped" in result["warnings"][-1]
    assert "timeout" not in whole_host.run("journalctl -u chat -o cat")


@pytest.mark.parametrize(
    ("answers", "ran", "cut"),
    [
        ({"next-round1": "2", "next-2": "3", "next-3": "stop"}, ["b", "c"], None),
        ({}, [], "the controller fell"),
    ],
)
def test_the_controller_chooses_the_next_arm(lab, monkeypatch, answers, ran, cut):
    real = window.bundle

    def only_when_told(target, summary, budget, template, settings, *rest):
        chosen = {"NEXT_ARM": "only-when-told", "ANSWER_CS": 1000 if answers else 20}
        return real(target, summary, budget, template, settings | chosen, *rest)

    monkeypatch.setattr(window, "bundle", only_when_told)
    monkeypatch.setattr(deciding.Decider, "answer", lambda self, _, question: answers.get(question))
    census = fleet.run_census(
        host="lab", arms=["a", "b PARALLEL=2", "c CTX_SIZE=256"], probes="none"
    )
    assert [arm.name for arm in census.arms if arm.verdict != "skipped"] == ran
    assert (census.cut_short or "").startswith(cut or "") and bool(cut) == bool(census.cut_short)
    assert census.restore.state == "restored"
