"""What a census and a promotion add to production's downtime, on the lab."""

import os
import tempfile
from pathlib import Path
from statistics import median
from unittest.mock import patch

import fleet
from benchmarks.figure import Figure
from benchmarks.measure import measure
from fleet.checks import probes
from fleet.engines import engine_named
from fleet.lab.home import free_port
from fleet.records.store import run_dir
from fleet.rendering import assignments
from fleet.service.http import read_reply, request_words
from tests.support.cli import INV, inv_json
from tests.support.lab import own_lab

ENGINE = engine_named("llamacpp")
ROUNDS = 3
FEW, MANY = 1, 5
DIES = """if [[ -v FLEET_RUN && $THREADS == 2 ]]; then
    sleep 1.3; echo "$EPOCHREALTIME" >~/died; exit 1
fi
"""


def run():
    with tempfile.TemporaryDirectory() as folder, own_lab(Path(folder, "lab")) as lab:
        Path(folder, "inventory.yaml").write_text("hosts: {}\n")
        env = {"FLEET_STATE_DIR": f"{folder}/state", "FLEET_INVENTORY": f"{folder}/inventory.yaml"}
        with patch.dict(os.environ, {**env, **lab.env}):
            yield from overhead(lab)
            yield many_requests(lab)
            yield dead_arm(lab)
            yield promotion(lab)
            yield memory()


def census(arms, names):
    """The downtime less the time that the arms took to answer, which is the engine's alone."""
    done = fleet.run_census(host="lab", arms=[f"a{n}" for n in range(arms)], probes=names)
    assert [arm.verdict for arm in done.arms] == ["fits"] * arms
    replies = (run_dir("census", done.run_id) / "evidence").glob("[1-9]*/*.reply")
    return done.downtime_s - sum(read_reply(path.read_text()).seconds for path in replies)


def floor(lab, arms, names):
    setup = probes.ProbeSetup(names=tuple(names.split(",")), drift_depth=512)
    token = ENGINE.api.liveness().token
    settings = {"ARMS": arms, "PORT": lab.port, "SPARE": free_port(), "TOKEN": token.body}
    settings["REQUESTS"] = request_words((token, *probes.steps(ENGINE, setup)))
    script = assignments(settings) + Path(__file__).with_name("bare_loop.sh").read_text()
    began, ended, *requests = map(float, lab.run(f"{{\n{script}}}").split())
    return ended - began - sum(requests)


def both(lab, arms, names, rounds=ROUNDS):
    pairs = [(census(arms, names), floor(lab, arms, names)) for _ in range(rounds)]
    return tuple(map(median, zip(*pairs, strict=True)))


def added(name, ours, bare, limit):
    figures = (f"{ours:.2f} s", f"bare loop {bare:.2f} s", f"{ours - bare:+.2f} s")
    return Figure(name, *figures, f"at most +{limit:g} s", ours - bare <= limit)


def overhead(lab):
    few, many = both(lab, FEW, "chat"), both(lab, MANY, "chat")
    per_arm = [(more - less) / (MANY - FEW) for less, more in zip(few, many, strict=True)]
    yield added("Census: downtime for each arm", *per_arm, 0.5)
    window = (whole - FEW * arm for whole, arm in zip(few, per_arm, strict=True))
    yield added("Census: downtime for each window", *window, 1)


def many_requests(lab):
    ours, bare = both(lab, 3, "chat,drift", rounds=1)
    return added(
        "Census: downtime for each arm with drift's requests, window included",
        ours / 3,
        bare / 3,
        0.5,
    )


def dead_arm(lab):
    script = lab.home / "serve-chat.sh"
    text = script.read_text()
    script.write_text(text.replace("flags=(", DIES + "flags=(", 1))
    delays = []
    for _ in range(ROUNDS):
        done = fleet.run_census(host="lab", arms=["dies THREADS=2"], probes="none")
        events = (run_dir("census", done.run_id) / "evidence" / "events").read_text().splitlines()
        [noticed] = [line.split()[0] for line in events if " arm 1 end died" in line]
        delays.append(float(noticed) - float((lab.home / "died").read_text()))
    script.write_text(text)
    worst = max(delays)
    return Figure(
        "Census: a dead arm is noticed",
        f"{worst:.2f} s",
        "its exit, 0 s",
        f"+{worst:.2f} s",
        "at most +1 s",
        worst <= 1,
    )


def promotion(lab):
    fleet.run_census(host="lab", arms=["two PARALLEL=2"], probes="none")
    pairs = []
    for _ in range(ROUNDS):
        ours = inv_json("promote", "--host", "lab", "--arm", "two")["downtime_s"]
        pairs.append((ours, floor(lab, 0, "")))
        inv_json("rollback", "--host", "lab")
    return added("Promote: downtime to the first token", *map(median, zip(*pairs, strict=True)), 1)


def memory():
    ours = measure([*INV, "census", "--host", "lab", "--probes", "chat,drift"]).peak_mb
    bare = measure([INV[0], "-c", "import fabric"]).peak_mb
    return Figure(
        "Census: the controller's memory",
        f"{ours:.0f} MB",
        f"importing Fabric {bare:.0f} MB",
        f"{ours / bare:.1f}×",
        "under 100 MB",
        ours < 100,
    )
