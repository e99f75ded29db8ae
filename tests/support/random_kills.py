"""Killing a window's runner at seeded moments from its launch to its restore."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from math import inf

from fleet.host.access import open_site
from fleet.inventory import load
from fleet.jobs.census.options import CensusOptions
from fleet.jobs.census.preflight import preflight
from fleet.jobs.census.window import census_bundle
from fleet.progress import SILENT
from fleet.window.actions import look_again
from fleet.window.opening import open_window
from tests.support.outage import Outage

# It runs on the host, beside the runner, so that the moment is not a round trip late.
KILL = """
for ((i = 0; i < 6000; i++)); do
    {{ read -r pid _ <{folder}/runner.pid; }} 2>/dev/null && [[ $pid ]] && break
    sleep 0.005
done
while [[ "{after}" && -e /proc/$pid ]] && ! grep -qs ' {after}$' {folder}/events; do
    sleep 0.005
done
sleep {delay:.3f}
grep -qs window.sh /proc/$pid/cmdline && kill -KILL $pid && echo $EPOCHREALTIME
"""


@dataclass(frozen=True)
class Round:
    killed_at: float | None
    """None where the runner had already ended."""
    events: tuple

    @property
    def phase(self):
        """The last thing that the runner had written down."""
        before = [event for event in self.events if event.at < (self.killed_at or inf)]
        return before[-1].kind if before else "launched"

    @property
    def start_delay_s(self):
        """From the kill to production's start, where production was down and not yet starting."""
        first = {event.kind: event.at for event in reversed(self.events)}
        if self.killed_at and first.get("stopped", inf) < self.killed_at < first.get("starting", 0):
            return first["starting"] - self.killed_at
        return None


class Killer:
    """One pre-flight, then a window for each round. No controller helps the host to restore."""

    def __init__(self, outage, site):
        self.outage, self.site = outage, site
        request = CensusOptions(arms=["only CTX_SIZE=256"], guard=outage.setup.guard)
        self.ready = preflight(site, request, SILENT)
        assert self.ready.report.ok, self.ready.report.problems

    def round(self, delay=None, after=""):
        """`delay` counts from the event named by `after`, or from the launch."""
        target, bundle = self.ready.target, census_bundle(self.ready)
        kill = KILL.format(
            folder=f"{target.state}/windows/{bundle.summary.run_id}", delay=delay or 0, after=after
        )
        with ThreadPoolExecutor() as pool:
            killing = pool.submit(self.outage.host.run, "" if delay is None else kill, False)
            window = open_window(bundle)
            killed_at = killing.result()
        deadline = time.monotonic() + 120
        while window.running:
            assert time.monotonic() < deadline, window.events
            window = look_again(self.site.host, window, wait_s=5)
        # `new`: it was killed before it had done anything at all.
        assert window.state in ("restored", "untouched", "new"), (delay, window.events)
        self.outage.all_is_well()
        return Round(float(killed_at) if killed_at else None, window.events)

    def rounds(self, count, seed):
        """One moment from each equal part of an undisturbed window's life."""
        events = self.round().events
        life, chance = events[-1].at - events[0].at, random.Random(seed)
        return [self.round(life * (part + chance.random()) / count) for part in range(count)]


@contextmanager
def killer(host, setup):
    with closing(Outage(host, setup)) as outage:
        outage.service["command"] = None
        with open_site(load(outage.inventory()), "whole", SILENT) as site:
            yield Killer(outage, site)
