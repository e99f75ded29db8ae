"""A tune of real vLLM on the CPU. `./inv test --engine vllm` runs it."""

import json

import pytest

from fleet.lab.assets import MODEL_REPOSITORY
from tests.support.cli import inv, inv_json
from tests.support.lab import own_lab
from tests.support.ports import free_port

LOAD = "concurrency=8 input=16 output=16 requests=8"


@pytest.mark.timeout(3600)
def test_a_vllm_that_runs_one_sequence_at_a_time_is_given_more(tmp_path, private_state, real_vllm):
    hosts = {"lab": {"builtin": True, "engines": {"vllm": {"venv": str(real_vllm)}}}}
    (private_state / "inventory.yaml").write_text(json.dumps({"hosts": hosts}))
    serve = ("serve", "--host", "lab", "--model", MODEL_REPOSITORY, "--name", "m")
    options = ("--port", free_port(), "--context-length", "256", "--slots", 1)
    # On a CPU with no arithmetic for bfloat16, a batch is slower than one sequence after another.
    extra = ("--engine-args=--enforce-eager --dtype float32", "--env", "VLLM_NO_USAGE_STATS=1")
    # No compiler is needed, and one thread does not wait for others on a busy machine.
    for variable in (
        "TORCHDYNAMO_DISABLE=1",
        "OMP_NUM_THREADS=1",
        "VLLM_CPU_OMP_THREADS_BIND=nobind",
    ):
        extra += ("--env", variable)
    with own_lab(tmp_path / "lab") as lab:
        inv_json(*serve, *options, *extra, env=lab.env, timeout=1400)
        tune = ("tune", "--host", "lab", "--service", "m", "--load", LOAD)
        done = inv_json(
            *tune, "--budget", "45m", "--max-downtime", "45m", env=lab.env, timeout=3000
        )
        assert done["recommendation"]["arm"], inv("report", "--verbose", env=lab.env).stdout
        [winner] = [arm for arm in done["arms"] if arm["name"] == done["recommendation"]["arm"]]
        assert winner["requested"]["slots"] > 1
        assert winner["requested"]["context_per_slot"] == 256
        assert done["tuning"]["gain"]["low"] > 1
        assert done["restore"]["state"] == "restored"
        inv("stop", "--host", "lab", "--name", "m", env=lab.env)
