"""When a window may stop measuring. The arms are synthetic."""

import pytest

from fleet.inventory.workload import parse_slo
from fleet.jobs.census.deciding import is_decided, is_out
from fleet.measure.recommend import recommend
from tests.support.censuses import arm, census, drift, failure, rate

PROBES = ("rate", "drift", "fill")
GOOD = {"rate": rate((38, 39)), "drift": drift(0.0001)}


def so_far(*arms, **changes):
    record = census(arms=arms, baseline=arm("production", context=4096, verdict=None), **changes)
    best = recommend(record.arms, record.goal, record.baseline, record.slo)
    return record.model_copy(update={"recommendation": best})


def waiting(kv, **more):
    return arm(kv, kv, **{"verdict": "skipped", "served": {}, "generated": True, **more})


@pytest.mark.parametrize(
    ("first", "later", "decided"),
    [
        (arm("f16", probes=GOOD), waiting("q8_0"), True),
        (arm("f16", probes=GOOD, verdict="tight"), waiting("q8_0"), False),
        (arm("f16", verdict="no_fit"), waiting("q8_0"), False),
        (arm("f16", probes={**GOOD, "fill": failure("garbage")}), waiting("q8_0"), False),
        (arm("q4", "q4_0", probes={**GOOD, "drift": drift(0.06)}), waiting("q8_0"), False),
        # It may be faster.
        (arm("old-build", probes=GOOD), waiting("f16", generated=False), False),
    ],
)
def test_the_window_ends_only_when_no_later_arm_could_be_recommended(first, later, decided):
    assert is_decided(so_far(first, later), 1, PROBES) == decided


def test_a_coarser_cache_may_still_reach_a_longer_context():
    arms = arm("f16", probes=GOOD), waiting("q8_0", context=262144)
    assert not is_decided(so_far(*arms, goal={"slots": 2}), 1, PROBES)


def test_a_later_arm_of_an_encoder_may_read_faster():
    first = arm("a", probes={"rate": {**rate((1, 1)), "decode_tps": None}})
    assert not is_decided(so_far(first, waiting("f16", generated=False)), 1, ("rate",))


def test_a_written_arm_with_a_coarser_cache_may_have_the_prompt_cache_that_the_leader_lacks():
    first = arm("f16", probes={**GOOD, "cache": {"status": "skipped", "cached_share": 0}})
    assert not is_decided(so_far(first, waiting("q8_0", generated=False)), 1, PROBES)


def test_under_an_slo_every_arm_runs():
    record = so_far(arm("f16", probes=GOOD), waiting("q8_0"))
    assert not is_decided(record.model_copy(update={"slo": parse_slo("ttft.p95<2s")}), 1, PROBES)


@pytest.mark.parametrize(
    ("second", "probe", "out"),
    [
        (arm("capped", verdict="reshaped"), "drift", True),
        (arm("b", probes={"chat": failure("garbage")}), "drift", True),
        (arm("q4", "q4_0", probes={"drift": drift(0.06)}, generated=True), "fill", True),
        (arm("q4", "q4_0", probes={"drift": drift(0.06)}), "fill", False),
        (arm("q8", "q8_0", probes={"rate": rate((50, 51))}, generated=True), "drift", False),
    ],
)
def test_a_long_probe_is_spared_only_for_an_arm_that_cannot_win(second, probe, out):
    assert is_out(so_far(arm("f16", probes=GOOD), second), 1, probe) == out


def test_with_no_goal_an_arm_smaller_than_production_is_measured_in_full():
    assert not is_out(so_far(arm("small", context=256), goal=None), 0, "fill")
