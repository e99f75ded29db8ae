"""Windows that end early or never open, on the lab."""

import os
import re
import shutil
from pathlib import Path

import pytest

import fleet
from fleet.jobs.census.deciding import Decider
from fleet.lab.assets import model_gguf
from fleet.measure.probes import chat, message
from fleet.records.store import run_dir
from tests.support.cli import inv, inv_json


def events(census):
    return (run_dir("census", census.run_id) / "evidence" / "events").read_text()


def test_first_fit_skips_the_coarser_caches_once_the_first_fits(lab, declare):
    declare()
    census = inv_json("census", "--host", "lab", "--want", "2x256", "--first-fit")
    assert [arm["verdict"] for arm in census["arms"]] == ["fits", "skipped", "skipped"]
    assert "--first-fit" in census["arms"][1]["reason"]
    assert (census["recommendation"]["arm"], census["cut_short"]) == ("f16-2x256", None)


@pytest.mark.parametrize(
    ("question", "booted"),
    [("France", ["1"]), ("Peru", ["1", "4"])],
    ids=["it passes", "it fails a probe"],
)
def test_first_fit_boots_the_control_arm_only_where_it_can_change_the_answer(
    lab, declare, monkeypatch, question, booted
):
    declare()
    ask = chat.ask
    monkeypatch.setattr(
        chat, "ask", lambda name, setup, text: ask(name, setup, text.replace("France", question))
    )
    census = fleet.run_census(host="lab", want="2x256", probes="chat", first_fit=True)
    assert re.findall(r"arm (\d) boot", events(census)) == booted
    assert census.control_arm == (booted != ["1"])
    assert census.recommendation.arm == "f16-2x256"


@pytest.mark.optin
def test_a_controller_that_is_silent_gets_the_control_arm_next(lab, declare, monkeypatch):
    declare()
    monkeypatch.setattr(Decider, "answer", lambda *_: None)
    monkeypatch.setattr("fleet.jobs.census.window._ANSWER_S", 1)
    census = fleet.run_census(host="lab", want="2x256", probes="chat", first_fit=True)
    assert re.findall(r"arm (\d) boot", events(census)) == ["1", "4", "2", "3"]
    assert census.baseline.probes["chat"].status == "pass"


def test_production_is_not_stopped_for_probes_that_it_turns_away(lab, declare, monkeypatch):
    declare()
    post, pid = message.post, lab.main_pid()
    monkeypatch.setattr(message, "post", lambda name, _, **body: post(name, "/v1/gone", **body))
    with pytest.raises(fleet.Refused, match=r"turns away every probe \(/v1/gone with 404\)"):
        fleet.run_census(host="lab", arms=["a"], probes="chat,tools")
    assert lab.main_pid() == pid


@pytest.mark.optin
def test_a_drained_production_is_its_own_baseline(lab, declare):
    declare(drain="true", undrain="true")
    census = fleet.run_census(host="lab", arms=["a"], probes="chat")
    assert not census.control_arm and census.baseline.probes["chat"].status == "pass"
    assert events(census).index(" drained") < events(census).index("arm 0 probe-chat")


@pytest.mark.optin
def test_production_is_not_stopped_when_no_arm_could_finish(lab, declare):
    declare()
    pid = lab.main_pid()
    options = ("--arm", "q4_0", "--probes", "chat,tools", "--max-downtime", "1s")
    said = inv("census", "--host", "lab", *options, code=3).stderr
    assert "no arm could finish" in said
    assert "Did you mean 'q4_0 KV_CACHE_TYPE=q4_0'?" in " ".join(said.split())
    assert lab.main_pid() == pid


@pytest.mark.optin
def test_a_new_model_is_read_before_the_stop(lab, declare):
    declare()
    other = shutil.copy(model_gguf(), lab.home / "other.gguf")
    try:
        story = events(fleet.run_census(host="lab", arms=[f"other MODEL={other}"]))
    finally:
        Path(other).unlink()
    assert story.index(" warming") < story.index(" stopping")


@pytest.mark.optin
def test_a_reshaped_arm_is_spared_the_long_probes_that_nobody_named(lab, declare):
    declare(probes=None, arms=lab.service.arms)
    [capped] = fleet.run_census(host="lab", arms=["capped"]).arms
    assert (capped.verdict, capped.probes["rate"].status) == ("reshaped", "pass")
    assert "could no longer be recommended" in capped.probes["fill"].detail
    assert not list(Path(os.environ["FLEET_STATE_DIR"]).glob("census/*/evidence/1/fill-0*"))
