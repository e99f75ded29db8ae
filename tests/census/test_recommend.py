import pytest

from fleet.jobs.census.recommend import recommend
from fleet.records.census import Goal
from tests.support.censuses import arm, drift, failure, rate

GOAL = Goal(slots=2, context_per_slot=131072)
PRODUCTION = arm("production", context=32768, verdict=None)
FORGOT = {"fill": failure("forgot")}


def best(*arms, goal=GOAL, baseline=PRODUCTION):
    """The same arm must win whatever the order."""
    one, other = (recommend(order, goal, baseline) for order in (arms, arms[::-1]))
    assert {one.arm, *one.tied_with} == {other.arm, *other.tied_with}
    return one


@pytest.mark.parametrize(
    ("candidate", "why"),
    [
        (arm("a", verdict="no_fit"), "a did not fit"),
        (arm("a", verdict="reshaped"), "a was reshaped"),
        (arm("a", verdict="failed"), "a failed"),
        (arm("a", verdict="skipped"), "a was not measured"),
        (arm("a", slots=1), "a has only 1 of 2 slots"),
        (arm("a", context=65536), "a gives each slot only 64k"),
        (arm("a", slots=4, pool=True), "a gives each slot only 64k"),
        (arm("a", served={}), "a did not report its shape"),
        (arm("a", probes={"tools": failure("no_call")}), "a failed the tools probe"),
        (arm("a", "q4_0", probes=FORGOT), "a failed the fill probe"),
    ],
)
def test_where_no_arm_qualifies_it_says_why(candidate, why):
    assert (best(candidate).arm, best(candidate).reason) == (None, f"No arm qualifies: {why}.")


def test_a_pool_qualifies_by_the_tokens_that_it_really_holds():
    assert best(arm("a", slots=None, pool=True, capacity_tokens=300_000)).arm == "a"
    assert best(arm("a", slots=256, pool=True, capacity_tokens=200_000)).arm is None


def test_the_reason_gives_the_shape_that_was_served():
    assert best(arm("a", slots=4)).reason.startswith("It serves 4×128k")


def test_quality_comes_before_speed():
    q8 = arm("q8", "q8_0", probes={"drift": drift(0.003), "rate": rate((30, 31))})
    q4 = arm("q4", "q4_0", probes={"drift": drift(0.06), "rate": rate((50, 51))})
    assert best(q4, q8).arm == "q8"
    assert best(q4, q8).reason == "It serves 2×128k and drifts least from production."


def test_drift_within_the_noise_leaves_the_choice_to_speed():
    f16 = arm("f16", probes={"drift": drift(0.0), "rate": rate((30, 31))})
    q8 = arm("q8", "q8_0", probes={"drift": drift(0.001), "rate": rate((50, 51))})
    assert best(f16, q8).arm == "q8" and "fastest decode" in best(f16, q8).reason


def test_likeness_to_a_coarse_production_is_not_quality():
    q4 = arm("q4", "q4_0", probes={"drift": drift(0.0)})
    f16 = arm("f16", probes={"drift": {**drift(0.2), **failure("drifted")}})
    found = best(q4, f16, baseline=arm("production", "q4_0", verdict=None))
    assert found.arm == "f16" and "production's coarser cache" in found.reason


@pytest.mark.parametrize(
    ("fine", "coarse"), [("bf16", "fp8_e4m3"), (None, "q8_0"), ("q8_0/q4_0", "iq4_nl")]
)
def test_without_drift_the_more_precise_cache_wins(fine, coarse):
    assert best(arm("coarse", coarse), arm("fine", fine)).arm == "fine"


def test_speeds_whose_spreads_overlap_are_a_tie():
    decodes = {"a": (40, 42), "b": (41.9, 44), "c": (38, 39.9)}
    found = best(*(arm(name, probes={"rate": rate(d)}) for name, d in decodes.items()))
    assert (found.arm, found.tied_with) == ("a", ("b",))


def test_a_rate_taken_under_contention_can_win_but_cannot_lose():
    quiet = arm("quiet", probes={"rate": rate((40, 41))})
    slow, fast = (
        arm("busy", probes={"rate": rate(decode)}, rate_flags=["CPU contention"])
        for decode in ((20, 21), (50, 51))
    )
    assert best(quiet, slow).tied_with == ("busy",) and "contention" in best(quiet, slow).reason
    assert best(quiet, fast).arm == "busy"


def test_a_tight_arm_is_the_last_resort():
    tight = arm("tight", verdict="tight")
    assert best(tight, arm("roomy", "q8_0")).arm == "roomy"
    assert best(tight).arm == "tight" and "It is tight" in best(tight).reason


def test_the_longest_context_wins_where_that_is_the_goal():
    arms = (arm("f16"), arm("q4", "q4_0", context=262144), arm("q8", "q8_0", context=262144))
    assert best(*arms, goal=Goal()).arm == "q8"


def test_without_a_goal_an_arm_must_serve_what_production_does():
    arms = (arm("small", context=1024), arm("same", "q8_0", context=32768))
    assert best(*arms, goal=None).arm == "same"


def test_only_the_failure_that_production_shares_is_forgiven():
    shared = {"tools": failure("no_call"), "prompts": failure("wrong", missed=["one"])}
    production = arm("production", verdict=None, probes=shared)
    assert "as production does" in best(arm("a", probes=shared), baseline=production).reason
    for worse in ({"tools": failure("null")}, {"prompts": failure("wrong", missed=["one", "two"])}):
        assert best(arm("a", probes=worse), baseline=production).arm is None


def test_forgetting_is_forgiven_only_where_the_model_itself_forgets():
    f16 = arm("f16", probes=FORGOT)
    assert "as the model does" in best(f16, arm("q4", "q4_0", probes=FORGOT)).reason
    assert best(f16, arm("q8", "q8_0", probes={"fill": {"status": "pass"}})).arm == "q8"


def test_an_inconclusive_probe_is_named():
    unsure = arm("a", probes={"fill": {"status": "inconclusive"}})
    assert best(unsure).reason.endswith("Its fill probe was inconclusive.")
