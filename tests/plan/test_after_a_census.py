"""What a shallow census may and may not say, held to the figures of a real H200."""

from dataclasses import replace

import pytest

from fleet.capacity.history import corrections_for
from fleet.capacity.planner import plan
from fleet.engines import engine_named
from fleet.measure.evidence import Ending
from fleet.measure.memory import unexercised_mib
from fleet.measure.verdict import ArmOutcome, verdict_of
from fleet.models.description import ModelFile
from fleet.records import store
from fleet.records.manifest import CensusManifest
from tests.support import censuses
from tests.support.h200 import CARD, FILLED, LARGE, SHALLOW

LLAMA, STAMP = engine_named("llamacpp"), (6_000_000, 1_700_000_000)
MODEL = replace(LARGE, files=(ModelFile("/m/8b.gguf", 4_500_000_000),))


def arm_of(run, probe="rate", free=100_000, compute=416.01):
    usage = run.fit.footprint.all_devices
    sizes = {"used_mib": run.settled, "peak_mib": run.peak, "free_at_peak_mib": free}
    file = {"path": "/m/8b.gguf", "size_bytes": 4_500_000_000, "modified": 1, "digest": "d"}
    return censuses.arm(
        "a", run.kv_type, run.slots, run.context,
        argv=["llama-server", "-np", str(run.slots)],
        probes={probe: censuses.rate([run.decode_tps]) | {"depth_tokens": run.depth}},
        ledger={"model_mib": usage.weights, "kv_mib": usage.kv_cache, "compute_mib": compute},
        memory={"kind": "gpu", **sizes, "devices": [{"device": "GPU 0", "idle_mib": 0, **sizes}]},
        predicted={"compute_mib": usage.compute, "growth_mib": usage.growth},
        identity={"model": file, "binary": file | {"size_bytes": STAMP[0], "modified": STAMP[1]}},
    )  # fmt: skip


def planned_after(arms, run, stamp=STAMP, **changes):
    record = censuses.census(baseline=None, arms=arms, hardware={"gpus": ["H200"]})
    store.save_run("census", record.run_id, record, {})
    shape = run.shape.having(build=None, **changes)
    found = corrections_for("gpu1", LLAMA, MODEL, CARD, shape, stamp)
    return plan(MODEL, LLAMA, CARD, shape.having(build=found.build), corrections=found)


def verdict(arm):
    served = ArmOutcome(Ending("done"), LLAMA.bootlog.read(""), True, None, None, may_spill=False)
    return verdict_of(arm, served, CensusManifest.model_construct(census=censuses.census()))


def test_growth_that_the_probes_did_not_reach_counts_in_the_verdict():
    assert verdict(arm_of(SHALLOW, free=1600))[0] == "fits"
    result, reason = verdict(arm_of(SHALLOW, free=1400))
    assert result == "tight"
    assert "less about 1,006 MiB that its cache will take as it fills" in reason


def test_no_growth_is_added_where_it_was_seen_or_was_reserved_at_boot():
    assert unexercised_mib(arm_of(FILLED, "fill")) == 16
    assert unexercised_mib(arm_of(SHALLOW, compute=1450)) == 0


def test_a_shallow_census_keeps_the_growth_and_does_not_call_it_measured():
    made = planned_after([arm_of(SHALLOW)], SHALLOW)
    budget = made.memory_budget
    assert (budget.growth_mib, budget.basis.overhead) == (1024, "estimated")
    assert budget.total_mib == pytest.approx(SHALLOW.peak + 1024, abs=0.1)
    assert (budget.compute_mib, budget.basis.compute) == (416.01, "engine")
    assert any("no census has exercised" in note for note in made.notes)


def test_one_shallow_census_gives_the_peak_of_another_shape_when_full():
    budget = planned_after([arm_of(SHALLOW)], FILLED).memory_budget
    assert budget.total_mib == pytest.approx(FILLED.peak, rel=0.005)


def test_growth_that_a_fill_exercised_is_counted_once_and_is_measured():
    budget = planned_after([arm_of(FILLED, "fill")], FILLED).memory_budget
    assert budget.total_mib == pytest.approx(FILLED.peak + 16, abs=0.1)
    assert budget.basis.overhead == "measured"


def test_another_builds_compute_buffer_is_not_used():
    budget = planned_after([arm_of(SHALLOW)], SHALLOW, stamp=(1, 1)).memory_budget
    assert (budget.basis.compute, budget.growth_mib) == ("estimated", 0)
    assert budget.compute_mib > 1024


def test_a_rate_is_measured_only_near_its_depth_and_with_its_cache_type():
    rates = planned_after([arm_of(SHALLOW)], FILLED).throughput
    assert (rates.shallow_decode_tps, rates.shallow_basis) == (248.6, "measured")
    assert (rates.single_decode_tps, rates.basis) == (pytest.approx(51.5, rel=0.1), "estimated")


def test_another_cache_type_is_never_measured_and_f16_is_faster_at_depth():
    rates = planned_after([arm_of(SHALLOW)], FILLED, kv_type="f16").throughput
    assert (rates.basis, rates.shallow_basis) == ("estimated", "estimated")
    assert rates.single_decode_tps > 2 * FILLED.decode_tps


def test_two_depths_give_the_rate_between_them():
    deep = replace(FILLED, decode_tps=20)
    arms = [arm_of(SHALLOW), arm_of(deep, "fill")]
    halfway = (SHALLOW.depth + deep.depth) // 2
    rates = planned_after(arms, FILLED, context_per_slot=halfway).throughput
    assert rates.single_decode_tps == pytest.approx(2 / (1 / 248.62 + 1 / 20), rel=0.01)
