"""The planner against real builds of llama.cpp."""

import re
import subprocess

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fleet.capacity.fit import fit_on
from fleet.capacity.hardware import main_memory
from fleet.capacity.predict import Predictor, predicted
from fleet.engines import engine_named
from fleet.engines.memory import PlannedShape
from fleet.host.command import Command
from fleet.host.local import LocalHost
from fleet.lab.assets import llama_build, model_gguf
from fleet.models.reader import read_model
from fleet.models.recipes import requantized
from fleet.quantities import MIB
from tests.support.architectures import ARCHITECTURES, Size, sparse_model
from tests.support.engines import NEWEST, ledger_env, llama_binary
from tests.support.ports import free_port
from tests.support.sshd import wait_until

LLAMA = engine_named("llamacpp")
RAM = [main_memory(2**20, 2**20)]

sizes = st.builds(
    Size,
    layers=st.integers(6, 40),
    heads=st.sampled_from([8, 16, 32]),
    kv_heads=st.sampled_from([1, 2, 4, 8]),
    head=st.sampled_from([64, 128]),
    wide=st.sampled_from([768, 2048, 5632]),
    vocabulary=st.sampled_from([4096, 32000]),
    window=st.sampled_from([128, 1000, 4096]),
    experts=st.sampled_from([4, 16]),
    tied=st.booleans(),
    kind=st.sampled_from(["F16", "Q8_0", "Q6_K", "Q4_K", "IQ4_XS", "MXFP4"]),
)
requests = st.builds(
    PlannedShape,
    context_per_slot=st.integers(600, 40_000),
    slots=st.integers(1, 5),
    kv_type=st.sampled_from(["f16", "q8_0", "q4_0", "f32", "q5_1"]),
    micro_batch=st.sampled_from([128, 512]),
    flash_attention=st.booleans(),
    swa_full=st.booleans(),
).filter(lambda request: request.flash_attention or request.kv_type.startswith("f"))


def flags(request):
    total = request.context_per_slot * request.slots
    words = f"-c {total} -np {request.slots} -ctk {request.kv_type} -ctv {request.kv_type}"
    return [*words.split(), "-t", "1"]


def tool(name, *args):
    argv = [llama_build(9222) / "bin" / name, *args]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-2000:]
    return done


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@settings(max_examples=8, phases=[Phase.generate])
@given(size=sizes, shape=requests)
def test_weights_cache_and_state_equal_llama_fit_params(tmp_path, architecture, size, shape):
    path = sparse_model(tmp_path / "model.gguf", architecture, size)
    more = ["-ub", str(shape.micro_batch), "-fa", "on" if shape.flash_attention else "off"]
    more += ["--swa-full"] * shape.swa_full
    done = tool("llama-fit-params", "-m", path, *flags(shape), *more, "--fit-print", "on")
    _, weights, context, _ = done.stdout.split()  # In whole MiB, rounded down.
    model = read_model(str(path))
    usage = fit_on(LLAMA.memory, model, RAM, shape).footprint.all_devices
    # It counts a tied Gemma 4's embedding twice, though both are one mapping of the file.
    twice = model.sizes["embedding"] / MIB * (architecture == "gemma4" and size.tied)
    assert int(usage.weights + twice) == int(weights)
    assert int(usage.kv_cache + usage.state) == int(context)


@pytest.mark.parametrize("architecture", ["llama", "qwen3moe", "gemma3"])
@pytest.mark.parametrize("recipe", ["Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0", "Q3_K_M", "Q2_K"])
def test_a_recipe_gives_the_size_that_llama_quantize_does(tmp_path, architecture, recipe):
    size = Size(layers=24, kind="F16", tied=architecture == "gemma3", wide=2048 + 96)
    path = sparse_model(tmp_path / "model.gguf", architecture, size)
    said = tool("llama-quantize", "--dry-run", path, recipe).stderr
    expected = float(re.search(r"quant size += +([\d.]+)", said)[1])
    ours = requantized(read_model(str(path)), recipe).loaded_size / MIB
    assert ours == pytest.approx(expected, rel=0.001)


def boot(argv, log):
    port, env = free_port(), ledger_env(argv[0])

    def is_up():
        assert server.poll() is None, log.read_text()
        return LLAMA.bootlog.read(log.read_text()).ready

    with log.open("w") as file:
        server = subprocess.Popen([*argv, "--port", str(port)], stdout=file, stderr=file, env=env)
    try:
        wait_until(is_up)
    finally:
        server.kill()
        server.wait()
    return LLAMA.bootlog.read(log.read_text()).ledger


@pytest.mark.parametrize(
    "shape",
    [
        PlannedShape(
            context_per_slot=8192, slots=1, kv_type="f16", build=5649, flash_attention=False
        ),
        PlannedShape(
            context_per_slot=330, slots=3, kv_type="f16", build=5649, flash_attention=False
        ),
        PlannedShape(context_per_slot=330, slots=3, kv_type="q8_0", build=7700),
        PlannedShape(context_per_slot=8192, slots=1, kv_type="q4_0", build=9222),
        *(
            pytest.param(
                PlannedShape(context_per_slot=n, slots=s, kv_type=kv), marks=pytest.mark.optin
            )
            for n, s, kv in ((8192, 1, "q4_0"), (330, 3, "f16"))
        ),
    ],
    ids=lambda shape: f"b{shape.build}-{shape.slots}x{shape.context_per_slot}-{shape.kv_type}",
)
def test_the_plan_equals_the_ledger_of_a_real_boot(tmp_path, shape):
    server = llama_binary(shape.build or NEWEST)
    ledger = boot([server, "-m", model_gguf(), *flags(shape)], tmp_path / "log")
    usage = fit_on(LLAMA.memory, read_model(str(model_gguf())), RAM, shape).footprint.all_devices
    assert usage.kv_cache == pytest.approx(ledger.kv_mib, abs=0.1)
    assert usage.weights == pytest.approx(ledger.model_mib, abs=0.1)
    assert usage.compute == pytest.approx(ledger.compute_mib, rel=0.15)


@pytest.mark.parametrize(
    ("architecture", "words"),
    [
        ("qwen35", "-c 5000 -ctk q8_0"),
        ("gemma3", "-c 9000"),
        ("gemma3", "-c 9000 -np 3 -kvu -ub 128"),
        ("gemma3", "-c 9000 -np 3 -b 256"),
    ],
)
def test_a_command_line_is_predicted_as_the_server_boots_it(tmp_path, architecture, words):
    path = sparse_model(tmp_path / "model.gguf", architecture, Size(layers=6))
    server = llama_build(9222) / "bin" / "llama-server"
    command = Command((str(server), "-m", str(path), *words.split(), "-t", "1", "--no-warmup"))
    ledger = boot(command.argv, tmp_path / "log")
    asked = LLAMA.commandline.read(command)
    ours = predicted(Predictor(LocalHost(), LLAMA).fit(asked, command, gpus=()))
    assert ours.kv_mib == pytest.approx(ledger.kv_mib, abs=0.1)
    assert ours.state_mib == pytest.approx(ledger.state_mib or 0, abs=0.1)


def test_a_draft_model_is_predicted_as_the_server_boots_it(tmp_path):
    words = f"-m {model_gguf()} -md {model_gguf()} -c 9000 -np 2 -ctkd q8_0 -t 1 --no-warmup"
    command = Command((str(llama_build(9222) / "bin" / "llama-server"), *words.split()))
    ledger, asked = boot(command.argv, tmp_path / "log"), LLAMA.commandline.read(command)
    ours = predicted(Predictor(LocalHost(), LLAMA).fit(asked, command, gpus=(), build=9222))
    assert ours.kv_mib == pytest.approx(ledger.kv_mib, abs=0.1)
    assert ours.draft_mib == pytest.approx(ledger.extra_mib, rel=0.02)
