"""Hosts whose systemd, timeout or security policy differ from Debian's, with stand-ins."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from fleet.errors import Refused
from fleet.host.command import Command
from fleet.host.local import LocalHost
from fleet.inventory.schema import Service
from fleet.jobs.census.job import run_census
from fleet.jobs.serve.job import serve_model
from fleet.jobs.serve.unit import ServiceLayout, unit_text
from fleet.service.guard import missing_for_guard
from fleet.service.inspect import inspect_as_login
from fleet.service.run_checks import run_checks
from fleet.window.survey import find_target, survey
from tests.support.ports import free_port
from tests.support.sshd import wait_until
from tests.support.wholehost import BINARY, MODEL

STANDINS = Path(__file__).parents[1] / "standins"
RHEL_8 = ("*OOMPolicy=*", "--working-directory*")
UPSTREAM_239 = (*RHEL_8, "*Type=exec", "*=append:*")


def lacking(host, patterns):
    host.write("/etc/systemd-lacks", "".join(f"{pattern}\n" for pattern in patterns))
    host.write("/usr/local/bin/systemd-run", (STANDINS / "systemd-run").read_text())
    # Before 243, a unit has no properties named Exec...Ex.
    older = '/usr/bin/systemctl "$@" | sed -E "/^Exec\\w+Ex=/d"; exit "${PIPESTATUS[0]}"'
    host.write("/usr/local/bin/systemctl", f"#!/bin/bash\n{older}\n")


def census_on(host):
    inventory = host.inventory(probes=[], command="systemctl list-units 'fleet-arm-*' >~/units")
    census = run_census(host="whole", inventory=inventory, arms=["a CTX_SIZE=256"])
    assert ([arm.verdict for arm in census.arms], host.generates()) == (["fits"], True)
    return "fleet-arm-" in host.run("cat /home/admin/units")


def serve_on(host):
    host.run(f"ln -s {BINARY} /usr/local/bin/")
    options = {"model": MODEL, "context_length": 256, "engine_args": ["--threads 1"]}
    return serve_model(
        host="whole", inventory=host.inventory(), name="m", port=free_port(), **options
    )


def test_rhel_8s_systemd_guards_a_window_whose_arms_are_copies_of_the_unit(whole_host):
    lacking(whole_host, RHEL_8)
    assert census_on(whole_host)


@pytest.mark.optin
def test_rhel_8s_systemd_serves_a_model(whole_host):
    lacking(whole_host, RHEL_8)
    assert serve_on(whole_host).smoke.status == "pass"


@pytest.mark.optin
def test_an_older_systemd_runs_arms_as_processes_and_serves_nothing(whole_host):
    lacking(whole_host, UPSTREAM_239)
    assert not census_on(whole_host)
    with pytest.raises(Refused, match="systemd lacks"):
        serve_on(whole_host)


def test_where_pipes_cannot_reach_systemd_the_guard_is_a_weaker_one(whole_host):
    lacking(whole_host, ["--pipe"])
    with whole_host.host() as host:
        target, _ = find_target(host, "chat", Service(unit="chat", port=1))
    assert (target.guard, list(target.missing_rights())) == ("user", [])
    assert "SELinux" in next(missing_for_guard(target.account, "system")).fix


@pytest.mark.slow
def test_under_selinux_pid_1_does_not_execute_the_server_itself(tmp_path, monkeypatch):
    (tmp_path / "fs/selinux").mkdir(parents=True)
    (tmp_path / "fs/selinux/enforce").write_text("1")
    monkeypatch.setenv("FLEET_SYSFS", str(tmp_path))
    monkeypatch.setenv("FLEET_HOST_DIR", str(tmp_path))
    account, _ = survey(LocalHost())

    def started(account):
        layout, command = ServiceLayout("m", "system", account), Command(("/home/op/v/bin/vllm",))
        text = unit_text(layout, command, stop_signal="SIGTERM", secrets=None, runtime=None)
        return text.partition("\nExecStart=")[2].split()[0].strip('"')

    assert started(account) == "/usr/bin/env"
    assert started(replace(account, selinux=False)) == "/home/op/v/bin/vllm"


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.optin)])
def uutils(request, tmp_path, monkeypatch):
    """This machine, with uutils' timeout. The real one is `coreutils`, from rust-coreutils."""
    real = request.param == "real" and (shutil.which("coreutils") or pytest.skip("needs uutils"))
    (tmp_path / "timeout").symlink_to(real or STANDINS / "timeout")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("FLEET_HOST_DIR", str(tmp_path))
    return LocalHost()


@pytest.mark.slow
def test_a_check_that_uutils_ends_has_timed_out_and_leaves_nothing(uutils):
    target, _ = find_target(uutils, "chat", Service(start="a", stop="b", is_active="false", port=1))
    hung = Command(("/bin/sh", "-c", "(trap '' TERM; exec sleep 600) & echo $!; wait"))
    said = run_checks(target, [hung], seconds=1).outcomes({"hung": hung})["hung"]
    assert said.status == 124
    child = Path(f"/proc/{int(said.output.split()[0])}/exe")
    wait_until(lambda: not child.exists(), "its child to end")


@pytest.mark.slow
def test_uutils_status_for_a_hung_is_active_is_not_taken_for_inactive(uutils):
    service = Service(start="a", stop="b", is_active="exit 125", port=1)
    assert inspect_as_login(uutils, service).activity == "unknown"
