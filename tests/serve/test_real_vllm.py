"""Real vLLM on the CPU, with a real download. `./inv test --engine vllm` runs it."""

import json
import subprocess
from pathlib import Path

import pytest

from fleet.engines.flags import flags_in_help
from fleet.lab.assets import MODEL_REPOSITORY
from tests.support.cli import inv, inv_json
from tests.support.lab import own_lab
from tests.support.ports import free_port
from tests.support.real_engines.recorded import KEY, converse, record


@pytest.mark.timeout(1500)
def test_real_vllm_serves_a_model_from_the_hub(tmp_path, private_state, real_vllm):
    hosts = {"lab": {"builtin": True, "engines": {"vllm": {"venv": str(real_vllm)}}}}
    (private_state / "inventory.yaml").write_text(json.dumps({"hosts": hosts}))
    serve = ("serve", "--host", "lab", "--model", MODEL_REPOSITORY, "--name", "m")
    options = ("--port", free_port(), "--context-length", "2k", "--no-cors", "--trace")
    extra = ("--engine-args=--enforce-eager", "--env", "VLLM_NO_USAGE_STATS=1")
    (tmp_path / "key").write_text(KEY)
    extra += ("--api-key-file", tmp_path / "key")
    usage = subprocess.check_output([real_vllm / "bin/vllm", "serve", "--help=all"], text=True)
    with own_lab(tmp_path / "lab") as lab:
        result = inv_json(*serve, *options, *extra, env=lab.env, timeout=1400)
        assert (result["engine"], result["quantization"]) == ("vllm", "BF16")
        assert (result["smoke"]["status"], result["context_length"]) == ("pass", 2048)
        assert result["kv_capacity_tokens"] >= 2048
        assert result["download_mib"] > 250
        replies, log = converse("vllm", result["port"]), Path(result["log"]).read_text()
        record("vllm", replies, tmp_path, log=log.splitlines(), flags=sorted(flags_in_help(usage)))
        assert inv_json(*serve, *options, *extra, env=lab.env)["outcome"] == "unchanged"
        inv("stop", "--host", "lab", "--name", "m", env=lab.env)
