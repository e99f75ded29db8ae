"""The error of the planner's figures on cases that they were not fitted to. Nothing is timed."""

import sys

from benchmarks.figure import Figure
from tests.support.boots import held_out
from tests.support.recordings import RECORDINGS

_TARGETS = {"vLLM tokens, from the logged KV GiB": 0.01}


def run():
    if not RECORDINGS.is_dir():
        print("estimates: left out. Set FLEET_RECORDINGS to the recordings.", file=sys.stderr)
        return
    for title, errors in held_out().items():
        target = _TARGETS.get(title)
        yield Figure(
            f"Plan: error of {title}",
            f"median {errors.typical:.1%}",
            f"recorded cases: {len(errors.pairs)}",
            errors.range,
            f"within {target:.0%}" if target else "none",
            errors.worst <= target if target else None,
        )
