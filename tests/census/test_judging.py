"""Verdicts, from evidence as a host would have left it."""

import json
from datetime import UTC, datetime

import pytest

from fleet.measure.judge import judge
from fleet.measure.probes import ProbeSetup
from fleet.records.census import Arm, Census
from fleet.records.identity import Hardware
from fleet.records.manifest import CensusManifest, Subject
from fleet.records.shape import Settings, Shape
from fleet.records.window import Restore, WindowSummary
from fleet.window.handle import Event, Window
from fleet.window.timeline import restore_of
from fleet.window.watch import Ended
from tests.support.recordings import recording

WHEN = datetime(2026, 1, 1, tzinfo=UTC)
SERVED = ["arm 1 boot", "arm 1 ready", "arm 1 end served - 0"]
ASKED = Arm(name="a", requested=Shape(slots=2, context_per_slot=1000))


def reply(body, status=200):
    return f"{json.dumps(body)}\n{status} 0.01 0\n"


def healthy(slots=2, context=1000, **files):
    return {
        "token.reply": reply({"tokens_predicted": 1}),
        "slots.reply": reply([{"n_ctx": context}] * slots),
        "idle": "0 100 23900\n1 9000 100\n",
        "settle": "ram 700 9000\n0 20000 4000\n1 9000 100\n",
        "samples": "0 21000 3000\n0 20500 3500\n1 9050 50\n",
        **files,
    }


def log(name):
    return {"console.log": recording(f"llamacpp-logs/{name}.log").read_text()}


def judged(
    files,
    events=SERVED,
    *,
    gpus=(0,),
    names=(),
    settings=None,
    ending=("finished",),
    asked=ASKED,
    limit=None,
    live=None,
):
    """With production's `live` files, the `files` are those of the control arm, number 2."""
    census = Census(
        run_id="r",
        host="h",
        service="s",
        engine="llamacpp",
        started_at=WHEN,
        guard="system",
        hardware=Hardware(cpus=8),
        margin_mib=512,
        max_downtime_s=900,
        restore=Restore(state="unknown"),
        arms=(asked,),
        baseline=Arm(name="production") if live else None,
    )
    setup = ProbeSetup(names=names, settings=settings or Settings())
    subject = Subject(setup=setup, gpus=gpus, on_gpu=bool(gpus), memory_limit_mib=limit)
    manifest = CensusManifest(
        census=census,
        subjects=(subject,) * 2,
        control=subject if live else None,
        boot_timeout_s=60,
        probe_timeout_s=90,
    )
    story = [
        "opened",
        "stopping",
        "stopped",
        *events,
        *ending,
        "starting",
        "verified",
        "restored token m",
    ]
    summary = WindowSummary(
        run_id="r",
        job="census",
        service="s",
        operator="o",
        account="a",
        opened_at=WHEN,
        guard="system",
        lifetime_s=1,
    )
    timed = tuple(Event(100.0 + n, *line.partition(" ")[::2]) for n, line in enumerate(story))
    window = Window(summary, "/w", "restored", False, False, 200, timed)
    servers = {0: live, 2: files} if live else {1: files}
    evidence = {f"evidence/{n}/{name}": servers[n][name] for n in servers for name in servers[n]}
    return judge(manifest, Ended(window, restore_of(window, "h"), evidence))


def arm(*given, **named):
    return judged(*given, **named).arms[0]


def test_memory_is_that_of_productions_card_at_settle_and_at_its_peak():
    found = arm(healthy())
    assert found.verdict == "fits"
    assert found.memory.model_dump(exclude={"devices"}) == {
        "kind": "gpu",
        "used_mib": 20000,
        "free_mib": 4000,
        "peak_mib": 21000,
        "free_at_peak_mib": 3000,
    }
    assert [(d.device, d.idle_mib) for d in found.memory.devices] == [("GPU 0", 100)]


def test_an_arm_is_tight_by_its_peak_and_not_by_its_settle():
    found = arm(healthy(samples="0 23700 300\n"))
    assert (found.verdict, found.memory.free_mib) == ("tight", 4000)


def test_production_keeps_its_own_memory_and_the_verdict_of_its_control_arm():
    events = [line.replace("1", number) for number in "02" for line in SERVED]
    found = judged(healthy(samples="0 23700 300\n"), events, live=healthy()).baseline
    assert (found.verdict, found.control_verdict) == (None, "tight")
    assert found.memory.free_at_peak_mib == 3000


def test_one_full_card_makes_an_arm_tight_however_empty_the_others():
    found = arm(healthy(), gpus=(0, 1))
    assert found.verdict == "tight"
    assert "GPU 1" in found.reason


def test_a_card_that_filled_up_during_the_boot_is_the_arms_too():
    found = arm(healthy(idle="0 100 23900\n1 10 9090\n"))
    assert [device.device for device in found.memory.devices] == ["GPU 0", "GPU 1"]


def test_a_host_without_gpus_reports_ram():
    memory = arm(
        healthy(idle="", settle="ram 700 9000\n", samples="ram 900 8800\n"), gpus=()
    ).memory
    assert (memory.kind, memory.used_mib, memory.peak_mib) == ("ram", 700, 900)


def test_ram_is_free_only_up_to_the_services_own_limit():
    found = arm(
        healthy(idle="", settle="ram 700 9000\n", samples="ram 900 8800\n"), gpus=(), limit=1000
    )
    assert (found.verdict, found.memory.free_mib, found.memory.free_at_peak_mib) == (
        "tight",
        300,
        100,
    )


@pytest.mark.parametrize(
    ("asked", "pool"),
    [
        (Shape(slots=4, shared_pool=True), True),
        (Shape(), True),
        (Shape(slots=4, shared_pool=False), False),
    ],
)
def test_without_a_log_the_command_says_whether_the_slots_share_a_pool(asked, pool):
    assert arm(healthy(4, 512), asked=Arm(name="a", requested=asked)).served.shared_pool is pool


def test_memory_that_could_not_be_read_is_unknown_and_not_zero():
    found = arm(healthy(settle="0 - -\n", samples="0 - -\n"))
    assert (found.memory.used_mib, found.memory.free_mib, found.memory.peak_mib) == (None,) * 3
    assert "could not be read" in found.reason


@pytest.mark.parametrize(
    ("slots", "context", "verdict"),
    [(2, 1024, "fits"), (2, 999, "reshaped"), (1, 2000, "reshaped")],
)
def test_rounding_up_is_no_change_and_anything_less_is(slots, context, verdict):
    assert arm(healthy(slots, context)).verdict == verdict


@pytest.mark.parametrize("name", ["10-ik-cuda-gptoss-compute-oom", "12-cuda-multigpu-kv-oom"])
def test_a_recorded_allocation_failure_is_no_fit(name):
    found = arm(log(name), ["arm 1 boot", "arm 1 end died 1 0"])
    assert found.verdict == "no_fit"
    assert found.served.context_per_slot is None


@pytest.mark.parametrize(
    "name", ["06-b8193-cuda-mmproj-oom-but-listens", "15-cuda-oom-then-recovers"]
)
def test_an_allocation_that_the_boot_survived_is_a_warning(name):
    found = arm(healthy(**log(name)))
    assert found.verdict == "fits"
    assert "cudaMalloc failed" in found.warnings[-1]


def test_running_out_under_a_probe_is_no_fit():
    text = "main: server is listening on http://x\nCUDA error: out of memory\n"
    found = arm(healthy(**{"server.log": text}), [*SERVED[:2], "arm 1 end died 134 0"])
    assert (found.verdict, "under a probe" in found.reason) == ("no_fit", True)


@pytest.mark.parametrize(("kills", "verdict"), [(1, "no_fit"), (0, "failed")])
def test_a_sigkill_is_no_fit_only_where_the_kernel_killed_for_memory(kills, verdict):
    assert arm({}, ["arm 1 boot", f"arm 1 end died 137 {kills}"]).verdict == verdict


@pytest.mark.parametrize(("asked", "verdict"), [(False, "no_fit"), (True, "fits")])
def test_layers_on_the_cpu_are_a_spill_unless_they_were_asked_for(asked, verdict):
    text = "using device CUDA0\nload_tensors: offloaded 20/33 layers to GPU\n"
    found = arm(healthy(**{"server.log": text}), settings=Settings(host_offload=asked))
    assert found.verdict == verdict


def test_another_death_quotes_its_cause():
    found = arm(
        {"console.log": "a\nserve.sh: line 3: X: unbound variable\n"},
        ["arm 1 boot", "arm 1 end died 1 0"],
    )
    assert found.verdict == "failed"
    assert found.reason == "it died at boot (exit 1): serve.sh: line 3: X: unbound variable"


def test_a_healthy_server_that_gives_no_token_has_failed():
    assert arm(healthy(**{"token.reply": reply({"error": "x"}, 500)})).verdict == "failed"


def test_an_arm_that_the_window_cut_off_is_skipped_and_the_census_exits_4():
    census = judged(healthy(), SERVED[:2], ending=["cut budget"])
    assert (census.arms[0].verdict, census.exit_code) == ("skipped", 4)
    assert census.arms[0].memory.used_mib is None


def test_downtime_runs_from_the_stop_to_the_first_token():
    census = judged(healthy())
    assert (census.downtime_s, census.stop_s, census.restore.seconds) == (7, 1, 1)


@pytest.mark.parametrize(("busy", "flagged"), [(200, False), (700, True)])
def test_rates_are_flagged_when_others_used_the_cpus(busy, flagged):
    found = arm(healthy(cpu=f"1000 100 0\n2000 {100 + busy} 150\n"), names=("rate",))
    assert bool(found.rate_flags) == flagged
