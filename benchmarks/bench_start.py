"""How long `fleet --help` takes, beside Invoke's own help."""

import subprocess
import sys
import time
from statistics import median

from benchmarks.figure import Figure

ROUNDS = 15
OURS = "from fleet.cli.program import main; main()"
BARE = "from invoke.main import program; program.run()"


def seconds(program):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", program, "--help"], capture_output=True, check=True)
    return time.perf_counter() - began


def run():
    pairs = [(seconds(OURS), seconds(BARE)) for _ in range(ROUNDS)]
    ours, bare = map(median, zip(*pairs, strict=True))
    figures = (f"{ours * 1000:.0f} ms", f"bare Invoke {bare * 1000:.0f} ms", f"{ours / bare:.2f}×")
    yield Figure("`fleet --help`", *figures, "at most 1.5×", ours <= 1.5 * bare)
