"""Other tuners of llama.cpp. Each gives the server's flags that it picked, and its seconds."""

import json
import os
import re
import shlex
from pathlib import Path

from benchmarks.measure import measure, peer
from fleet.engines.flags import without
from fleet.lab.assets import llama_build, model_gguf
from fleet.lab.home import PRODUCTION_BUILD

POLYSERVE, OPTIMUS = "polyserve==0.1.0", "llama-optimus==0.1.9"
_OPTIMUS = """
import os, sys
os.cpu_count = lambda: len(os.sched_getaffinity(0))
from llama_optimus import cli, core
core.shlex = type("Stop", (), {"split": lambda demonstration: sys.exit()})
cli.main()
"""


def _env(folder):
    return {"PATH": os.defpath, "HOME": str(folder), "TMPDIR": str(folder), "HF_HUB_OFFLINE": "1"}


def polyserve(folder, load, limit_s):
    """Without a load, it takes its own."""
    script = Path(__file__).with_name("polyserve_run.py")
    sizes = (*load.concurrency, load.requests, load.input, load.output) if load else ()
    server = llama_build(PRODUCTION_BUILD) / "bin" / "llama-server"
    argv = [peer(POLYSERVE) / "python", script, model_gguf(), round(limit_s * 1000), *sizes]
    cost = measure(list(map(str, argv)), {**_env(folder), "LLAMA_SERVER": str(server)}, folder)
    picked = json.loads(cost.output.splitlines()[-1])
    return without(picked[1:], ("-m", "--host", "--port", "--alias")), cost.seconds


def llama_optimus(folder, load, limit_s):
    """With a load, each of its trials has about as many tokens as that load.

    Its warm-up, its search for GPU layers and its closing demonstration are left out of its time.
    """
    programs = llama_build(PRODUCTION_BUILD) / "bin"
    argv = [peer(OPTIMUS) / "python", "-u", "-c", _OPTIMUS, "--llama-bin", programs]
    argv += ["--model", model_gguf(), "--ngl-max", 0]
    if load:
        tokens = load.requests * (load.input + load.output) // 9  # three repeats of 2n in and n out
        argv += ["--metric", "mean", "--n-tokens", tokens]
    cost = measure([*map(str, argv), "--no-warmup", "--override-mode=none"], _env(folder), folder)
    line = re.search(r"llama-server --model \$MODEL (.*)", cost.output)[1]
    # It prints a bare --flash-attn, which this build refuses.
    flash = "on" if "--flash-attn" in line else "off"
    return (*without(shlex.split(line), ("--flash-attn",)), "--flash-attn", flash), cost.seconds


PEERS = {"PolyServe": polyserve, "llama-optimus": llama_optimus}
