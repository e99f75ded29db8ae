"""The stand-in engines answer as the real ones did in tests/recordings."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from fleet.engines import engine_named, flags
from fleet.host.exchange import Request
from fleet.lab.assets import MODEL_REPOSITORY
from tests.standins.engines import install_venv
from tests.standins.gpus import StandinGpus
from tests.support.ports import free_port
from tests.support.real_engines.recorded import (
    FOLDER,
    KEY,
    converse,
    outline,
    recorded,
    recorded_replies,
    send,
)
from tests.support.sshd import wait_until
from tests.support.weights import write_checkpoint

STARTS = {
    "vllm": f"serve {{model}} --served-model-name {MODEL_REPOSITORY} --max-model-len 2048",
    "sglang": "serve {model} --served-model-name smol --context-length 1024 --enable-metrics "
    f"--max-total-tokens 4096 --device cpu --api-key {KEY}",
    "apr": "serve run {model}/model.safetensors --context-length 1024",
}
NOT_IMITATED = {"vllm": ("count", "metrics")}
OLDER_FLAGS = {"vllm": ("--task",)}
"""Public setups still give these, which the recorded version has dropped."""


@contextmanager
def stand_in(folder, engine):
    """Gives its program, its port and its log."""
    cards = StandinGpus(folder / "tools", "H100", 1)
    program = install_venv(folder / "venv", cards.state, engines=[engine]) / "bin" / engine
    (model := folder / "model").mkdir()
    write_checkpoint(model)
    port, log = free_port(), folder / "log"
    words = [*STARTS[engine].format(model=model).split(), "--port", str(port)]
    env = {**os.environ, "VLLM_API_KEY": KEY, "APR_API_KEY": KEY}
    with log.open("w") as file:
        server = subprocess.Popen([program, *words], env=env, stdout=file, stderr=file)
    try:
        health = Request("health", "/health")
        wait_until(lambda: send(port, health, KEY).status == 200, "the stand-in")
        yield program, port, log
    finally:
        server.kill()
        server.wait()


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.json")))
def test_a_stand_in_says_nothing_that_the_real_engine_did_not(tmp_path, name):
    engine, real = engine_named(name), recorded_replies(name)
    with stand_in(tmp_path, name) as (program, port, log):
        replies = converse(name, port)
        verb = STARTS[name].partition(" {")[0].split()
        usage = subprocess.check_output([program, *verb, "--help"], text=True)
    for request in real.keys() - set(NOT_IMITATED.get(name, ())):
        (status, values), (own_status, own) = outline(real[request]), outline(replies[request])
        assert (request, own_status, own - values) == (request, status, set())
    served, really = engine.api.served(replies), engine.api.served(real)
    assert (served.model, served.shape, served.on_cpu) == (
        really.model,
        really.shape,
        really.on_cpu,
    )

    boot, real_boot = map(engine.bootlog.read, (log.read_text(), "\n".join(recorded(name)["log"])))
    assert (boot.ready, boot.error) == (real_boot.ready, real_boot.error) == (True, None)
    real_flags = " ".join((*recorded(name)["flags"], *OLDER_FLAGS.get(name, ())))
    assert flags.flags_in_help(usage) <= flags.flags_in_help(real_flags)
