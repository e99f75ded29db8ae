import pytest

from fleet.inventory.workload import parse_slo
from fleet.jobs.census.deciding import needs_control
from fleet.measure.qualify import DECIDED
from fleet.measure.recommend import recommend
from fleet.records.census import Goal
from tests.support.censuses import arm, census, drift, failure, load, on_a_gpu, rate

GOAL = Goal(slots=2, context_per_slot=131072)
PRODUCTION = arm("production", context=32768, verdict=None)
FORGOT = {"fill": failure("forgot")}


def best(*arms, goal=GOAL, baseline=PRODUCTION, **more):
    """The same arm must win whatever the order."""
    one, other = (recommend(order, goal, baseline, **more) for order in (arms, arms[::-1]))
    assert {one.arm, *one.tied_with} == {other.arm, *other.tied_with}
    return one


@pytest.mark.parametrize(
    ("candidate", "why"),
    [
        (arm("a", verdict="no_fit"), "a did not fit"),
        (arm("a", verdict="reshaped"), "a was reshaped"),
        (arm("a", verdict="failed"), "a failed"),
        (arm("a", verdict="skipped", reason=DECIDED), "a was not measured"),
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
    assert best(q4, q8).reason == (
        "It serves 2×128k. Production gives each slot only 32k. "
        "q4 drifted further from production than q8."
    )


def test_drift_within_the_noise_leaves_the_choice_to_speed():
    f16 = arm("f16", probes={"drift": drift(0.0), "rate": rate((30, 31))})
    q8 = arm("q8", "q8_0", probes={"drift": drift(0.001), "rate": rate((50, 51))})
    assert best(f16, q8).arm == "q8"
    assert "f16 lost to q8, which decodes faster" in best(f16, q8).reason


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


@pytest.mark.parametrize("prefill", [(55, 56), (900, 901)])
def test_a_doubtful_rate_never_makes_a_winner(prefill):
    quiet = arm("quiet", "q8_0", probes={"drift": drift(0.001), "rate": rate((40, 41), (244, 245))})
    probes = {"drift": drift(0.0), "rate": rate((40, 41), prefill)}
    found = best(arm("busy", probes=probes, rate_flags=["CPU contention: 2 of 2"]), quiet)
    assert (found.arm, found.tied_with) == ("quiet", ())
    assert "busy cannot be ranked, as its rates were taken under CPU contention" in found.reason


def test_with_only_doubtful_rates_the_run_cannot_decide():
    arms = [
        arm(name, probes={"rate": rate(decode)}, rate_flags=["CPU contention"])
        for name, decode in (("a", (20, 21)), ("b", (50, 51)))
    ]
    assert best(*arms).tied_with == ("b",) and "cannot decide on speed" in best(*arms).reason


def test_a_tight_arm_is_the_last_resort():
    tight = arm("tight", verdict="tight")
    assert best(tight, arm("roomy", "q8_0")).arm == "roomy"
    assert best(tight).arm == "tight" and "It is tight" in best(tight).reason


def test_the_longest_context_wins_where_that_is_the_goal():
    arms = (arm("f16"), arm("q4", "q4_0", context=262144), arm("q8", "q8_0", context=262144))
    assert best(*arms, goal=Goal()).arm == "q8"


def test_without_a_goal_an_arm_must_serve_what_production_does():
    arms = (arm("small", context=1024), arm("more", context=65536))
    assert best(*arms, goal=None).arm == "more"
    assert "small gives each slot only 1k" in best(*arms, goal=None).reason


def test_a_pool_is_held_to_a_production_that_is_one_too_by_its_whole_size():
    production = arm("production", slots=4, context=512, pool=True, verdict=None)
    larger = arm("big", slots=4, context=1024, pool=True)
    assert best(larger, goal=None, baseline=production).arm == "big"


def test_only_the_failure_that_production_shares_is_forgiven():
    shared = {"tools": failure("no_call"), "prompts": failure("wrong", missed=["one"])}
    production = arm("production", context=32768, verdict=None, probes=shared)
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


def test_an_arm_that_passed_everything_goes_before_a_tied_one_that_was_inconclusive():
    unsure = arm("unsure", probes={"fill": {"status": "inconclusive"}})
    found = best(unsure, arm("sure", probes={"fill": {"status": "pass"}}))
    assert (found.arm, found.tied_with) == ("sure", ())


def test_the_reason_accounts_for_a_faster_arm_that_lost():
    fast = arm("fast", probes={"rate": rate((90, 91)), "tools": failure("no_call")})
    a, b = (arm(name, probes={"rate": rate((n, n + 1))}) for name, n in (("a", 50), ("b", 30)))
    assert best(fast, a, b).reason.endswith(
        "b lost to a, which decodes faster. fast failed the tools probe."
    )


PASSED, NO_CALL = {"status": "pass"}, failure("no_call")


@pytest.mark.parametrize(
    ("probe", "mended", "as_production"),
    [
        ("tools", PASSED, NO_CALL),
        ("cache", {**PASSED, "cached_share": 0.9}, {"status": "skipped", "cached_share": 0}),
    ],
)
def test_mending_what_production_lacks_comes_before_speed(probe, mended, as_production):
    production = arm("production", context=32768, verdict=None, probes={probe: as_production})
    a = arm("a", probes={probe: mended, "rate": rate((40, 41))})
    b = arm("b", probes={probe: as_production, "rate": rate((50, 51))})
    assert best(b, a, baseline=production).arm == "a"


def test_arms_that_mend_different_probes_tie_ahead_of_one_that_mends_none():
    broken = {"tools": NO_CALL, "chat": NO_CALL}
    production = arm("production", context=32768, verdict=None, probes=broken)
    a, b = (arm(name, probes={**broken, name: PASSED}) for name in broken)
    found = best(arm("none", probes=broken), a, b, baseline=production)
    assert (found.arm, found.tied_with) == ("tools", ("chat",))


def test_decode_speeds_within_five_percent_leave_the_choice_to_prefill():
    a = arm("a", probes={"rate": rate((100, 100.2), (2000, 2010))})
    b = arm("b", probes={"rate": rate((100.5, 100.7), (1000, 1010))})
    assert (best(b, a).arm, best(b, a).others) == ("a", {"b": "lost to a, which prefills faster"})


def test_a_loser_is_told_of_an_arm_that_did_not_lose_itself():
    arms = [
        arm(name, probes={"rate": rate((n, n))}) for name, n in (("a", 90), ("b", 60), ("c", 30))
    ]
    assert best(*arms).others == dict.fromkeys("bc", "lost to a, which decodes faster")


def test_without_a_goal_more_context_and_then_more_slots_break_a_tie():
    arms = arm("slots", slots=8, context=65536), arm("context"), arm("both", slots=4)
    assert (best(*arms, goal=None).arm, best(*arms, goal=None).tied_with) == ("both", ())
    assert best(*arms[1:]).tied_with == ("both",)


def with_room(name, free_mib, decode, **more):
    """Its cache is predicted to take another 400 MiB as it fills."""
    memory = {"kind": "gpu", "devices": [{"device": "GPU 0", "free_at_peak_mib": free_mib}]}
    figures = {"memory": memory, "predicted": {"growth_mib": 400}, "probes": {"rate": rate(decode)}}
    return arm(name, "q8_0", **figures, **more)


@pytest.mark.parametrize(
    ("free_mib", "control", "verdict", "decode", "wins"),
    [
        (700, "tight", "tight", (60, 61), True),
        (700, "tight", "fits", (40, 41), True),
        # Production's cache has grown already.
        (700, "fits", "tight", (60, 61), False),
        (700, "fits", "fits", (40, 41), False),
        # Nothing shows whether it has, so the margin decides neither way.
        (700, None, "tight", (60, 61), True),
        (700, None, "fits", (40, 41), False),
        (1000, None, "tight", (60, 61), False),
    ],
)
def test_a_cache_that_will_grow_counts_in_productions_margin_as_in_an_arms(
    free_mib, control, verdict, decode, wins
):
    production = with_room("production", free_mib, (40, 41), verdict=None, control_verdict=control)
    candidate = with_room("a", 700 if verdict == "tight" else 1100, decode, verdict=verdict)
    found = best(candidate, baseline=production, margin_mib=512)
    assert (found.arm == "a", found.keep_production) == (wins, not wins)


def live(decode=(40, 41), **more):
    return arm("production", verdict=None, **{"probes": {"rate": rate(decode)}, **more})


@pytest.mark.parametrize(
    ("candidate", "why"),
    [
        (arm("a", probes={"rate": rate((40.5, 42))}), "a is not measurably better"),
        (arm("a", probes={"rate": rate((41.1, 41.2))}), "a is not measurably better"),
        (arm("a", context=262144, probes={"rate": rate((40, 41))}), "a is not measurably better"),
        (
            arm("a", probes={"rate": rate((30, 31))}),
            "a decodes 30.5 tokens/s at depth 350, against 40.5 (-25%)",
        ),
        (arm("a", "q4_0", probes={"rate": rate((60, 61))}), "outweighs that it decodes 60.5"),
        (arm("a", "q8_0", probes={"drift": drift(0.01)}), "that drifts 0.0100 nats"),
        (arm("a", verdict="tight", probes={"rate": rate((60, 61))}), "not keep the memory margin"),
        (arm("a", verdict="no_fit"), "a did not fit"),
    ],
)
def test_production_is_kept_where_no_arm_is_measurably_better(candidate, why):
    found = best(candidate, baseline=live())
    assert (found.arm, found.keep_production) == (None, True) and why in found.reason


@pytest.mark.parametrize(
    ("production", "why"),
    [
        (live((30, 31)), "a decodes 40.5 tokens/s at depth 350, against 30.5 (+33%)"),
        (live(kv="q8_0"), "a has a finer cache (f16 against q8_0)"),
        (live(probes={"chat": failure("empty")}), "a passes the chat probe"),
        (live(**on_a_gpu(6700)), "a keeps the memory margin"),
    ],
)
def test_an_arm_that_is_measurably_better_replaces_production(production, why):
    probes = {"rate": rate((40, 41)), "chat": {"status": "pass"}, "drift": drift(0.004)}
    found = best(arm("a", probes=probes), baseline=production, margin_mib=512)
    assert (found.arm, found.keep_production) == ("a", False)
    assert found.gains[0].startswith(why.removeprefix("a "))
    assert "Production meets the goal too, but this arm " in found.reason


def test_beating_a_production_that_had_users_proves_nothing():
    busy = live((20, 21), rate_flags=["live traffic"])
    found = best(arm("a", probes={"rate": rate((40, 41))}), baseline=busy)
    assert (found.inconclusive, found.keep_production, found.arm) == (True, False, None)
    assert "under live traffic" in found.reason and "`drain`" in found.next_step


@pytest.mark.parametrize(
    ("candidate", "step"),
    [
        (arm("a", probes={"rate": rate((60, 61))}, rate_flags=["CPU contention"]), "is quiet"),
        (arm("a", probes={"rate": rate((40, 41))}, rate_flags=["CPU contention"]), "is quiet"),
        (
            arm("a", probes={"rate": rate((9, 10))}, rate_flags=["contention with production: x"]),
            "without --no-outage",
        ),
        (arm("a"), "--probes rate"),
        (arm("a", verdict="skipped"), "--max-downtime"),
    ],
)
def test_a_run_that_cannot_tell_says_what_to_run_next_and_never_to_keep_production(candidate, step):
    found = best(candidate, baseline=live())
    assert (found.inconclusive, found.keep_production, found.arm) == (True, False, None)
    assert step in found.next_step


def test_a_pool_is_named_as_in_the_tables():
    pool = arm("production", slots=4, context=512, pool=True, verdict=None)
    found = best(arm("big", slots=4, context=1024, pool=True), goal=None, baseline=pool)
    assert found.arm == "big" and found.reason.startswith("It serves 4×1k pool.")


SLO = parse_slo("ttft.p95<2s")


def loaded(name, *levels, **more):
    return arm(name, probes={"load": load(*levels)}, **more)


def test_with_an_slo_the_most_goodput_among_levels_that_meet_it_wins():
    production = loaded("production", (1, 300, 1.0), (4, 2500, 1.5), verdict=None)
    wide = loaded("wide", (1, 300, 1.0), (4, 900, 3.0), kv="q8_0", slots=8, context=4096)
    some = loaded("some", (1, 300, 1.0), (4, 1500, 2.0))
    late = loaded("late", (1, 2100, 1.0), (4, 2200, 9.0))
    found = best(some, late, wide, goal=None, baseline=production, slo=SLO)
    assert found.arm == "wide"
    assert "meets the SLO with 4 at once" in found.reason
    assert found.gains[0] == "has a goodput of 3.00 requests/s, against 1.00 (+200%)"
    assert found.reason.endswith(
        "some lost to wide, which serves more requests within the SLO. late misses the SLO."
    )
    assert best(late, goal=None, baseline=production, slo=SLO).keep_production


def test_a_request_that_failed_beyond_the_slo_does_not_outrank_goodput():
    def overloaded(name, rps, **more):
        result = load((1, 300, rps), (16, 9000, rps)) | failure("requests")
        return arm(name, probes={"load": result}, **more)

    production = overloaded("production", 1.0, verdict=None)
    arms = (loaded("steady", (1, 300, 1.5)), overloaded("fast", 4.5))
    assert best(*arms, goal=None, baseline=production, slo=SLO).arm == "fast"


@pytest.mark.parametrize(
    ("served", "needed"),
    [
        ({"slots": 1, "context": 4096}, False),
        ({"slots": 2, "context": 2048}, False),
        ({"slots": 2, "context": 4096}, True),
        ({"slots": None, "context": 4096}, True),
        ({"slots": 4, "context": 4096, "pool": True}, True),
        ({"slots": 2, "context": None}, True),
    ],
)
def test_the_control_arm_is_needed_unless_production_is_known_to_be_too_small(served, needed):
    goal, passed = Goal(slots=2, context_per_slot=4096), {"chat": {"status": "pass"}}
    run = census(baseline=arm("production", **served), arms=[arm("a", probes=passed)], goal=goal)
    assert needs_control(run) == needed


def test_where_nothing_meets_the_slo_the_nearest_miss_is_named():
    arms = (loaded("far", (1, 5000, 1)), loaded("near", (1, 2400, 1), (4, 9000, 2)))
    found = best(
        *arms, goal=None, baseline=loaded("production", (1, 3000, 1), verdict=None), slo=SLO
    )
    assert (found.arm, found.keep_production, found.nearest_miss) == (None, False, "near")
    assert found.reason.endswith("near, with 1 at once: ttft.p95 was 2.40 s, against 2.00 s.")


def test_a_level_that_the_deadline_ended_is_no_miss():
    cut = {
        "status": "inconclusive",
        "levels": [{"concurrency": 1, "requests": 0, "cut_short": True}],
    }
    found = best(arm("a", probes={"load": cut}), goal=None, baseline=None, slo=SLO)
    assert found.inconclusive
    assert found.reason == "This run cannot tell: a was not measured under load."


@pytest.mark.parametrize("disturbed", ["a", "production"])
def test_disturbed_figures_decide_no_slo(disturbed):
    def server(name, **more):
        if name == disturbed:
            return loaded(name, (1, 5000, 1), rate_flags=["CPU contention"], **more)
        return loaded(name, (1, 300, 1), **more)

    found = best(server("a"), goal=None, baseline=server("production", verdict=None), slo=SLO)
    assert (found.inconclusive, found.arm, found.nearest_miss) == (True, None, None)
    assert "misses" not in found.reason
