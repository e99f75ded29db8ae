"""Tune on real llama-server, beside an exhaustive grid and two other tuners."""

import itertools
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import fleet
from benchmarks.figure import Figure
from benchmarks.goodput import flags_of, goodputs, paired_ratio
from benchmarks.overhead import fresh_lab
from benchmarks.tune_peers import PEERS
from fleet.inventory.workload import parse_load

LOAD, LIMIT_S = "concurrency=4 input=24 output=12 requests=4", 20
CONTEXT = 256
"""For each slot."""
CORES = len(os.sched_getaffinity(0))
SOUND = {"slots": 4, "threads": CORES, "micro_batch": 512, "flash": "on", "cache": "f16"}
MISTUNED = {
    "one slot": {"slots": 1},
    "too many threads": {"slots": 2, "threads": 8 * CORES},
    "a tiny micro-batch": {"micro_batch": 1, "cache": "q8_0"},
}
GRID = {
    "slots": (1, 2, 4),
    "threads": sorted({max(1, CORES // 2), CORES}),
    "micro_batch": (16, 128, 512),
    "flash": ("on", "off"),
    "shared": (False, True),
}
GRID_ROUNDS, FINALISTS, FINAL_ROUNDS = 1, 4, 9


@dataclass(frozen=True)
class Pick:
    flags: tuple
    seconds: float
    trials: int = 0
    trials_s: float = 0
    boots: int = 0


def run():
    with tempfile.TemporaryDirectory() as name:
        folder, load = Path(name), parse_load(LOAD)
        with fresh_lab() as lab:
            ours = {name: _tuned(lab, SOUND | changes) for name, changes in MISTUNED.items()}
        theirs = {name: Pick(*tuner(folder, load, LIMIT_S)) for name, tuner in PEERS.items()}
        points = (dict(zip(GRID, each, strict=True)) for each in itertools.product(*GRID.values()))
        grid = [_flags(**SOUND | p) for p in points if p["slots"] > 1 or not p["shared"]]
        rough = goodputs(folder, grid, GRID_ROUNDS, load, LIMIT_S)
        finalists = sorted(grid, key=lambda flags: median(rough[flags]))[-FINALISTS:]
        before = {name: _flags(**SOUND | changes) for name, changes in MISTUNED.items()}
        picks = [pick.flags for pick in (*ours.values(), *theirs.values())]
        compared = [*finalists, *picks, *before.values()]
        final = goodputs(folder, compared, FINAL_ROUNDS, load, LIMIT_S)

    def ratio(flags, other):
        return paired_ratio(final[flags], final[other])

    best = max(finalists, key=lambda flags: median(final[flags]))
    for name, pick in ours.items():
        share = ratio(pick.flags, best)
        yield Figure(
            f"Tune: goodput from {name}, which had {ratio(before[name], best):.0%}",
            f"{median(final[pick.flags]):.2f}/s, {pick.trials} trials, {pick.boots} boots in all",
            f"the best of a grid of {len(grid)}, {median(final[best]):.2f}/s",
            f"{share:.0%}",
            "95% in at most 12 boots",
            share >= 0.95 and pick.boots <= 12,
        )
    seconds = median(pick.seconds for pick in ours.values())
    trials_s = median(pick.trials_s for pick in ours.values())
    goodput = geometric_mean(median(final[pick.flags]) for pick in ours.values())
    for name, peer in theirs.items():
        lead = geometric_mean(ratio(pick.flags, peer.flags) for pick in ours.values())
        beside = f"{name} {median(final[peer.flags]):.2f}/s"
        title = f"Tune: its picks beside {name}'s, on one small load"
        yield Figure(title, f"{goodput:.2f}/s", beside, f"{lead:.2f}×", "at least 1×", lead >= 1)
        yield Figure(
            f"Tune: its time beside {name}'s, on one small load",
            f"{seconds:.0f} s, of which its trials took {trials_s:.0f} s",
            f"{name} {peer.seconds:.0f} s",
            f"{seconds / peer.seconds:.2f}×",
            "none",
            None,
        )


def _flags(slots, threads, micro_batch, flash, cache, shared=False):
    line = (
        f"--ctx-size {slots * CONTEXT} --parallel {slots} --threads {threads} "
        f"--ubatch-size {micro_batch} --flash-attn {flash} "
        f"--cache-type-k {cache} --cache-type-v {cache} {'--kv-unified' if shared else ''}"
    )
    return tuple(line.split())


def _tuned(lab, settings):
    """The lab's service gets these settings, and then a tune with its defaults but for the load."""
    script, flags = lab.home / "serve-chat.sh", " ".join(_flags(**settings))
    text = script.read_text()
    own = text[text.index("--ctx-size") : text.index("\n)")]
    script.write_text(text.replace(own, flags))
    lab.restart()
    began = time.monotonic()
    done = fleet.run_tune(host="lab", load=LOAD, slo=f"latency.p95<{LIMIT_S}s", fresh=True)
    seconds, tuning = time.monotonic() - began, done.tuning
    assert tuning.finished, done.cut_short
    winner = next((arm for arm in done.arms if arm.name == done.recommendation.arm), None)
    words = flags_of(winner.argv) if winner else flags.split()
    trials_s = sum(trial.seconds or 0 for trial in tuning.trials)
    return Pick(tuple(words), seconds, len(tuning.trials), trials_s, tuning.boots)
