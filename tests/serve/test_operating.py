"""logs, restart, stop, start and services for adopted services, with real llama-server."""

import signal

import pytest

from fleet.host.access import open_site
from fleet.inventory import load
from fleet.jobs.operate.options import OperationOptions
from fleet.jobs.operate.restart import operate
from fleet.progress import SILENT
from tests.support.cli import finish, inv, inv_json, start


def where(host, account="admin", **service):
    return ("--host", "whole", "--inventory", host.inventory(account, **service))


def neighbour(host, **service):
    plain = dict.fromkeys(["script", "env_file", "env_file_var"])
    return where(host, unit="neighbour", port=host.neighbour_port, **plain, **service)


def test_a_restart_checks_first_and_takes_up_an_edit(whole_host):
    host, pid = whole_host, whole_host.main_pid("chat")
    host.run("systemctl start gateway; echo KV_CACHE_TYPE=q3_k >>/home/llm/chat.env")
    assert "could not start again" in inv("restart", *where(host), code=3).stderr
    assert host.main_pid("chat") == pid
    host.run("echo KV_CACHE_TYPE=q8_0 >>/home/llm/chat.env")
    done = inv_json("restart", *where(host), "--accept-drift")
    assert (done["outcome"], done["downtime_s"] > 0) == ("restarted", True)
    assert any("q8_0" in warning for warning in done["warnings"])
    assert (host.generates(), host.is_active("gateway")) == (True, True)

    (row,) = inv_json("services", *where(host))["services"]
    assert (row["kv_type"], row["context_per_slot"], row["gpus"]) == ("q8_0", 512, [])
    assert (row["model"].endswith("Q8_0.gguf"), bool(row["version"])) == (True, True)


def test_the_journal_is_read_and_followed(whole_host):
    place = neighbour(whole_host)
    shown = inv_json("logs", *place, "--lines", "3")
    assert (shown["source"], len(shown["lines"])) == ("journal", 3)
    following = start("logs", *place, "--lines", "1", "--follow")
    try:
        following.stdout.readline()
        whole_host.run("systemctl stop neighbour")
        while "Stopped" not in (line := following.stdout.readline()):
            assert line and "model loaded" not in line
    finally:
        following.send_signal(signal.SIGINT)
        finish(following)


@pytest.mark.optin
def test_commands_stop_start_and_restart_and_a_file_is_followed(whole_host):
    host = whole_host
    host.spare_logouts()
    host.manage_by_commands("plain")
    place = where(host, "plain")
    source = inv_json("logs", *place)["source"]
    following = start("logs", *place, "--lines", "1", "--follow")
    try:
        following.stdout.readline()
        host.run(f"printf 'one HF_TO' >>{source}; sleep 2; echo KEN=hf_synthetic >>{source}")
        while not (line := following.stdout.readline()).startswith("one"):
            assert line
        assert line == "one HF_TOKEN=<secret>\n"
    finally:
        following.send_signal(signal.SIGINT)
        finish(following)
    assert inv_json("--dry", "stop", "--keep", *place)["outcome"] == "planned"
    inv("stop", "--keep", *place)
    assert not host.generates()
    (row,) = inv_json("services", *place)["services"]
    assert (row["state"], bool(row["version"])) == ("inactive", True)
    assert [inv_json("start", *place)["outcome"] for _ in "12"] == ["started", "unchanged"]
    inv("restart", *place)
    assert host.generates()


def test_a_wedged_server_is_restarted(whole_host, monkeypatch):
    host, inventory = whole_host, neighbour(whole_host, drain_timeout="1s")[-1]
    host.write("/etc/systemd/system/neighbour.service.d/a.conf", "[Service]\nKillSignal=SIGKILL\n")
    pid = host.main_pid("neighbour")
    host.run(f"kill -STOP {pid}")
    # Its silence is waited out for a share of this.
    monkeypatch.setattr("fleet.service.inspect._SECONDS", 40)
    with open_site(load(inventory), "whole", SILENT) as site:
        assert operate(site, None, "restart", OperationOptions(), SILENT).outcome == "restarted"
    assert host.main_pid("neighbour") not in (0, pid)


@pytest.mark.optin
def test_a_failed_start_holds_nothing(whole_host):
    host, place = whole_host, neighbour(whole_host)
    inv("stop", "--keep", *place)
    host.run("echo junk >/opt/junk.gguf; echo MODEL=/opt/junk.gguf >>/etc/default/neighbour")
    assert "FAILED" in inv("start", *place, code=4).stdout
    assert inv_json("status", *place)["unrestored"] == []
