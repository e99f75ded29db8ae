"""The lab's model neither calls tools nor sees, so its arms here are a scripted stand-in."""

import json
import shlex
import sys

import pytest

from tests.standins import chat_server
from tests.support.cli import inv, inv_json
from tests.support.engines import llama_binary

STAND_IN = """#!/bin/bash
[[ " $* " == *" --jinja "* && " $* " != *" --version "* ]] || exec {real} "$@"
exec {python} {server} "$@" --alias {mode}
"""
COMMAND = """curl -fsS --noproxy '*' "$FLEET_URL/v1/models" | grep -o good"""


def stand_in(folder, mode):
    """The real binary answers the flag gate."""
    program = folder / mode / "llama-server"
    program.parent.mkdir()
    paths = {"real": llama_binary(9222), "python": sys.executable, "server": chat_server.__file__}
    program.write_text(STAND_IN.format(mode=mode, **{k: shlex.quote(v) for k, v in paths.items()}))
    program.chmod(0o755)
    return str(program)


@pytest.mark.optin
def test_the_host_puts_every_question_and_the_report_tells_the_answers_apart(lab, tmp_path):
    projector = tmp_path / "mmproj.gguf"
    projector.write_text("stand-in")
    modes = ("good", "object", "blind", "hang-up")
    service = lab.service.model_dump(mode="json", exclude_defaults=True) | {
        "probes": ["tools", "vision"],
        "prompts": {
            "own": {"prompt": "Capital of France? '$(x)'", "expect": "paris", "max_tokens": 16}
        },
        "command": COMMAND,
        "arms": {
            mode: {"LLAMA_BIN": stand_in(tmp_path, mode), "LLAMA_ARG_MMPROJ": str(projector)}
            for mode in modes
        },
    }
    inventory = tmp_path / "inventory.yaml"
    inventory.write_text(
        json.dumps({"hosts": {"lab": {"builtin": True, "services": {"chat": service}}}})
    )

    record = inv_json("census", "--host", "lab", "--inventory", inventory)

    outcomes = {
        arm["name"]: {
            name: probe["code"] or probe["status"] for name, probe in arm["probes"].items()
        }
        for arm in record["arms"]
    }
    assert outcomes == {
        "good": {"tools": "pass", "vision": "pass", "prompts": "pass", "command": "pass"},
        "object": {"tools": "object", "vision": "pass", "prompts": "pass", "command": "exit"},
        "blind": {"tools": "pass", "vision": "wrong", "prompts": "pass", "command": "exit"},
        "hang-up": {"tools": "error", "vision": "error", "prompts": "error", "command": "exit"},
    }
    assert record["baseline"]["probes"]["vision"]["detail"] == "no projector"
    assert record["recommendation"]["arm"] == "good"
    assert "blind: shown blue, it said 'Red'" in inv("report").stdout
    assert record["restore"]["state"] == "restored" and lab.generates()
