"""`plan` beside `apr serve plan` on the same files: the time, and the error against a real server.

The truth is the server's peak resident memory, from its start to the end of one request that
fills the planned context. It is not measured until `./inv test --engine apr` has built apr.
"""

import json
import os
import re
import subprocess
from pathlib import Path
from statistics import median

from benchmarks.figure import Figure
from benchmarks.measure import measure
from fleet.engines import engine_named
from tests.support import real_engines
from tests.support.cli import INV
from tests.support.ports import free_port
from tests.support.real_engines.recorded import send
from tests.support.sshd import wait_until

FILES = {"GGUF": "model.gguf", "safetensors": "checkpoint/model.safetensors", ".apr": "model.apr"}
RUNS = 5
CONTEXT = 32


def run():
    if not real_engines.is_set_up("apr"):
        yield Figure("apr", "not measured", "needs ./inv test --engine apr", "–", "–", None)
        return
    apr = real_engines.set_up("apr") / "bin/apr"
    # Its planner reads a folder of model families, which only its source has.
    cargo = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    contracts = next(cargo.glob(f"registry/src/*/apr-cli-{real_engines.APR_VERSION}/contracts"))
    env = {**os.environ, "APRENDER_CONTRACTS": str(contracts), "RAYON_NUM_THREADS": "1"}
    for kind, name in FILES.items():
        path, asked = real_engines.apr_models() / name, ("--seq-len", str(CONTEXT), "--format=json")
        ours = [*INV, "plan", "--model", path, "--engine", "apr", *asked]
        theirs = [apr, "serve", "plan", path, *asked]
        pairs = [(measure(ours), measure(theirs, env)) for _ in range(RUNS + 1)][1:]
        our_s, their_s = (
            median(cost.seconds for cost in runs) for runs in zip(*pairs, strict=True)
        )
        yield Figure(
            f"Plan for apr, {kind}: time",
            f"{our_s * 1000:.0f} ms",
            f"apr serve plan {their_s * 1000:.0f} ms",
            f"{our_s / their_s:.1f}×",
            "–",
            None,
        )
        our_mib = _budget(pairs[0][0].output)["total_mib"]
        their_mib, real_mib = _budget(pairs[0][1].output)["total_mb"], _peak_mib(apr, path, env)
        our_error, their_error = our_mib / real_mib - 1, their_mib / real_mib - 1
        yield Figure(
            f"Plan for apr, {kind}: memory, of {real_mib:.0f} MiB",
            f"{our_mib:.0f} MiB",
            f"apr serve plan {their_mib:.0f} MiB",
            f"{our_error:+.0%} against {their_error:+.0%}",
            "the smaller error",
            abs(our_error) <= abs(their_error),
        )


def _budget(output):
    return json.JSONDecoder().raw_decode(output, output.index("{"))[0]["memory_budget"]


def _peak_mib(apr, path, env):
    port = free_port()
    words = (apr, "serve", "run", path, "--port", str(port), "--context-length", str(CONTEXT))
    request = engine_named("apr").api.completion("fill", "Once upon a", max_tokens=CONTEXT - 3)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(words, env=env, **quiet) as server:
        try:
            wait_until(lambda: send(port, request, None).status == 200, "apr", 600)
            status = Path(f"/proc/{server.pid}/status").read_text()
        finally:
            server.kill()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
