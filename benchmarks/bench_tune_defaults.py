"""A tune of the lab beside two other tuners, each with the load that it comes with."""

import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.figure import Figure
from benchmarks.goodput import flags_of, goodputs, paired_ratio
from benchmarks.overhead import fresh_lab
from benchmarks.tune_peers import PEERS
from fleet.inventory.workload import parse_load
from tests.support.cli import inv_json

HELD_OUT, LIMIT_S = "concurrency=4 input=256 output=128 requests=4", 120
"""PolyServe's lengths, which fleet's tune does not see."""
ROUNDS = 7


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        theirs = {name: tuner(folder, None, LIMIT_S) for name, tuner in PEERS.items()}
        pick, seconds = _tuned()
        picks = [pick, *(tuple(flags) for flags, _ in theirs.values())]
        found = goodputs(folder, picks, ROUNDS, parse_load(HELD_OUT), LIMIT_S)
    for name, (flags, their_s) in theirs.items():
        lead = paired_ratio(found[pick], found[tuple(flags)])
        yield Figure(
            f"Tune: its pick beside {name}'s",
            f"{median(found[pick]):.3f}/s",
            f"{name} {median(found[tuple(flags)]):.3f}/s",
            f"{lead:.2f}×",
            "at least 1×",
            lead >= 1,
        )
        yield Figure(
            f"Tune: its time beside {name}'s",
            f"{seconds:.0f} s",
            f"{name} {their_s:.0f} s",
            f"{seconds / their_s:.2f}×",
            "at most 0.25×",
            seconds <= their_s / 4,
        )


def _tuned():
    with fresh_lab():
        began = time.monotonic()
        # With an SLO its goal is goodput, as the peers' is.
        done = inv_json("tune", "--host", "lab", "--slo", f"latency.p95<{LIMIT_S}s", timeout=3600)
        seconds = time.monotonic() - began
    assert done["tuning"]["finished"], done["cut_short"]
    winners = (arm for arm in done["arms"] if arm["name"] == done["recommendation"]["arm"])
    return flags_of(next(winners, done["baseline"])["argv"]), seconds
