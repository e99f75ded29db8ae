"""What a window adds to a bare bash loop's downtime, on any test host."""

import os
import tempfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from unittest.mock import patch

import fleet
from benchmarks.figure import Figure
from fleet.engines import engine_named
from fleet.lab.home import free_port
from fleet.measure import probes
from fleet.records.store import run_dir
from fleet.rendering import assignments
from fleet.service.http import read_reply, request_words
from tests.support.lab import own_lab

ENGINE = engine_named("llamacpp")
ROUNDS = 3
FEW, MANY = 1, 7


@dataclass(frozen=True)
class BenchHost:
    where: dict
    """Arguments of `run_census`."""
    run: Callable[[str], str]
    """Runs bash with the service's own home."""
    port: int
    systemctl: tuple[str, ...]
    unit: str

    def census(self, arms, names):
        """The downtime less the time that the arms took to answer, which is the engine's alone."""
        done = fleet.run_census(**self.where, arms=[f"a{n}" for n in range(arms)], probes=names)
        assert [arm.verdict for arm in done.arms] == ["fits"] * arms
        replies = (run_dir("census", done.run_id) / "evidence").glob("[1-9]*/*.reply")
        return done.downtime_s - sum(read_reply(path.read_text()).seconds for path in replies)

    def floor(self, arms, names):
        setup = probes.ProbeSetup(names=tuple(names.split(",")), drift_depth=512)
        token = ENGINE.api.liveness().token
        # A probe needs a baseline, for which production's own launch is booted too.
        arms += names != "none"
        settings = {"ARMS": arms, "PORT": self.port, "SPARE": free_port(), "TOKEN": token.body}
        settings |= {"SYSTEMCTL": self.systemctl, "UNIT": self.unit}
        settings["REQUESTS"] = request_words((token, *probes.steps(ENGINE, setup)))
        script = assignments(settings) + Path(__file__).with_name("bare_loop.sh").read_text()
        began, ended, *requests = map(float, self.run(f"{{\n{script}}}").split())
        return ended - began - sum(requests)

    def both(self, arms, names, rounds=ROUNDS):
        pairs = [(self.census(arms, names), self.floor(arms, names)) for _ in range(rounds)]
        return tuple(map(median, zip(*pairs, strict=True)))


@contextmanager
def fresh_lab():
    """With no earlier run."""
    with tempfile.TemporaryDirectory() as folder, own_lab(Path(folder, "lab")) as lab:
        Path(folder, "inventory.yaml").write_text("hosts: {}\n")
        env = {"FLEET_STATE_DIR": f"{folder}/state", "FLEET_INVENTORY": f"{folder}/inventory.yaml"}
        with patch.dict(os.environ, {**env, **lab.env}):
            yield lab


def added(name, ours, bare, limit):
    figures = (f"{ours:.2f} s", f"bare loop {bare:.2f} s", f"{ours - bare:+.2f} s")
    return Figure(name, *figures, f"at most +{limit:g} s", ours - bare <= limit)


def overhead(title, host):
    # In turns, because a shared machine's speed drifts.
    rounds = [[*host.both(FEW, "none", 1), *host.both(MANY, "none", 1)] for _ in range(5)]
    medians = list(map(median, zip(*rounds, strict=True)))
    few, many = medians[:2], medians[2:]
    per_arm = [(more - less) / (MANY - FEW) for less, more in zip(few, many, strict=True)]
    yield added(f"{title}: downtime for each arm", *per_arm, 0.15)
    window = (whole - FEW * arm for whole, arm in zip(few, per_arm, strict=True))
    yield added(f"{title}: downtime for each window", *window, 0.3)
