"""`plan` on a 100 GB GGUF with a 150k vocabulary, beside modelinfo-cli. Start-up is included."""

import subprocess
import sys
import venv
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.figure import Figure
from fleet.lab.assets import cached
from tests.support.architectures import Size, sparse_model
from tests.support.cli import INV

PEER = "modelinfo-cli==1.4.4"
RUNS = 15
VOCABULARY = 151_936

# A child's peak includes that of the process it was forked from, so a small one starts it.
_MEASURE = """
import os, sys, time
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # pip has compiled the peer.
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
began = time.perf_counter()
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run():
    peer = cached(PEER.replace("==", "-"), _install) / "bin" / "modelinfo"
    with TemporaryDirectory() as folder:
        size = Size(layers=108, heads=64, kv_heads=8, wide=28672, vocabulary=VOCABULARY)
        tokens = [f"tok{n}" for n in range(VOCABULARY)]
        path = sparse_model(Path(folder, "model.gguf"), "llama", size, tokens=tokens)
        gigabytes = path.stat().st_size / 1e9
        ours = [*INV, "plan", "--model", path, "--hardware", "2xH100"]
        theirs = [peer, path, "--context", "4096", "--gpu", "H100"]
        pairs = [(_measure(ours), _measure(theirs)) for _ in range(RUNS + 1)][1:]
    (our_s, our_mb), (their_s, their_mb) = (
        (median(seconds for seconds, _ in runs), max(mb for _, mb in runs))
        for runs in zip(*pairs, strict=True)
    )
    yield Figure(
        "plan: a local GGUF with a 150k vocabulary",
        f"{our_s * 1000:.0f} ms",
        f"modelinfo-cli {their_s * 1000:.0f} ms",
        f"{our_s / their_s:.2f}×",
        "at most 2×",
        our_s <= 2 * their_s,
    )
    yield Figure(
        f"plan: peak memory on a {gigabytes:.0f} GB file",
        f"{our_mb:.0f} MB",
        f"modelinfo-cli {their_mb:.0f} MB",
        f"{our_mb:.0f} MB",
        "under 100 MB",
        our_mb < 100,
    )


def _install(folder):
    venv.create(folder, with_pip=True)
    subprocess.run([folder / "bin" / "pip", "install", "-qq", PEER], check=True)


def _measure(argv):
    launcher = [sys.executable, "-S", "-c", _MEASURE]
    done = subprocess.run([*launcher, *argv], stdout=subprocess.PIPE, text=True, check=True)
    return tuple(map(float, done.stdout.split()))
