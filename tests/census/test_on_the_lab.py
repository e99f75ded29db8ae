"""Whole censuses against the lab's real sshd, systemd and llama-server."""

import json
import os
import pty
import subprocess
from pathlib import Path

import pytest

import fleet
from fleet.lab.assets import llama_build, model_gguf
from fleet.window.opening import KEEP
from tests.support.cli import INV, inv, inv_json
from tests.support.lab import own_lab, post


def test_one_window_measures_every_arm_and_production_comes_back(lab, declare):
    other_build = {"LLAMA_BIN": str(llama_build(7700) / "bin/llama-server")}
    declare(arms={"b7700": other_build, **lab.service.arms}, probes=["chat"])
    own = [lab.home / name for name in ("serve-chat.sh", "chat.env")]
    before = [path.read_bytes() for path in own]

    census = inv_json("census", "--host", "lab")

    arms = {arm["name"]: arm for arm in census["arms"]}
    assert [(name, arm["verdict"]) for name, arm in arms.items()] == [
        ("b7700", "fits"),
        ("f16-2x512", "fits"),
        ("q8-2x512", "fits"),
        ("capped", "reshaped"),
        ("too-big", "no_fit"),
    ]
    q8 = arms["q8-2x512"]
    assert (
        q8["served"].items() >= {"slots": 2, "context_per_slot": 512, "shared_pool": False}.items()
    )
    assert q8["ledger"]["kv_mib"] == pytest.approx(95.62 / 8, abs=0.01)
    assert q8["predicted"]["kv_mib"] == pytest.approx(q8["ledger"]["kv_mib"], abs=0.1)
    assert 100 < q8["memory"]["used_mib"] <= q8["memory"]["peak_mib"]
    assert (
        q8["probes"]["chat"]["status"] == census["baseline"]["probes"]["chat"]["status"] == "pass"
    )
    assert arms["b7700"]["identity"]["binary"]["digest"] != q8["identity"]["binary"]["digest"]
    assert arms["too-big"]["memory"]["used_mib"] is None
    assert census["restore"]["state"] == "restored"
    assert census["guard"] == ("user" if lab.service.unit else "process")
    assert census["downtime_s"] > arms["too-big"]["ended_s"]

    assert lab.generates()
    assert [path.read_bytes() for path in own] == before
    assert census["control_arm"] and census["baseline"]["ledger"]["kv_mib"] > 0
    assert inv_json("report") == census


@pytest.mark.optin
def test_fill_slots_has_the_host_fill_every_slot_at_once(lab, declare):
    declare(arms=lab.service.arms, probes=["fill"])
    (arm,) = inv_json("census", "--host", "lab", "--arm", "q8-2x512", "--fill-slots")["arms"]
    fill = arm["probes"]["fill"]
    assert (fill["status"], fill["detail"]) == ("pass", "2 slots at once")
    assert 384 < fill["depth_tokens"] < 512


def test_a_plan_for_the_model_that_a_service_runs_leads_to_a_census_of_it(lab, tmp_path):
    lab.restart()
    shown = inv("plan", "--host", "lab", "--model", model_gguf(), "--seq-len", "1k").stdout
    assert shown.endswith("fleet census --host lab --service chat --want 1x1024\n")
    (namesake := tmp_path / model_gguf().name).write_bytes(model_gguf().read_bytes())
    assert fleet.make_plan(host="lab", model=str(namesake)).served_by is None


def test_skip_failing_goes_on_and_the_operators_command_meets_each_arm(lab, declare):
    declare(command='echo "$FLEET_ARM" "$(curl -sf "$FLEET_URL/health")"')
    census = fleet.run_census(host="lab", arms=["bad KV_CACHE_TYPE=q9", "good"], skip_failing=True)
    assert [arm.name for arm in census.dropped] == ["bad"]
    [good] = census.arms
    assert (good.probes["command"].status, good.probes["command"].detail) == (
        "pass",
        'good {"status":"ok"}',
    )


def test_a_service_that_was_stopped_on_purpose_is_left_stopped(lab, declare):
    lab.require_isolation()
    declare()
    lab.run(lab.command("stop"))
    try:
        census = fleet.run_census(host="lab", arms=["a"])
        assert lab.run(f"{lab.command('is_active')} >/dev/null || echo down") == "down"
    finally:
        lab.restart()
    assert (census.baseline, census.downtime_s, census.arms[0].verdict) == (None, 0, "fits")


def test_a_controller_that_fails_while_it_watches_says_that_the_restore_was_not_seen(lab, declare):
    class Broken(fleet.Progress):
        def outage(self, seconds):
            if seconds is not None:
                raise BrokenPipeError("nobody is reading")

    declare()
    with pytest.raises(fleet.NotRestored, match="nobody is reading"):
        fleet.run_census(host="lab", arms=["a"], progress=Broken())
    (lab.folder / "keep").unlink()
    assert inv_json("attach", "--host", "lab")["restore"]["state"] == "restored"


def test_a_no_at_the_terminal_stops_nothing(lab, declare):
    declare()
    before = list(lab.host_dir.glob("windows/*"))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    argv = [*INV, "census", "--host", "lab", "--arm", "a"]
    done = subprocess.run(argv, stdin=terminal, capture_output=True, text=True, timeout=120)
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    assert done.returncode == 3
    assert (
        "expected" in done.stderr
        and "at worst 15m" in done.stderr
        and "Stop production?" in done.stderr
    )
    assert list(lab.host_dir.glob("windows/*")) == before


def test_old_windows_are_pruned_but_never_an_uncollected_one(lab, declare):
    declare()
    windows = lab.host_dir / "windows"
    old = [windows / f"20000101-0000{n:02}-0" for n in range(KEEP + 3)]
    for folder in old:
        folder.mkdir(parents=True)
        (folder / "state.restored").touch()
        if folder != old[0]:
            (folder / "collected").touch()
    fleet.run_census(host="lab", arms=["a"])
    assert [folder.exists() for folder in old[:3]] == [True, False, False]
    assert len(list(windows.glob("*/collected"))) == KEEP + 1


def test_an_api_key_is_used_on_the_host_and_reaches_no_record(tmp_path, monkeypatch):
    secret = "sk-Very/Secret+1234"
    with own_lab(tmp_path / "lab") as lab:
        monkeypatch.setenv("FLEET_LAB_DIR", str(lab.folder))
        script = lab.home / "serve-chat.sh"
        script.write_text(
            script.read_text().replace("flags=(", 'set -x\nflags=(--api-key "$CHAT_KEY"')
        )
        with (lab.home / "chat.env").open("a") as env:
            env.write(f"CHAT_KEY='{secret}'\n")
        lab.restart()
        with pytest.raises(OSError, match="401"):
            post(lab.port, "/completion", {"prompt": "Hi"})

        done = inv("census", "--host", "lab", "--arm", "a", "--probes", "chat", "--format", "json")

        [arm] = json.loads(done.stdout)["arms"]
        assert (arm["verdict"], arm["probes"]["chat"]["status"]) == ("fits", "pass")
        assert "<secret>" in arm["argv"]
        ours = [*Path(os.environ["FLEET_STATE_DIR"]).rglob("*"), *lab.host_dir.glob("windows/*/*")]
        texts = [path.read_text() for path in ours if path.is_file()]
        assert not [text for text in (*texts, done.stdout, done.stderr) if secret in text]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ((), "--host is required"),
        (("--host", "lap"), "Did you mean 'lab'?"),
        (("--host", "lab", "--service", "chta"), "Did you mean 'chat'?"),
        (("--host", "lab"), "has no arms"),
        (("--host", "lab", "--max-downtime", "soon"), "--max-downtime"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(declare, options, said):
    declare()
    assert said in inv("census", *options, code=2).stderr


def test_a_dry_census_with_no_arms_is_refused_as_the_real_one_is(declare):
    declare()
    assert "has no arms" in inv("--dry", "census", "--host", "lab", code=2).stderr
