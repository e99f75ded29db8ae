"""What a census and a promotion add to production's downtime, on the lab."""

from statistics import median

import fleet
from benchmarks.figure import Figure
from benchmarks.measure import measure
from benchmarks.overhead import ROUNDS, BenchHost, added, fresh_lab, overhead
from fleet.records.store import run_dir
from tests.support.cli import INV, inv_json

DIES = """if [[ -v FLEET_RUN && $THREADS == 2 ]]; then
    sleep 1.3; echo "$EPOCHREALTIME"; exit 1
fi
"""


def run():
    with fresh_lab() as lab:
        yield from overhead("Census", on(lab))
        yield many_requests(lab)
        yield dead_arm(lab)
        yield promotion(lab)
        yield memory()


def on(lab):
    return BenchHost({"host": "lab"}, lab.run, lab.port, ("systemctl", "--user"), "lab-chat")


def many_requests(lab):
    ours, bare = on(lab).both(3, "chat,drift", rounds=1)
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
        delays.append(float(noticed) - float(done.arms[0].reason.split()[-1]))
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
        pairs.append((ours, on(lab).floor(0, "none")))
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
