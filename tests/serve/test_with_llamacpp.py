"""Real sshd, systemd, llama-server and SmolLM2. Only the GPUs of the last tests are stand-ins."""

import json
import subprocess

import pytest

from fleet.errors import Refused
from fleet.inventory import load
from fleet.lab.assets import MODEL_REPOSITORY, llama_build, model_gguf
from tests.serve.support import flag
from tests.standins.gpus import StandinGpus
from tests.support.cli import inv, inv_json
from tests.support.lab import generates

ONE_THREAD = ("--engine-args", "--threads 1")


@pytest.mark.optin
def test_the_lab_serves_a_hub_name_and_every_other_job_works_on_it(bench):
    port, lab = bench.port, ("--host", "lab")
    serve = ("serve", *lab, "--model", MODEL_REPOSITORY, "--port", port, *ONE_THREAD)
    first = inv_json(*serve)
    name = first["name"]
    assert (first["engine"], first["gpus"], first["tensor_parallel"]) == ("llamacpp", [], 1)
    assert (first["quantization"], first["gemm_backend"]) == ("Q8_0", None)
    assert (first["context_length"], first["smoke"]["status"]) == (8192, "pass")
    assert first["url"] == f"http://127.0.0.1:{port}"
    assert "lossy" in first["warnings"][0]
    tried = subprocess.run(first["curl"], shell=True, capture_output=True, check=True, timeout=60)
    assert "Paris" in json.loads(tried.stdout)["choices"][0]["text"]

    pid, written = bench.show("MainPID", name), bench.lab.inventory_path.stat().st_mtime_ns
    assert "Nothing was changed" in inv(*serve).stdout
    assert (bench.show("MainPID", name), bench.lab.inventory_path.stat().st_mtime_ns) == (
        pid,
        written,
    )

    arm = ("--service", name, "--arm", "short --ctx-size=512", "--probes", "none")
    (measured,) = inv_json("census", *lab, *arm)["arms"]
    assert (measured["verdict"], measured["served"]["context_per_slot"]) == ("fits", 512)
    inv("promote", *lab, "--service", name, "--arm", "short")
    assert "512" in bench.process("cmdline", name)

    second = inv_json(*serve, "--context-length", "1k", "--slots", "2", "--kv-type", "q8_0")
    assert (second["outcome"], second["context_length"], second["slots"]) == ("replaced", 1024, 2)
    assert load(bench.lab.inventory_path).host("lab").services[name].context_per_slot == 1024
    (audited,) = inv_json("audit", *lab, "--quick", code=None)["hosts"]
    assert [service["name"] for service in audited["services"]] == ["chat", name]
    assert not [finding for finding in audited["findings"] if finding["severity"] == "critical"]

    inv("stop", *lab, "--name", name)
    assert (bench.traces(), generates(port), bench.lab.generates()) == ([], False, True)
    assert list(load(bench.lab.inventory_path).host("lab").services) == ["chat"]


@pytest.mark.parametrize("build", [5649, pytest.param(7700, marks=pytest.mark.optin)])
def test_an_older_build_gets_a_gguf_in_its_own_spelling(bench, build):
    bench.declare(llamacpp={"binary": str(llama_build(build) / "bin/llama-server")})
    options = {"kv_type": "q8_0", "context_length": 500, "batch": True, "no_metrics": True}
    result = bench.serve(model_gguf(), engine_args=["--threads 1"], **options)
    assert (result.smoke.status, result.slots, result.context_length) == ("pass", 4, 512)
    assert ("--fit" in result.argv, "on" in result.argv) == (build == 7700, build == 7700)


def test_a_dead_boot_is_quoted_with_its_real_cause(bench):
    missing = bench.lab.home / "no-such-adapter.gguf"
    result = bench.serve(model_gguf(), context_length=256, engine_args=[f"--lora {missing}"])
    assert result.outcome == "withdrawn"
    assert "died while it booted" in result.failure
    assert "no-such-adapter" in result.failure


def test_real_nonsense_fails_the_smoke_test(bench):
    args = ["--threads 1 --override-kv llama.attention.layer_norm_rms_epsilon=float:1000"]
    result = bench.serve(model_gguf(), context_length=256, engine_args=args)
    assert (result.outcome, result.smoke.status) == ("withdrawn", "fail")


def test_a_build_without_gpu_support_says_so_and_gpu_refuses_it(bench):
    StandinGpus(bench.tools, "RTX4090", 1)
    result = bench.serve(model_gguf(), dry=True)
    assert (result.gpus, result.env["CUDA_VISIBLE_DEVICES"]) == ((), "")
    assert "cannot use the host's GPUs" in result.warnings[0]
    with pytest.raises(Refused, match="cannot run on the host's GPUs"):
        bench.serve(model_gguf(), gpu=True)


def with_devices(bench, listing):
    """The real server, but for its list of devices, which is this bash."""
    StandinGpus(bench.tools, "RTX4090", 2).add_process(0, 4242, 9000)
    wrapper = bench.tools / "llama-server"
    wrapper.write_text(
        f'#!/bin/bash\n[[ $1 == --list-* ]] || exec {llama_build(9222)}/bin/llama-server "$@"\n'
        f'echo "Available devices:"; printf "  %s: Card (9 MiB, 9 MiB free)\\n" {listing}\n'
    )
    wrapper.chmod(0o755)
    bench.declare()


def test_a_cuda_build_is_held_to_the_free_card(bench):
    with_devices(bench, "$(printf 'CUDA%s ' ${CUDA_VISIBLE_DEVICES//,/ })")
    result = bench.serve(model_gguf(), dry=True)
    assert ([gpu.index for gpu in result.gpus], result.env["CUDA_VISIBLE_DEVICES"]) == ([1], "1")
    assert (flag(result.argv, "--n-gpu-layers"), flag(result.argv, "--ctx-size")) == (
        "999",
        "32768",
    )
    assert (result.slots, result.context_length) == (4, 8192)


def test_a_build_that_ignores_the_mask_is_refused(bench):
    with_devices(bench, "Vulkan0 Vulkan1")
    with pytest.raises(Refused, match="might take another workload's"):
        bench.serve(model_gguf())
