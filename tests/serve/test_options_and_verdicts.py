import json
from dataclasses import fields, replace
from pathlib import Path

import pytest

from fleet.engines import engine_named
from fleet.engines.launcher import EngineOptions
from fleet.errors import BadInput
from fleet.host.exchange import Reply
from fleet.inventory.schema import Install
from fleet.jobs.serve import smoke
from fleet.jobs.serve.job import serve_model
from fleet.jobs.serve.options import ServeOptions, service_name
from fleet.jobs.serve.vacancies import Ports
from fleet.jobs.serve.verdict import after_death
from fleet.records.serving import ServedModel
from fleet.records.shape import Shape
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


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_every_option_makes_a_changed_command_and_no_secret_enters_the_digest():
    plain = ServeOptions("model", "m")
    values = {"env": {"A": "b"}, "secrets": {"A_KEY": "b"}}
    apart = {"shape", "extras", "boot_timeout_s", "max_latency_s", "given", "kept", "drops_key"}
    names = {field.name for field in fields(plain)} - apart
    changed = [replace(plain, **{name: values.get(name, "9")}) for name in names]
    for part in ("shape", "extras"):
        unset = getattr(plain, part)
        changed += [replace(plain, **{part: unset.model_copy(update={n: 9})}) for n, _ in unset]
    installs = {"vllm": Install(venv="/opt")}
    digests = [plain.digest({}), plain.digest(installs), *(one.digest({}) for one in changed)]
    assert len(set(digests)) == len(digests)
    assert replace(plain, secrets={"A_KEY": "other"}).digest({}) in digests
    assert replace(plain, boot_timeout_s=9, max_latency_s=9).digest({}) == digests[0]


def test_the_digest_of_a_command_is_the_one_that_version_1_stored():
    options = ServeOptions(
        "model",
        "m",
        shape=Shape(context_per_slot=512, slots=2, gpu_memory_utilization=0.8),
        extras=EngineOptions(trace=True, gemm_csv=("/t.csv",)),
    )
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
    options = ServeOptions("/models/small.gguf", "small", shape=Shape(context_per_slot=2048))
    assert options.digest({}) == manifest.order


def test_a_real_vllm_death_is_quoted_by_its_cause_and_not_its_last_line():
    plan = ServedModel.model_validate_json(SAMPLE.read_text()).plan.model_copy(
        update={"engine": "vllm"}
    )
    log = recording("vllm-logs/qwen-qwen3-14b--h100-80gb--tp5pp1dp1--8192.FAILED.log").read_text()
    assert "151936 is not divisible by 5" in after_death(plan, "died", log).failure
