"""A time of day, a census on a timer, and the notify command's checks."""

import json
import shlex
import subprocess
from datetime import datetime
from pathlib import Path

import pytest

from fleet.errors import BadInput
from fleet.jobs.audit.options import AuditOptions
from fleet.jobs.schedule import outage_job, timer
from fleet.jobs.schedule.alerts import require_programs
from fleet.jobs.schedule.command import cron_line, timer_argv
from fleet.jobs.schedule.job import _setup, schedule
from fleet.jobs.schedule.options import ScheduleOptions, TimeOfDay
from fleet.jobs.schedule.timer import name_of
from fleet.lab.assets import cache_dir
from fleet.progress import SILENT
from fleet.records import store
from fleet.records.audit import Audit
from tests.support.cli import INV, inv
from tests.support.sshd import wait_until

CENSUS = {"job": "census", "host": "lab"}


@pytest.mark.parametrize(
    ("typed", "calendar", "times"),
    [("3:05", "03:05", "5 3 * * *"), ("saturday, Sun 23:59", "Sun,Sat 23:59", "59 23 * * 0,6")],
)
def test_a_time_of_day_is_spelt_for_systemd_and_for_cron(typed, calendar, times):
    at = ScheduleOptions(at=typed).at
    assert (str(at), cron_line(["true"], at).partition(" mkdir")[0]) == (calendar, times)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        *(({"at": at}, "not a time of day") for at in ("24:00", "3pm", "Sunny 03:00", "3:00\nX=")),
        ({"at": "03:00", "every": "1h"}, "not both"),
        ({**CENSUS, "every": "1h"}, "needs a time of day"),
        ({**CENSUS, "install": True}, "needs a time of day"),
        ({"job": "tune", "at": "03:00"}, "needs one --host"),
        ({**CENSUS, "at": "03:00", "quick": True}, "is the audit's"),
        ({"at": "03:00", "job_args": "--want 2x4k"}, "need --job"),
        ({**CENSUS, "notify": "true"}, "--notify needs --install"),
    ],
)
def test_a_schedule_that_makes_no_sense_is_refused(given, said):
    with pytest.raises(BadInput, match=said):
        ScheduleOptions(**given)


@pytest.mark.slow
@pytest.mark.parametrize("words", ["--want 2x4k restart", "--host other", "--detach", "--dry"])
def test_the_jobs_words_are_only_its_own_options(words):
    place = ("--job", "census", "--host", "lab", "--at", "03:00")
    assert "--job-args" in inv("--dry", "schedule", *place, "--job-args", words, code=2).stderr


def test_no_two_services_share_a_timer():
    pairs = [("a", "b"), ("a:b", None), ("a-b", None), ("a b", None), ("a_b", None), ("a/b", None)]
    assert len({name_of("census", *pair) for pair in pairs}) == len(pairs)


@pytest.mark.parametrize(
    ("command", "missing"),
    [
        ("./tell 'a; b' | tr ';' x >>log", None),
        ("cd elsewhere && ./other", None),
        ('URL=x "$PWD"/tell; $(touch ran)', None),
        ("./tel", "./tel "),
        ("./notes", "./notes "),
        ("cat | no-such-mailer ops", "no-such-mailer"),
        ("$ONLY_IN_THIS_SESSION", "ONLY_IN_THIS_SESSION"),
        ("./tell 'open", "not valid"),
    ],
)
def test_the_notify_commands_programs_must_exist(command, missing, tmp_path, monkeypatch):
    monkeypatch.setenv("ONLY_IN_THIS_SESSION", "cat")
    (tmp_path / "tell").touch(0o755)
    (tmp_path / "notes").touch(0o644)
    if missing:
        with pytest.raises(BadInput, match=missing):
            require_programs(command, tmp_path)
    else:
        require_programs(command, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"tell", "notes"}


def test_a_test_alert_reads_as_an_audit_and_a_failed_one_exits_4(tmp_path):
    told = tmp_path / "told"
    assert schedule(ScheduleOptions(test_notify=True, notify=f"cat >{told}"), SILENT).exit_code == 0
    [change] = Audit.model_validate_json(told.read_text()).changes
    assert (change.code, json.loads(told.read_text())["test"]) == ("test-alert", True)
    failed = schedule(ScheduleOptions(test_notify=True, notify="echo no; exit 7"), SILENT)
    assert (failed.exit_code, failed.test_alert.problem) == (4, "exit 7: no")


def test_a_timer_whose_folder_is_gone_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(timer, "_systemctl", lambda *_, **__: "")
    (folder := tmp_path / "scripts").mkdir()
    setup = timer.TimerSetup(every_s=900, notify="true", folder=str(folder))
    timer.install(timer.AUDIT, timer.unit_files(timer.AUDIT, setup, ["true"], None))
    assert str(folder) not in "".join(schedule(ScheduleOptions(), SILENT).warnings)
    folder.rmdir()
    with pytest.raises(BadInput, match="scripts, which is gone"):
        schedule(ScheduleOptions(test_notify=True), SILENT)
    assert "scripts, which is gone" in schedule(ScheduleOptions(), SILENT).warnings[0]


@pytest.mark.parametrize(("job_args", "bound"), [("--want 2x8k", True), (None, False)])
def test_a_timer_is_bound_to_a_folder_only_by_the_operators_own_words(job_args, bound):
    options = ScheduleOptions(job="census", host="h", at="03:00", job_args=job_args)
    assert _setup(options).folder == (str(Path.cwd()) if bound else ".")


def test_an_audits_timer_has_each_option_that_was_given_with_whole_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "i.yaml").write_text("hosts: {}")
    given = {"host": ["a", "b"], "group": "g", "service": "s", "quick": True, "timeout": "2m"}
    given |= {"parallel": "3", "prometheus": "m.prom", "notify": "cat", "inventory": "i.yaml"}
    assert given.keys() == AuditOptions.declared.keys() & ScheduleOptions.declared.keys()
    argv = timer_argv(ScheduleOptions(every="1h", force=True, **given))
    assert " ".join(argv[argv.index("audit") :]) == (
        "audit --host a --host b --group g --service s --quick --timeout 2m --parallel 3 "
        f"--prometheus {tmp_path}/m.prom --notify cat --inventory {tmp_path}/i.yaml"
    )


@pytest.mark.parametrize(
    ("now", "late"),
    [("03 23:30", False), ("04 00:20", False), ("04 09:00", True), ("04 23:31", True)],
)
def test_a_census_that_a_sleeping_machine_missed_is_late(now, late):
    """The third is a Sunday."""
    at = TimeOfDay(23, 30, ("Sun",))
    assert outage_job.is_late(at, datetime.fromisoformat(f"2027-01-{now}")) == late


@pytest.mark.parametrize(("is_late", "code"), [(True, 3), (False, 5)])
def test_a_run_that_is_late_or_dies_is_told_too(is_late, code, tmp_path, monkeypatch):
    monkeypatch.setenv("TRIGGER_UNIT", "fleet-census-lab.timer")
    monkeypatch.setattr(outage_job, "is_late", lambda *_: is_late)
    monkeypatch.setattr(outage_job, "FLEET", ("sh", "-c", "kill -9 $$"))
    notify = f"cat >{tmp_path}/$FLEET_JOB.$FLEET_HOST.$FLEET_EXIT_CODE"
    options = ScheduleOptions(**CENSUS, at="03:00", now=True, notify=notify)
    assert outage_job.run_and_notify(options, SILENT)[1] == code
    assert json.loads((tmp_path / f"census.lab.{code}").read_text())["error"]["exit_code"] == code


def test_the_cron_line_runs_a_census_and_notifies(lab, tmp_path):
    place = ("--cron", "--job", "census", "--host", "lab", "--at", "03:00", "--notify", "cat >told")
    refused = inv("schedule", *place, "--job-args", "--arm 'a NONESUCH=1'", code=3, cwd=tmp_path)
    assert "would not run now" in refused.stderr and "NONESUCH" in refused.stderr
    words = "--arm 'two PARALLEL=2' --probes none"
    line = inv("schedule", *place, "--job-args", words, cwd=tmp_path).stdout
    assert line.startswith("0 3 * * * ") and not store.run_ids("census")
    subprocess.run(["/bin/sh", "-c", line.split(" ", 5)[5]], env={}, cwd="/", check=True)
    told = json.loads((tmp_path / "told").read_text())
    assert ([told["run_id"]], told["arms"][0]["verdict"]) == (store.run_ids("census"), "fits")


@pytest.mark.optin
def test_a_real_timer_runs_a_census_at_its_time_of_day_and_not_before(lab, tmp_path):
    lab.require_manager()

    def fleet(*options):
        variables = (f"FLEET_STATE_DIR={store.state_dir()}", f"FLEET_LAB_DIR={lab.folder}")
        argv = ["env", *variables, f"FLEET_CACHE_DIR={cache_dir()}", *INV, "schedule", *options]
        words = shlex.join(map(str, [*argv, "--format", "json"]))
        return json.loads(lab.run(f"cd {shlex.quote(str(tmp_path))} && {words}"))

    job, told = ("--job", "census", "--host", "lab"), tmp_path / "told"
    more = ("--job-args", "--arm 'two PARALLEL=2' --probes none", "--notify", "cat >told")
    at = lab.run("date -d '+100 seconds' +%H:%M")
    try:
        timer = fleet(*job, "--at", at, *more)["timer"]
        assert (timer["active"], timer["at"], timer["last_ended"]) == (True, at, None)
        assert f" {at}:00 " in timer["next_run"]
        assert fleet(*job, "--test-notify")["test_alert"]["sent"]
        assert json.loads(told.read_text())["test"]
        wait_until(lambda: '"run_id"' in told.read_text(), "the census", 200)
        wait_until(lambda: fleet()["timers"][0]["last_exit_code"] == 0, "the unit's end")
    finally:
        removed = fleet(*job, "--remove")
    assert (len(removed["files"]), removed["timers"]) == (2, [])
    assert json.loads(told.read_text())["started_at"][11:16] >= at or at > "23:55"
