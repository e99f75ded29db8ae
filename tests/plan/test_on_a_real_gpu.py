"""The plan against a real card. It needs only an idle NVIDIA GPU and a CUDA llama-server:

    FLEET_GPU_SERVER=/path/to/llama-server .venv/bin/python -m pytest -s -m optin THIS_FILE

The models have well-known sizes and weights of zero, so nothing is downloaded. The card is read
with nvidia-smi, apart from fleet. Each case prints its figures before it is judged.
"""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.request import Request, urlopen

import pytest

from fleet.capacity.planner import Corrections, plan
from fleet.engines import engine_named
from fleet.engines.memory import PlannedShape
from fleet.jobs.plan.machine import own_gpus
from fleet.models.reader import read_model
from tests.support.architectures import Size, blueprint
from tests.support.ports import free_port
from tests.support.weights import made_up_tokenizer, write_gguf

pytestmark = [pytest.mark.optin, pytest.mark.slow]
LLAMA = engine_named("llamacpp")
_BOOT_S = 600
MODELS = {
    "llama": Size(layers=32, heads=32, kv_heads=8, wide=14336, vocabulary=128256, kind="Q4_K"),
    "qwen3moe": Size(layers=24, heads=16, kv_heads=4, wide=768, experts=64, kind="Q4_K"),
    "gemma3": Size(layers=34, heads=16, kv_heads=8, head=256, wide=10240, kind="Q4_K"),
    "qwen35": Size(layers=32, heads=32, kv_heads=4, wide=12288, kind="Q4_K"),
}


@pytest.fixture(scope="module")
def card():
    if not os.environ.get("FLEET_GPU_SERVER"):
        pytest.skip("Set FLEET_GPU_SERVER to a llama-server that was built for CUDA.")
    device = own_gpus().devices[0]
    if device.total_mib - device.free_mib > 256:
        pytest.skip("No GPU here is idle.")
    return device


def used_mib(card):
    query = ("--query-gpu=memory.used", "--format=csv,noheader,nounits", f"--id={card.index}")
    return float(subprocess.check_output(["nvidia-smi", *query]))


def decode_tps(port, depth, first=300):
    prompt = [first + n % 1000 for n in range(depth)]
    body = {"prompt": prompt, "n_predict": 64, "ignore_eos": True, "cache_prompt": False}
    request = Request(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode())
    with urlopen(request, timeout=_BOOT_S) as reply:
        return json.load(reply)["timings"]["predicted_per_second"]


@contextmanager
def serving(card, path, shape, log):
    port = free_port()
    words = f"-c {shape.slots * shape.context_per_slot} -np {shape.slots} -ngl 999 -fa on"
    words += f" -ctk {shape.kv_type} -ctv {shape.kv_type} --host 127.0.0.1 --port {port}"
    mask = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": str(card.index)}
    argv = [os.environ["FLEET_GPU_SERVER"], "-m", path, *words.split()]
    with log.open("w") as file:
        env = {**os.environ, **mask, **ledger_variables()}
        server = subprocess.Popen(argv, stdout=file, stderr=file, env=env)
    try:
        deadline = time.monotonic() + _BOOT_S
        while not LLAMA.bootlog.read(log.read_text(errors="replace")).ready:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-2000:]
            time.sleep(0.2)
        yield port
    finally:
        server.kill()
        server.wait()


def ledger_variables():
    """Older builds print their buffers unasked, and flood the log at this level."""
    hidden = (build() or 0) >= 8955
    return dict.fromkeys(("LLAMA_LOG_VERBOSITY", "LLAMA_ARG_LOG_VERBOSITY") * hidden, "4")


def build():
    program = os.environ["FLEET_GPU_SERVER"]
    said = [subprocess.getoutput(f"'{program}' {flag}") for flag in ("--version", "--help")]
    return LLAMA.memory.build_of(LLAMA.memory.version_in(said[0]), said[1])


@pytest.mark.parametrize("kv_type", ["f16", "q8_0"])
@pytest.mark.parametrize("architecture", MODELS)
def test_peak_memory_and_decode_speed_are_as_planned(card, tmp_path, architecture, kv_type):
    size, log = MODELS[architecture], tmp_path / "log"
    keys, tensors = blueprint(architecture, size)
    path = write_gguf(
        tmp_path / "m.gguf", architecture, keys, tensors, **made_up_tokenizer(size.vocabulary)
    )
    context = int(os.environ.get("FLEET_GPU_CONTEXT", 32768))
    shape = PlannedShape(slots=2, context_per_slot=context, kv_type=kv_type, build=build())
    idle, depth = used_mib(card), context - 128
    with serving(card, path, shape, log) as port, ThreadPoolExecutor() as pool:
        decode_tps(port, 64)  # Kernels may be compiled on first use.
        shallow = decode_tps(port, min(512, depth))
        probed = used_mib(card) - idle
        deep = decode_tps(port, depth)
        fills = [pool.submit(decode_tps, port, depth, 400 + n) for n in range(shape.slots)]
        peak = probed
        while not all(fill.done() for fill in fills):
            peak = max(peak, used_mib(card) - idle)
        assert all(fill.result() for fill in fills)
    ledger, model = (
        LLAMA.bootlog.read(log.read_text(errors="replace")).ledger,
        read_model(str(path)),
    )
    made = plan(model, LLAMA, [card], shape)
    logged = ledger.model_mib + ledger.kv_mib + (ledger.state_mib or 0) + ledger.compute_mib
    after = plan(model, LLAMA, [card], shape, corrections=Corrections(probed - logged, devices=1))
    corrected = after.memory_budget.total_mib - after.memory_budget.compute_mib + ledger.compute_mib
    figures = {
        "peak from headers": (made.memory_budget.total_mib, peak, 0.05),
        "peak after a shallow probe": (corrected, peak, 0.02),
        "shallow decode": (made.throughput.shallow_decode_tps, shallow, 0.25),
        "deep decode": (made.throughput.single_decode_tps, deep, 0.25),
    }
    print(json.dumps({"card": card.name, "model": architecture, "cache": kv_type, **figures}))
    missed = {name: f for name, f in figures.items() if f[0] and abs(f[0] / f[1] - 1) > f[2]}
    assert not missed
