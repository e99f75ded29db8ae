"""Real vLLM on the CPU, on two hosts. `./inv test --engine vllm` runs it."""

import pytest

from fleet.jobs.audit.job import run_audit
from fleet.jobs.serve.job import serve_model
from tests.audit.support import codes, said
from tests.serve.support import stop_model
from tests.support.real_engines import checkpoint, torch
from tests.support.sshd import wait_until
from tests.support.wholehost.pair import host_pair

STORY = "Once upon a time, in a small village by the sea, there lived"
OPTIONS = {
    "model": "/opt/checkpoint",
    "name": "m",
    "context_length": 512,
    "engine_args": ["--enforce-eager --dtype float32"],
    "env": [
        *("VLLM_NO_USAGE_STATS=1", "VLLM_CPU_OMP_THREADS_BIND=nobind", "OMP_NUM_THREADS=1"),
        "TORCHDYNAMO_DISABLE=1",  # The hosts have no compiler.
    ],
}
# The CPU build of 0.32.0 never makes the buffer that later stages receive into.
UNMADE = "        assert self.intermediate_tensors is not None\n"
MADE = """\
        if self.intermediate_tensors is None:
            self.intermediate_tensors = self.model.make_empty_intermediate_tensors(
                self.max_num_tokens, self.model_config.dtype, self.device)
"""


def binds(venv, folder):
    """Its files, with that one mended."""
    (runner,) = venv.glob("lib/python*/site-packages/vllm/v1/worker/gpu_model_runner.py")
    (folder / "runner.py").write_text(runner.read_text().replace(UNMADE, MADE, 1))
    return [venv, torch(), f"{folder}/runner.py:{runner}", f"{checkpoint()}:/opt/checkpoint"]


@pytest.mark.timeout(3600)
def test_two_ranks_give_one_nodes_text_and_recover_from_kills_and_power_cuts(
    tmp_path, private_state, real_vllm
):
    with host_pair(tmp_path, binds(real_vllm, tmp_path)) as pair:
        for host in pair.hosts.values():
            host.run("chmod 755 /root")
        pair.inventory(private_state / "inventory.yaml", {"venv": str(real_vllm)})
        alone = serve_model(host="a", **OPTIONS)
        assert (alone.failure, alone.log_tail) == (None, ())
        text = pair.ask(STORY, tokens=32, seconds=120)
        assert len(text) > 80

        spread = serve_model(host=["a", "b"], **OPTIONS)
        assert (spread.failure, spread.log_tail) == (None, ())
        assert (spread.outcome, spread.pipeline_parallel) == ("replaced", 2)
        assert pair.ask(STORY, tokens=32, seconds=120) == text
        assert codes(run_audit(host="a", timeout="2m").hosts[0]) == set()

        before = pair.pids()
        pair.b.run("systemctl kill --signal=KILL fleet-serve-m")
        wait_until(lambda: pair.pids()[0] not in (0, before[0]), "the first rank to follow")
        assert wait_until(lambda: pair.ask(STORY, tokens=32, seconds=120), "recovery", 600) == text
        (audit,) = run_audit(host="a", timeout="2m").hosts
        assert "rank 1 on b ended" in said(audit, "rank-restarted")

        for name in pair.hosts:
            pair.cut_power(name)
            pair.connect()
            assert wait_until(lambda: pair.ask(STORY, tokens=32, seconds=30), name, 900) == text

        stop_model(host="a", name="m")
        assert pair.traces() == []
        assert [h.run("pgrep -fi '[v]llm'", check=False) for h in pair.hosts.values()] == ["", ""]
