"""The audit on a schedule. The controller is inside a lab, whose user manager runs the timer."""

import json
import re
import shlex
import subprocess

import pytest

from fleet.errors import BadInput, Refused
from fleet.jobs.schedule import job as schedule
from fleet.jobs.schedule.command import cron_line
from fleet.jobs.schedule.options import ScheduleOptions
from fleet.paths import write_atomically
from fleet.progress import SILENT
from fleet.records import store
from fleet.records.audit import Audit
from tests.support.cli import INV, inv
from tests.support.ports import free_port
from tests.support.sshd import agent, wait_until

ODD = "a b%h $HOME 'q' \"\\% $(x);"


def audits():
    return tuple(store.readable_runs("audit", Audit))


@pytest.mark.optin
def test_a_real_timer_fires_again_and_again_until_it_is_removed(
    lab, box, write_inventory, tmp_path
):
    lab.require_manager()
    inventory = write_inventory(
        box.config, {"box": {}, "gone": {"ssh": f"box:{free_port()}"}}, history=2
    )
    (folder := tmp_path / ODD).mkdir()
    units = lab.home / ".config/systemd/user"
    before = set(units.glob("**/*.*"))

    def fleet(*options):
        argv = ["env", f"FLEET_STATE_DIR={store.state_dir()}", *INV, "schedule", *options]
        words = shlex.join(map(str, [*argv, "--format", "json"]))
        return json.loads(lab.run(f"cd {shlex.quote(str(folder))} && {words}"))

    try:
        options = (
            "--prometheus",
            "fleet.prom",
            "--notify",
            "cat >>told\n",
            "--inventory",
            inventory,
        )
        installed = fleet("--every", "1s", *options)
        assert (installed["timer"]["active"], installed["timer"]["every_s"]) == (True, 1)
        assert "Could not try the login of gone" in installed["warnings"][0]
        first = wait_until(lambda: store.run_ids("audit"), "the first audit")[-1]
        wait_until(lambda: first not in store.run_ids("audit"), "the third audit", 120)
        assert fleet()["timer"]["last_exit_code"] in (4, None)
        assert lab.run("systemctl --user show --value --property Result fleet-audit") == "success"
    finally:
        removed = fleet("--remove")
    assert [(h.host, h.state) for h in audits()[0].hosts] == [
        ("gone", "unreachable"),
        ("box", "ok"),
    ]
    assert json.loads((folder / "told").read_text())["run_id"] == first
    assert 'fleet_audit_host_state{host="box",state="ok"} 1' in (folder / "fleet.prom").read_text()
    assert len(removed["files"]) == 2
    assert {path for path in units.glob("**/*.*") if not path.is_dir()} <= before
    assert "fleet-audit" not in lab.run("systemctl --user list-units --all")


def test_the_cron_line_runs_in_an_empty_environment(box, write_inventory, tmp_path):
    inventory, metrics = write_inventory(box.config, {"box": {}}), tmp_path / ODD
    line = inv("schedule", "--cron", "--inventory", inventory, "--prometheus", metrics).stdout
    assert (line.startswith("*/15 * * * * "), line.count("\n")) == (True, 1)
    assert not re.search(r"(?<!\\)%", line)
    # As crontab(5) says: the backslash before a % is taken away.
    command = line.split(" ", 5)[5].replace("\\%", "%")
    subprocess.run(["/bin/sh", "-c", command], env={}, cwd="/", check=True)
    assert ([audit.hosts[0].state for audit in audits()], metrics.exists()) == (["ok"], True)


@pytest.mark.parametrize(
    ("every", "times"), [(60, "*/1 * * * *"), (21600, "0 */6 * * *"), (86400, "0 0 * * *")]
)
def test_cron_keeps_intervals_that_divide_an_hour_or_a_day(every, times):
    assert cron_line(["true"], every).startswith(f"{times} ")
    with pytest.raises(BadInput, match="cron cannot keep"):
        cron_line(["true"], every * 7)


def test_a_login_that_needs_this_sessions_agent_is_refused(
    box, write_inventory, tmp_path, monkeypatch
):
    config = tmp_path / "config"
    with agent(tmp_path, box.key) as address:
        monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
        config.write_text(box.stanza(IdentityFile="/no/such", IdentityAgent=None))
        options = ScheduleOptions(inventory=write_inventory(config, {"box": {}}), cron=True)
        with pytest.raises(Refused, match="no ssh-agent or terminal, and cannot log in to box"):
            schedule.for_cron(options, SILENT)
        assert len(schedule.for_cron(options.having(force=True), SILENT).warnings) == 1
        config.write_text(box.stanza(IdentityFile="/no/such", IdentityAgent=address))
        assert schedule.for_cron(options, SILENT).warnings == ()


class TestWithoutAManager:
    @pytest.fixture
    def options(self, box, write_inventory, tmp_path, monkeypatch):
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
        monkeypatch.delenv("DBUS_SESSION_BUS_ADDRESS", raising=False)
        return ScheduleOptions(inventory=write_inventory(box.config, {"box": {}}))

    def test_installing_points_to_cron_and_writes_nothing(self, options, tmp_path):
        with pytest.raises(Refused, match=r"(?s)No systemd user manager.*--cron"):
            schedule.install(options, SILENT)
        assert not (tmp_path / "config").exists()
        assert "No audit is scheduled" in inv("schedule").stdout

    def test_a_dry_run_shows_the_units(self, options, tmp_path):
        shown = inv("--dry", "schedule", "--every", "1h", "--inventory", options.loaded.path)
        assert "OnUnitInactiveSec=3600" in shown.stdout
        assert not (tmp_path / "config").exists()

    def test_somebody_elses_unit_of_that_name_is_left_alone(self, options, tmp_path):
        write_atomically(unit := tmp_path / "config/systemd/user/fleet-audit.timer", "[Timer]")
        with pytest.raises(Refused, match="not written by fleet"):
            schedule.remove(options)
        assert unit.read_text() == "[Timer]"

    @pytest.mark.parametrize("words", [["--install", "--remove"], ["--quick"]])
    def test_options_that_make_no_sense_together_are_refused(self, options, words):
        assert "--install" in inv("schedule", *words, code=2).stderr
