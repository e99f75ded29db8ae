"""Forecasts from synthetic earlier runs."""

from types import SimpleNamespace

import pytest

from fleet.inventory.workload import Load
from fleet.measure.forecast import PlannedArm, forecast
from fleet.measure.last_boot import read_boot_s, read_speed
from fleet.measure.probes import PROBES
from fleet.measure.speed import Speed, Work, doubling_depth
from fleet.models.description import Layer, Tensor
from fleet.records.files import FileIdentity
from fleet.records.load import LoadPlan
from fleet.values import updated
from tests.support.censuses import arm, census, rate

TIMED = {"started_s": 3, "boot_s": 20, "ended_s": 34, "probes_s": {"rate": 10}}


def earlier(*arms):
    return [census(baseline=None, arms=arms, downtime_s=3 + 31 * len(arms) + 21)]


def planned(name="a", context=4096, **more):
    return PlannedArm(arm(name, context=context), Work(context), **more)


def never():
    raise AssertionError("production was asked for a speed that an earlier run has")


def test_the_same_census_again_takes_as_long_as_it_did():
    runs = earlier(arm("a", context=4096, probes={"rate": rate((40, 40))}, **TIMED))
    again = forecast(runs, planned("production"), [planned()], ["rate"], sample=never)
    assert (again.runs, again.downtime_s) == (1, runs[0].downtime_s)


def test_another_probe_is_forecast_from_the_speed_that_was_measured():
    runs = earlier(arm("a", context=4096, probes={"rate": rate((40, 40), (400, 400))}, **TIMED))
    [time] = forecast(runs, planned("production"), [planned()], ["fill"], sample=never).arms
    assert 4096 * 0.95 / 400 < time.probes_s["fill"] < 13


def test_without_a_run_production_is_asked_for_its_speed_once():
    asked = []

    def sample():
        asked.append(1)
        return Speed(prefill_tps=100, decode_tps=10)

    first = forecast([], planned("production"), [planned()] * 2, ["rate", "chat"], sample=sample)
    assert (first.runs, asked) == (0, [1])
    assert first.arms[0].probes_s["rate"] == pytest.approx(3 * (3.54 + 12.8), rel=0.05)


def test_a_control_arm_costs_a_boot_and_productions_probes_but_no_fill():
    def expected(control):
        probes, speed = ["rate", "fill"], Speed(100, 10)
        return forecast(
            [], planned("production"), [planned()], probes, sample=lambda: speed, control=control
        )

    [one] = expected(False).arms
    more = expected(True).downtime_s - expected(False).downtime_s
    assert more == pytest.approx(one.total_s - one.probes_s["fill"], abs=0.1)


def test_a_control_arm_is_timed_like_any_other_after_a_run_without_probes():
    runs = earlier(updated(arm("a", started_s=3, boot_s=20, ended_s=28), probes={}))
    expected = forecast(runs, planned("production"), [planned("b")], [], control=True)
    assert expected.baseline.rest_s == expected.arms[0].rest_s >= 5


def test_the_first_forecast_has_the_boot_that_productions_log_shows():
    first = forecast([], planned("production"), [planned()], [], last_boot_s=lambda: 36.0)
    assert (first.restart_s, first.arms[0].boot_s) == (36, 36)
    assert read_boot_s(1000.0, "1036.25\n", "") == 36.25
    assert read_boot_s(1000.0, "", "1.02.500.000 ") == 62.5
    assert read_boot_s(1000.0, "400\n", "") is None


def test_a_speed_is_read_from_requests_that_are_long_enough_to_show_one():
    short = "prompt eval time = 1.00 ms / 1 tokens\neval time = 0.00 ms / 1 tokens\n"
    long = "prompt eval time = 500.00 ms / 200 tokens\neval time = 2000.00 ms / 50 tokens\n"
    assert (read_speed(short), read_speed(short + long)) == (None, Speed(400, 25, 200))


def test_an_arm_far_beyond_the_memory_costs_only_its_boot():
    [time] = forecast([], None, [planned(context=2**23, will_boot=False)], ["fill"]).arms
    assert time.total_s == time.boot_s


def with_model(server, path):
    file = FileIdentity(path=path, size_bytes=10**9, modified=0, digest="")
    return updated(server, identity=updated(server.identity, model=file))


def test_the_boots_of_another_model_are_not_taken_for_this_ones():
    old, new = (with_model(arm("a", **TIMED), path) for path in ("/old.gguf", "/new.gguf"))
    today = PlannedArm(new, Work(4096))
    for then, known in ((old, False), (new, True)):
        expected = forecast([census(baseline=then, arms=[then])], today, [today], [])
        assert (expected.runs, expected.arms[0].timed) == (known, known)


@pytest.mark.parametrize("generates", [True, False])
@pytest.mark.parametrize(
    ("load", "counts", "seconds"),
    [
        (Load(rate=(1, 2), duration_s=300), (300, 600), 600),
        (Load(rate=(0.5,), requests=100), (100,), 200),
        (Load(concurrency=(1, 4), duration_s=60), (6000, 24000), 120),
    ],
)
def test_a_load_is_forecast_to_last_as_long_as_it_sends(load, counts, seconds, generates):
    work = Work(4096, load=LoadPlan(load=load, counts=counts, seed=0), generates=generates)
    [time] = forecast([], None, [PlannedArm(arm("a"), work)], ["load"]).arms
    assert time.probes_s["load"] == seconds


def test_a_deep_fill_slows_as_it_did_on_an_h200():
    """Llama 3 8B's shape read 9,560 tokens a second when shallow, and 124,505 tokens in 63 s."""
    layers = [Layer(heads=32, kv_heads=8, key_length=128, value_length=128)] * 32
    tensors = [Tensor("up", 0, 6_979_584_000, 0, 0)]
    model = SimpleNamespace(layers=layers, tensors=tensors, experts=0)
    work = Work(131072, doubling=doubling_depth(model))
    assert PROBES["fill"].seconds(work, Speed(9560, 249)) == pytest.approx(63, rel=0.1)
