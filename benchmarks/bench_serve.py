"""What `serve` adds to llama-server's own boot and its answers to the smoke requests.

The answers' time is taken off serve's, as curl measured it, and not measured again: on a shared CPU
it varies by a second from one boot to the next.
"""

import os
import subprocess
import time
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.figure import Figure
from fleet.lab.assets import model_gguf
from fleet.lab.home import free_port
from tests.support.cli import inv, inv_json
from tests.support.lab import own_lab, post

ROUNDS = 7
TARGET_S = 3


def run():
    ours, alone = [], []
    with TemporaryDirectory() as folder, own_lab(f"{folder}/lab") as lab:
        env = {**lab.env, "FLEET_STATE_DIR": folder, "FLEET_INVENTORY": str(lab.inventory_path)}
        port = free_port()
        serve = ("serve", "--host", "lab", "--name", "m", "--model", model_gguf(), "--port", port)
        for _ in range(ROUNDS):
            began = time.perf_counter()
            result = inv_json(*serve, "--engine-args", "--threads 1", env=env)
            answering = sum(sample["seconds"] for sample in result["smoke"]["samples"])
            ours.append(time.perf_counter() - began - answering)
            inv("stop", "--host", "lab", "--name", "m", env=env)
            alone.append(_boot_alone(result["argv"], result["env"], port))
    added = median(ours) - median(alone)
    yield Figure(
        name="Serve: from the command to the report, less the engine's answers",
        ours=f"{median(ours):.2f} s",
        beside=f"llama-server's own boot {median(alone):.2f} s",
        result=f"+{added:.2f} s",
        target=f"at most +{TARGET_S} s",
        met=added <= TARGET_S,
    )


def _boot_alone(argv, env, port):
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, env={**os.environ, **env}, **quiet) as server:
        try:
            while not _is_healthy(port):
                if server.poll() is not None:
                    raise RuntimeError(f"llama-server ended with status {server.returncode}")
                time.sleep(0.01)
            return time.perf_counter() - began
        finally:
            server.terminate()


def _is_healthy(port):
    try:
        return post(port, "/health")["status"] == "ok"
    except OSError:
        return False
