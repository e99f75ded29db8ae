import json
from pathlib import Path

import pytest

from fleet.engines import engine_named
from fleet.errors import BadInput
from fleet.host.exchange import Reply
from fleet.inventory.schema import Install
from fleet.jobs.serve import smoke
from fleet.jobs.serve.job import serve_model
from fleet.jobs.serve.options import ServeOptions, StoredServeOptions, service_name
from fleet.jobs.serve.vacancies import Ports
from fleet.jobs.serve.verdict import after_death
from fleet.records.serving import ServedModel
from tests.support.recordings import recording

SAMPLE = Path(__file__).parents[1] / "samples/served-v1.json"
STORY = " an old fisherman who mended nets for his neighbours and told stories about the reef"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"port": "70000"}, "--port"),
        ({"port": "8\u0660"}, "--port"),
        ({"context_length": "lots"}, "--context-length"),
        ({"context_length": 0}, "--context-length"),
        ({"bind": "a;b"}, "--bind"),
        ({"name": "../x"}, "--name"),
        ({"name": "a\nb"}, "--name"),
        ({"engine": "tgi"}, "no engine"),
        ({"gpus": "0,,x"}, "--gpus"),
        ({"gpus": "0", "tensor_parallel": 2}, "--tensor-parallel"),
        ({"gpu": True, "no_gpu": True}, "both"),
        ({"backend": "cuda", "no_gpu": True}, "both"),
        ({"backend": "metal"}, "--backend"),
        ({"gemm": "ck"}, "--gemm"),
        ({"gpu_memory_utilization": "90"}, "share"),
        ({"no_fp8_cache": True, "kv_type": "fp8"}, "contradicts"),
        ({"engine_args": ["'open"]}, "--engine-args"),
        ({"engine_args": ["--api_key=hunter2"]}, "--api-key-file"),
        ({"env": ["hunter2 x"]}, "--env"),
        ({"env": ["A=\0"]}, "NUL"),
        ({"env": ["A=\udcff"]}, "UTF-8"),
        ({"env": ["FLEET_NEVER_SET"]}, "not set"),
        ({"env": ["HIP_VISIBLE_DEVICES=0"]}, "--gpus"),
        ({"api_key_file": "key"}, "absolute"),
        ({"boot_timeout": "soon"}, "--boot-timeout"),
    ],
)
def test_a_bad_option_is_named_before_any_host_is_reached(monkeypatch, options, complaint):
    monkeypatch.setattr("fleet.jobs.serve.job.open_site", None)
    with pytest.raises(BadInput, match=complaint) as error:
        serve_model(host="lab", model="m.gguf", **options)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("args", [["-c", "9"], ["--ctx_size=9"]])
def test_a_flag_that_fleet_sets_points_to_its_option(args):
    with pytest.raises(BadInput, match="Use --context-length"):
        engine_named("llamacpp").launcher.check_arguments(args)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("deepseek-ai/DeepSeek-R1", "deepseek-r1"),
        ("hf://org/Repo-GGUF:Q4_K_M", "repo-gguf-q4_k_m"),
        ("/m/Big-00001-of-00003.gguf", "big"),
        ("/m/模型/", "model"),
        ("../..", "model"),
    ],
)
def test_the_default_name_is_safe_in_a_unit_and_a_path(model, name):
    assert service_name(None, model) == name


@pytest.mark.parametrize(
    ("own", "listening", "asked", "chosen"),
    [
        ((), (), None, (8000, 9000)),
        ((), (8000, 9001), None, (8001, 9002)),
        ((), (), 24000, (24000, 25000)),
        ((), (), 65535, (65535, 64535)),
        ((8005, 9000), (8005, 9000), None, (8005, 9000)),
    ],
)
def test_the_spare_port_follows_the_servers_and_a_replacement_keeps_both(
    own, listening, asked, chosen
):
    assert Ports(own, listening, {}).choose(asked) == chosen


EVERY_OPTION = {
    "model": "a/b", "engine": "vllm", "name": "n", "port": "8001", "bind": "0.0.0.0",
    "api_key_file": "/k", "context_length": "8k", "gpus": "0,1", "tensor_parallel": "2",
    "pipeline_parallel": "2", "interface": "eth1", "quant": "fp8", "kv_type": "q8_0", "slots": "3",
    "gpu_layers": "9", "gpu_memory_utilization": "0.8", "gemm": "asm", "gemm_csv": ["/t.csv"],
    "gpu": True, "backend": "cuda", "batch": True, "no_cors": True, "no_metrics": True,
    "trace": True, "trace_level": "layer", "profile": True, "otlp_endpoint": "collector",
    "no_fp8_cache": True, "engine_args": ["-x 1"], "env": ["A=b", "A_KEY=c"], "scope": "user",
    "models_dir": "/m", "boot_timeout": "9m", "max_latency": "9s",
}  # fmt: skip


def test_every_stored_option_makes_a_changed_command_and_no_secret_enters_the_digest():
    def digest(installs=None, **given):
        return ServeOptions(**{"model": "m", **given}).digest(installs or {})

    changes = {**EVERY_OPTION, "no_gpu": True, "task": "embed"}
    assert set(changes) == set(StoredServeOptions.declared)
    limits = {key: changes.pop(key) for key in ("boot_timeout", "max_latency")}
    digests = [digest(), digest({"vllm": Install(venv="/opt")}), digest(env=["A=b"])]
    digests += [digest(**{key: given}) for key, given in changes.items()]
    assert len(set(digests)) == len(digests)
    assert digest(env=["A_KEY=one"]) == digest(env=["A_KEY=other"]) != digest()
    assert digest(**limits) == digest()


def test_the_digest_and_the_stored_options_are_those_of_the_second_release():
    options = ServeOptions(host=["a", "b"], yes=True, **EVERY_OPTION).on_hosts(["a", "b"])
    assert options.stored == {**EVERY_OPTION, "env": ["A=b"]}
    assert options.digest({"vllm": Install(venv="/opt")}) == (
        "a5ab1d5bb5c4e9a6388c22098caefa48223d3e00a0f0a7897f32958cb1546f23"
    )


def test_the_digest_of_a_command_is_the_one_that_version_1_stored():
    shape = {"context_length": 512, "slots": 2, "gpu_memory_utilization": 0.8}
    options = ServeOptions(model="model", name="m", trace=True, gemm_csv=["/t.csv"], **shape)
    assert options.digest({"vllm": Install(venv="/opt")}) == (
        "ed9610586e6070fd6ef40f91c4d79ce5f473dd9c2b7057c0ccf5d0d96a1a3aa9"
    )


def judged(known=(" Paris.", " 7, 8", " Thursday"), story=STORY, tokens=32, seconds=1.0, **other):
    def reply(text, count):
        body = {"choices": [{"text": text}], "usage": {"completion_tokens": count}}
        return Reply(200, json.dumps(body), seconds)

    replies = {f"known-{number}": reply(text, 4) for number, text in enumerate(known)}
    return smoke.judge(
        engine_named("vllm").api, replies | {"story": reply(story, tokens)} | other, 30
    )


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({}, None),
        ({"known": (" ________________.", " 7", " thursday")}, None),
        ({"known": (" Rome.", " 9", " Thursday")}, "2 of 3 known answers are wrong"),
        ({"known": (" Paris" + "!" * 20, " 7", " Thursday")}, "garbage"),
        ({"story": " \ufffd的\ufffd\x01 ab"}, "garbage"),
        ({"story": ""}, "garbage"),
        ({"story": " by the old sea" * 8}, "a loop"),
        ({"tokens": 31}, "31 tokens where 32"),
        ({"tokens": 8192}, "8192 tokens where 32"),
        ({"tokens": None}, "an unknown number"),
        ({"seconds": 31.0}, "took 31s"),
        ({"known-1": Reply(500, '{"error": "boom"}')}, "HTTP 500: boom"),
        ({"known-0": Reply(None, "", timed_out=True)}, "no reply in time"),
    ],
)
def test_the_smoke_test_passes_only_sense_of_the_right_length_in_time(changes, problem):
    result = judged(**changes)
    assert result.status == ("fail" if problem else "pass")
    assert (problem or "") in (result.problem or "")


def test_a_version_1_manifest_still_opens_and_the_same_command_still_matches_it():
    manifest = ServedModel.model_validate_json(SAMPLE.read_text())
    assert (manifest.plan.engine, manifest.ports, manifest.secrets) == ("llamacpp", (8000,), None)
    options = ServeOptions(model="/models/small.gguf", name="small", context_length=2048)
    assert options.digest({}) == manifest.options_digest


def test_a_real_vllm_death_is_quoted_by_its_cause_and_not_its_last_line():
    plan = ServedModel.model_validate_json(SAMPLE.read_text()).plan.model_copy(
        update={"engine": "vllm"}
    )
    log = recording("vllm-logs/qwen-qwen3-14b--h100-80gb--tp5pp1dp1--8192.FAILED.log").read_text()
    assert "151936 is not divisible by 5" in after_death(plan, "died", log).failure
