"""Whole tunes: on scripted servers of known speeds, and on llama-server with users."""

import json
import signal
import time
from threading import Event, Thread

import pytest

import fleet
from tests.support import cli
from tests.support.cli import inv, inv_json
from tests.support.lab import post
from tests.support.loads import scripted_llama_server
from tests.support.outage import await_words
from tests.support.sshd import wait_until
from tests.support.users import stream

LIGHT = "concurrency=1 input=16 output=2 requests=4"


@pytest.fixture
def scripted(lab, tmp_path):
    """The lab's production takes 0.2 s over a request. Gives the options of a tune for it."""
    builds = {
        name: scripted_llama_server(tmp_path / name, f"ttft={seconds}")
        for name, seconds in (("usual", 0.2), ("quick", 0.05), ("slow", 30))
    }
    service = lab.service.model_dump(mode="json", exclude_defaults=True) | {"probes": []}
    inventory = tmp_path / "inventory.yaml"
    hosts = {"lab": {"builtin": True, "services": {"chat": service}}}
    inventory.write_text(json.dumps({"hosts": hosts}))
    env_file = lab.home / "chat.env"
    before = env_file.read_text()
    env_file.write_text(f"{before}LLAMA_BIN={builds['usual']}\n")
    try:
        lab.restart()
        vary = f"LLAMA_BIN={builds['quick']},{builds['slow']}"
        yield ("--host", "lab", "--inventory", inventory), ("--load", LIGHT, "--vary", vary)
    finally:
        env_file.write_text(before)
        lab.restart()


def trials(record):
    return [trial["arm"] for trial in record["tuning"]["trials"]]


@pytest.mark.timeout(900)
@pytest.mark.optin
def test_the_same_command_goes_on_after_ctrl_c_and_after_a_lost_controller(lab, scripted):
    where, options = scripted
    words = ("tune", *where, *options, "--format", "json")
    first = cli.start(*words)
    await_words(first, "Trial 2,")
    assert "already being tuned" in inv(*words, code=3).stderr
    first.send_signal(signal.SIGINT)
    aborted = json.loads(cli.finish(first, code=4).stdout)
    assert aborted["cut_short"] == "an operator aborted it" and lab.generates()
    assert aborted["recommendation"]["inconclusive"] and not aborted["tuning"]["finished"]

    second = cli.start(*words)
    await_words(second, ", turn 2: under load")
    second.kill()
    second.communicate()

    done = inv(*words, timeout=600)
    record = json.loads(done.stdout)
    tuning, winner = record["tuning"], record["recommendation"]["arm"]
    assert "left on the host" in done.stderr and "Trial " not in done.stderr
    assert record["run_id"] == aborted["run_id"] and len(inv_json("runs")["runs"]) == 1
    assert tuning["trials"][: len(trials(aborted))] == aborted["tuning"]["trials"]
    assert len(set(trials(record))) == len(trials(record))
    [slow] = (trial for trial in tuning["trials"] if "slow" in trial["arm"])
    assert slow["ended_early"] and slow["request_s"] is None
    assert "quick" in winner and 1 < tuning["gain"]["low"] < 4.2 and tuning["gain"]["ratio"] > 2
    assert tuning["search_load"]["seed"] != tuning["held_out_load"]["seed"]
    assert any(line.startswith("+LLAMA_BIN=") and "quick" in line for line in tuning["diff"])
    probes = {arm["name"]: set(arm["probes"]) for arm in record["arms"]}
    assert probes.pop(winner) == {"load", "fill", "drift", "cache"}
    assert set(map(frozenset, probes.values())) == {frozenset({"load"})}
    assert record["restore"]["state"] == "restored" and lab.generates()

    assert inv("report").stdout.startswith("Found settings that make requests")
    assert "in each trial" in inv("report", "--format", "html").stdout
    assert inv_json("compare", "--before", "production", "--after", winner)
    planned = inv_json("--dry", "promote", *where, "--arm", winner)
    assert planned["diff"] == tuning["diff"]


def test_an_abort_between_two_windows_ends_the_tune_before_the_second(lab, scripted):
    where, (_, load, _, vary) = scripted

    class AbortsAtTheSecondLook(fleet.Progress):
        looks = 0

        def step(self, text):
            self.looks += text.startswith("Looking at")
            if self.looks == 2 and text.startswith("Looking at"):
                assert "opens no further window" in inv("abort", *where).stderr

    given = {"host": "lab", "inventory": where[-1], "load": load, "vary": [vary]}
    record = fleet.run_tune(**given, progress=AbortsAtTheSecondLook())
    assert record.cut_short == "an operator aborted it"
    assert len(record.tuning.windows) == 1 and record.tuning.trials and not record.tuning.turns
    jobs = [each for each in fleet.read_history(host="lab").events if each.action != "abort"]
    assert (jobs[0].action, jobs[0].run_id, jobs[0].diff) == ("tune", record.tuning.windows[0], ())
    assert lab.generates()


def test_a_dry_run_and_each_refusal_stop_nothing(lab):
    lab.restart()
    pid = lab.main_pid()
    vary = ("--vary", "--no-such-flag=1", "--vary", "CTX_SIZE=256")
    plan = inv_json("--dry", "tune", "--host", "lab", *vary)
    assert (plan["users"], plan["load_source"], plan["max_downtime_s"]) == (
        "failed",
        "default",
        900,
    )
    assert {"flash attention", "CTX_SIZE"} <= {knob["name"] for knob in plan["knobs"]}
    assert plan["candidates"] and 0 < plan["trial_s"] < plan["expected_s"]
    reasons = " ".join(one["reason"] for one in plan["dropped"])
    assert "no-such-flag" in reasons and "only --want allows" in reasons and "quality" in reasons
    assert not any("--no-such-flag" in arm["argv"] for arm in plan["candidates"])

    for _ in range(24):
        post(lab.port, "/completion", {"prompt": "A user's own words. " * 5, "n_predict": 5})
    with pytest.raises(fleet.Refused, match="--budget is too small for one trial"):
        fleet.run_tune(host="lab", budget="2s")

    class Declines(fleet.Progress):
        said = ""

        def note(self, text):
            self.said += text

        def confirm(self, question):
            assert "Load: production concurrency=1" in self.said
            assert "every one that arrives during the trials fails" in self.said
            return False

    with pytest.raises(fleet.Refused, match="Not confirmed"):
        fleet.run_tune(host="lab", progress=Declines())
    assert lab.main_pid() == pid and not inv_json("runs")["runs"]


@pytest.mark.timeout(1200)
def test_it_mends_a_real_server_between_its_users_and_promotes_the_winner(isolated_host):
    host = isolated_host
    script = host.service["script"]
    host.write(script, host.path(script).read_text().replace("--jinja", "--jinja --ubatch-size 1"))
    host.run("sed -i s/CTX_SIZE=512/CTX_SIZE=256/ /home/llm/chat.env && systemctl restart chat")
    answers, done = [], Event()

    def user():
        while not done.wait(12):
            began = time.monotonic()
            answers.append((stream(host.port, 2), time.monotonic() - began))

    where = ("--host", "whole", "--inventory", host.inventory(probes=[], max_wait="3m"))
    options = ("--load", "concurrency=1 input=64 output=1 requests=2", "--promote")
    wait_until(host.generates, "production")
    (thread := Thread(target=user)).start()
    try:
        record = inv_json("tune", *where, *options, timeout=1100)
    finally:
        done.set()
        thread.join()
    tuning = record["tuning"]
    assert answers and all(tokens == 2 and waited < 180 for tokens, waited in answers)
    assert record["gave_way"] and record["requests"]["held"]
    assert (record["requests"]["cut"], record["requests"]["turned_away"]) == (0, 0)
    assert tuning["gain"]["low"] > 1 and tuning["effects"][0]["better"]
    assert tuning["promotion"]["state"] == "applied"
    assert (tuning["promotion"]["bake"]["state"], tuning["promotion"]["bake"]["duration_s"]) == (
        "baking",
        600,
    )
    assert "--ubatch-size 1 " not in host.run(f"pgrep -af -- '--port {host.port} '") + " "
    assert host.generates()
