"""Requests that fail while fifty runners are killed at seeded moments."""

import sys

from benchmarks.figure import Figure
from benchmarks.holding_hosts import failures, under_systemd
from tests.support import wholehost
from tests.support.random_kills import killer

ROUNDS = 50


def run():
    if reason := wholehost.unavailable():
        print(f"Leaving out the killed runners: {reason}.", file=sys.stderr)
        return
    with (
        under_systemd() as server,
        killer(server.host, "system") as ready,
        server.users(1, 1) as outcomes,
    ):
        killed = [one for one in ready.rounds(ROUNDS, seed="holding") if one.killed_at]
    failed = failures(outcomes)
    print(*failed, sep="\n", file=sys.stderr)
    yield Figure(
        f"Requests that fail in {ROUNDS} windows, of whose runners {len(killed)} were killed",
        f"{len(failed)} of {len(outcomes)}",
        "–",
        str(len(failed)),
        "0",
        not failed,
    )
