"""Censuses and promotions on services as people really write them."""

import os
from pathlib import Path

import pytest

import fleet
from fleet.lab.assets import llama_build, model_gguf
from tests.support.cli import inv, inv_json
from tests.support.lab import own_lab, post
from tests.support.programs import require

LAUNCH = 'exec "$LLAMA_BIN" "${flags[@]}" >"$LOG_FILE" 2>&1'
ARMS = ["small CTX_SIZE=256", "huge CTX_SIZE=8388608"]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """These tests change production, so each has a lab of its own."""
    with own_lab(tmp_path / "lab") as own:
        monkeypatch.setenv("FLEET_LAB_DIR", str(own.folder))
        yield own


def edit(lab, name, old, new):
    text = (lab.home / name).read_text()
    assert old in text
    (lab.home / name).write_text(text.replace(old, new))


def census(*arms):
    done = fleet.run_census(host="lab", arms=arms or ARMS, boot_timeout="2m")
    assert (done.restore.state, done.cut_short) == ("restored", None)
    return done


def verdicts(done):
    return [arm.verdict for arm in done.arms]


def test_a_restart_loop_with_relative_paths_a_fixed_log_and_a_plain_word_for_a_key(lab, declare):
    lab.require_manager()
    (lab.home / "app").mkdir()
    (lab.home / "app" / "build").symlink_to(llama_build(9222))
    loop = 'while :; do ./build/bin/llama-server "${flags[@]}" >~/fixed.log 2>&1 || sleep 1; done'
    edit(lab, "serve-chat.sh", LAUNCH, f"cd ~/app\n{loop}")
    edit(lab, "chat.env", "LLAMA_BIN=", "MODEL_KEY=SmolLM2\nUNUSED=")
    edit(lab, "chat.env", 'LOG_FILE="$HOME/chat.log"', "")
    lab.restart()
    before = (lab.home / "fixed.log").read_text().splitlines()
    declare()

    done = census()

    assert verdicts(done) == ["fits", "no_fit"]
    assert done.arms[1].ended_s - done.arms[1].started_s < 100, "it waited for the boot timeout"
    kept = Path(os.environ["FLEET_STATE_DIR"], "census", done.run_id, "evidence", "production.log")
    assert kept.read_text().splitlines()[0] in before


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("pkill", "pkill llama-server"),
        ("fuser", 'F=$HOME/bin/fuser; "$F" -k /dev/nvidia0 || :'),
        ("fuser", '. "$HOME/free.sh"'),
    ],
)
def test_an_arm_ends_nothing_by_name_even_on_a_path_of_its_own(lab, declare, name, line):
    (lab.home / "bin").mkdir()
    # An arm's own writes would not be seen here, so a call ends its script instead.
    called = '[ -z "$FLEET_RUN" ] || kill $PPID\necho "$PORT" >>~/killed'
    (lab.home / "bin" / name).write_text(f"#!/bin/sh\n{called}\n")
    (lab.home / "bin" / name).chmod(0o755)
    (lab.home / "free.sh").write_text("fuser -k /dev/nvidia0 || :\n")
    edit(lab, "serve-chat.sh", "flags=(", f"export PORT PATH=~/bin:$PATH\n{line}\nflags=(")
    declare()
    done = census("a")
    assert (lab.home / "killed").read_text().split() == [str(lab.port)]
    assert verdicts(done) == ["fits"]
    assert any(f"calls {name}" in warning for warning in done.warnings)


@pytest.mark.parametrize("finder", ["pgrep", "ps"])
def test_a_script_that_kills_what_it_finds_by_name_is_refused(lab, declare, finder):
    edit(lab, "serve-chat.sh", "flags=(", f"kill $({finder} no-such-server) || true\nflags=(")
    declare()
    problems = inv_json("preflight", "--host", "lab", "--arm", "a", code=3)["problems"]
    assert any(f"kill what {finder} finds" in problem["message"] for problem in problems)


@pytest.mark.parametrize(
    "is_active", ["pgrep -f 'llama-server.*--port {port}'", 'kill -0 "$(cat ~/server.pid)"', "true"]
)
@pytest.mark.optin
def test_an_is_active_that_is_easily_fooled_still_ends_with_production_up(lab, declare, is_active):
    require("pgrep")
    edit(lab, "serve-chat.sh", "flags=(", "echo $$ >~/server.pid\nflags=(")
    lab.restart()
    commands = {verb: lab.command(verb) for verb in ("start", "stop")}
    declare(unit=None, scope=None, is_active=is_active.format(port=lab.port), **commands)
    assert verdicts(census("a")) == ["fits"]
    assert lab.generates()


def test_a_reverted_promotion_is_not_proved_by_the_server_that_it_rejected(lab, declare):
    lab.require_manager()
    lying = "[[ $PARALLEL == 1 || -v FLEET_RUN || ! -v INVOCATION_ID ]] || CTX_SIZE=1024\nflags=("
    edit(lab, "serve-chat.sh", "flags=(", lying)
    declare(
        unit=None,
        scope=None,
        start="systemctl --user start lab-chat",
        stop="(sleep 2; systemctl --user stop lab-chat) >/dev/null 2>&1 &",
        is_active="systemctl --user is-active lab-chat",
    )
    census("two PARALLEL=2")
    assert inv_json("promote", "--host", "lab", "--arm", "two", code=4)["state"] == "reverted"
    assert len(post(lab.port, "/slots")) == 1


@pytest.mark.optin
def test_a_wrapper_in_the_unit_keeps_its_own_flags_in_an_arm_and_in_a_promotion(lab, declare):
    lab.require_manager()
    cpu = min(os.sched_getaffinity(0))
    server = f"{llama_build(9222)}/bin/llama-server -m {model_gguf()} --port {lab.port}"
    unit = f"[Service]\nExecStart=taskset -c {cpu} {server} -t 1 -c 512 -np 1\n"
    (lab.home / ".config/systemd/user/lab-chat.service").write_text(unit)
    lab.restart()
    declare(script=None, env_file=None, env_file_var=None)
    [arm] = census("small CTX_SIZE=256").arms
    assert (arm.verdict, arm.served.context_per_slot) == ("fits", 256)
    assert (
        f"+ExecStart=taskset -c {cpu} " in inv("promote", "--host", "lab", "--arm", "small").stdout
    )
    assert post(lab.port, "/slots")[0]["n_ctx"] == 256


@pytest.mark.optin
def test_a_promotion_gives_what_was_measured_where_the_env_file_derives_a_value(lab, declare):
    edit(
        lab,
        "chat.env",
        "CTX_SIZE=512\nPARALLEL=1",
        ": ${PARALLEL:=1}\nCTX_SIZE=$((512 * PARALLEL))",
    )
    declare()
    [arm] = census("two PARALLEL=2").arms
    inv("promote", "--host", "lab", "--arm", "two")
    assert [slot["n_ctx"] for slot in post(lab.port, "/slots")] == [arm.served.context_per_slot] * 2
