"""What serve asks of the newest engines. Models, cards and builds are synthetic."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fleet.engines import engine_named
from fleet.engines.launcher import Build, EngineOptions, ServerSpec
from fleet.errors import BadInput, Refused
from fleet.host.command import Command, Outcome
from fleet.host.gpus import GpuSurvey
from fleet.jobs.serve.gate import EngineChecker
from fleet.jobs.serve.installed import InstalledEngine
from fleet.models.reader import read_model
from tests.serve.support import flag
from tests.serve.test_choices import LARGE, choose, gguf, gpu, options_of
from tests.support.architectures import Size
from tests.support.engines import run

DENSE = {
    "model_type": "qwen3",
    "architectures": ["Qwen3ForCausalLM"],
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 24,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "head_dim": 128,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
    "max_position_embeddings": 32768,
}
HYBRID = DENSE | {
    "model_type": "qwen3_next",
    "architectures": ["Qwen3NextForCausalLM"],
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "full_attention_interval": 4,
}


def checkpoint(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return replace(read_model(str(folder / "config.json")), format="safetensors")


def words(chosen, model, program="x", **asked):
    fit, places = chosen.fit, ("127.0.0.1", 8000, 9000, "/state")
    given = (EngineOptions(**asked), asked.get("slots"))
    spec = ServerSpec(
        program, chosen.build, model, "/m", "m", fit.devices, fit.shape, 0, *places, *given
    )
    return chosen.engine.launcher.launch(spec).words


@pytest.mark.parametrize(("engine", "card"), [("vllm", "H100"), ("atom", "MI300X")])
@pytest.mark.parametrize(("asked", "count"), [({}, 32), ({"slots": 3}, 3)])
def test_a_recurrent_model_gets_the_sequences_that_were_planned(
    tmp_path, engine, card, asked, count
):
    model = checkpoint(tmp_path, HYBRID)
    chosen = choose(model, card, engine=engine, asked=asked)
    assert flag(words(chosen, model, **asked), "--max-num-seqs") == str(count)
    state, one = (f.footprint.devices[0].state for f in (chosen.fit, chosen.fit.having(slots=1)))
    assert state == pytest.approx(count * one) and one > 0


def test_another_model_keeps_the_engines_own_number(tmp_path):
    model = checkpoint(tmp_path, DENSE)
    assert "--max-num-seqs" not in words(choose(model, "H100"), model)


@pytest.mark.parametrize(("capability", "kinds"), [("7.5", (None,)), ("8.0", (None, "fp8"))])
def test_a_t4_is_offered_no_fp8_cache(tmp_path, capability, kinds):
    model = checkpoint(tmp_path, DENSE)
    chosen = choose(model, (gpu(architecture=capability),))
    assert chosen.engine.launcher.cache_types(model, chosen.fit.devices[0]) == kinds


@pytest.mark.parametrize(("version", "name"), [("0.20.1", "fp8"), ("0.35.0", "fp8_per_tensor")])
def test_fp8_weights_go_by_the_name_of_the_hosts_version(tmp_path, version, name):
    said = Outcome(0, f"torch 2.13.0+cu130\nvllm {version}\n")
    build, model = (
        engine_named("vllm").launcher.read_build({"torch": said}),
        checkpoint(tmp_path, DENSE),
    )
    assert (
        flag(words(choose(model, "H100", build=build, quant="fp8"), model), "--quantization")
        == name
    )


def test_llama_gets_its_verb_and_no_cors_only_where_the_build_can(tmp_path):
    model, asked = gguf(tmp_path, Size()), {"no_cors": True}
    argv = words(choose(model, "H100", asked=asked), model, "/bin/llama", **asked)
    assert (argv[:2], flag(argv, "--cors-origins")) == (("/bin/llama", "serve"), "localhost")
    assert words(choose(model, "H100"), model, "/bin/llama-server")[1] == "--model"
    assert choose(model, "H100", asked=asked, build=Build()).engine.name == "apr"
    with pytest.raises(BadInput, match="no equivalent of --no-cors"):
        choose(model, "H100", asked=asked, build=Build(), engine="llamacpp")


@pytest.mark.parametrize(
    ("content", "help_text", "placed"),
    [
        (b"\x7fELF cpu only", "--gpu", "--no-gpu"),
        (b"\x7fELF\0libcuda.so.1\0", "--gpu", "--gpu"),
        (b"\x7fELF\0libcuda.so.1\0", "--gpu-layers <N>", "--gpu-layers"),
        (b"#!/bin/sh\n", "--gpu", "--gpu"),
    ],
)
def test_apr_is_given_a_gpu_only_if_it_may_have_cuda(tmp_path, content, help_text, placed):
    launcher, program, model = (
        engine_named("apr").launcher,
        tmp_path / "apr",
        gguf(tmp_path, Size()),
    )
    program.write_bytes(content)
    program.chmod(0o755)
    cuda = run(Command(launcher.probes(str(program), None, ())["cuda"]))
    build = launcher.read_build(
        {"help": Outcome(0, "run"), "flags": Outcome(0, help_text), "cuda": cuda}
    )
    argv = words(choose(model, "H100", engine="apr", build=build), model)
    assert [word for word in argv if "gpu" in word] == [placed]


def test_layers_left_on_the_host_come_out_of_a_unified_pool(tmp_path):
    model, small = gguf(tmp_path, LARGE), {"total_mib": 16000, "free_mib": 16000}
    assert choose(model, (gpu(**small),), engine="llamacpp").fit.shape.gpu_layers
    with pytest.raises(Refused, match="cannot be served"):
        choose(model, (gpu(unified=True, **small),), engine="llamacpp")


@pytest.mark.parametrize(("free", "lists"), [(350, False), (9000, True)])
def test_a_replacement_lists_devices_only_where_the_old_model_leaves_room(monkeypatch, free, lists):
    asked = []

    def record(_, checks):
        asked.extend(word for check in checks for word in check.argv)
        return SimpleNamespace(outcomes=lambda named: dict.fromkeys(named, Outcome(0, "")))

    monkeypatch.setattr("fleet.jobs.serve.gate.run_checks", record)
    operator = SimpleNamespace(account=SimpleNamespace(path="/bin", home="/", selinux=False))
    checker = EngineChecker(
        operator, options_of({}), GpuSurvey(gpus=[gpu(free_mib=free)]), [gpu()], None
    )
    checker.read_build(InstalledEngine(engine_named("llamacpp"), "/bin/llama-server"))
    assert ("--help" in asked, "--list-devices" in asked) == (True, lists)
