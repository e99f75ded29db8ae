"""The choice of each next trial, on knobs and scores that are made up."""

import random
from statistics import fmean

import pytest

from fleet.engines.knobs import Knob, Setting
from fleet.inventory.workload import parse_slo
from fleet.jobs.tune.figures import measurement_of
from fleet.measure.search import MOST_TRIALS, Search, Trial
from fleet.records.load import LoadLevel, Percentiles
from tests.support.censuses import arm
from tests.support.scripted_servers import KINDS, scripted, searched


def knob(name, labels, current, **more):
    return Knob(name, tuple(map(Setting, labels.split())), current, **more)


SLOTS = knob("slots", "1 2 4 8", "1", advised="8", weight=8, takes_memory=True)
THREADS = knob("threads", "2 4 8 16 32", "32", advised="16", weight=6)
FLASH = knob("flash", "off on", "on", kind="choice", weight=3)
LAYERS = knob(
    "layers", " ".join(map(str, range(33))), "4", kind="fill", weight=9, takes_memory=True
)
PRODUCTION = Trial({}, 1.0)


def anything(point):
    return True


def run(knobs, score, allows=anything):
    """`score` gives None for a point that does not fit."""
    trials = [Trial({}, score({}))]
    while (point := Search(knobs, trials, allows).next()) is not None:
        trials.append(Trial(point, score(point), no_fit=score(point) is None))
    return Search(knobs, trials, allows)


def test_the_first_trial_takes_as_much_of_the_advice_as_the_planner_allows():
    knobs = (SLOTS, THREADS, FLASH)
    assert Search(knobs, [PRODUCTION], anything).next() == {"slots": "8", "threads": "16"}
    search = Search(knobs, [PRODUCTION], lambda point: int(point.get("slots", 1)) <= 2)
    assert search.next() == {"slots": "2", "threads": "16"}


def test_it_follows_a_gain_past_the_advice_and_says_which_knobs_mattered():
    speeds = {"2": 1.5, "4": 2.0, "8": 1.6, "16": 1.3, "32": 1.0}
    search = run((THREADS, FLASH), lambda point: speeds[point.get("threads", "32")])
    assert search.best == {"threads": "4"}
    effects = {next(iter(one.changes.items())): one for one in search.effects()}
    assert effects["threads", "4"].gain == pytest.approx(0.25)
    assert [key for key, one in effects.items() if one.kept] == [("threads", "4")]
    assert [key for key, one in effects.items() if not one.mattered] == [("flash", "off")]


def test_advice_that_does_harm_is_taken_apart():
    def score(point):
        return int(point.get("slots", 1)) ** 0.3 * (0.4 if "threads" in point else 1)

    search = run((SLOTS, THREADS), score)
    assert search.best == {"slots": "8"}
    effects = search.effects()
    assert {tuple(one.changes) for one in effects if one.better} == {("slots",)}
    assert ({"threads": "16"}, -0.6) in [(one.changes, round(one.gain, 2)) for one in effects]


def test_nothing_is_tried_that_needs_the_memory_of_a_trial_that_did_not_fit():
    def score(point):
        slots = int(point.get("slots", 1))
        return slots**0.5 if slots < 4 else None

    search = run((SLOTS, FLASH), score)
    assert search.best == {"slots": "2"}
    assert [trial.point for trial in search.trials if trial.no_fit] == [
        {"slots": "8"},
        {"slots": "4"},
    ]


def test_a_knob_that_matters_less_makes_room_for_one_that_did_not_fit():
    batch = knob("batch", "128 512 2048", "2048", weight=2, takes_memory=True)

    def score(point):
        slots, tokens = int(point.get("slots", 1)), int(point.get("batch", 2048))
        return slots**0.5 * tokens**0.01 if slots + tokens / 1024 < 9 else None

    assert run((SLOTS, batch), score).best == {"slots": "8", "batch": "512"}


def test_layers_make_room_for_slots_and_stop_at_a_cliff_that_the_planner_missed():
    def memory(point):
        return int(point.get("layers", 4)) + int(point.get("slots", 1))

    def score(point):
        speed = 1.03 ** int(point.get("layers", 4)) * int(point.get("slots", 1)) ** 0.5
        return speed if memory(point) <= 26 else None

    search = run((SLOTS, LAYERS), score, lambda point: memory(point) <= 30)
    assert search.trials[1].point == {"slots": "8", "layers": "22"}
    assert search.best == {"slots": "8", "layers": "18"}


def test_every_value_of_the_operators_is_tried_besides_the_limit():
    builds = knob("build", " ".join(map(str, range(16))), "0", kind="asked")
    search = run((THREADS, builds), lambda point: 2 if point.get("build") == "15" else 1)
    assert {trial.point.get("build", "0") for trial in search.trials} == set(builds.labels)
    assert search.best == {"build": "15"}
    assert len(search.trials) <= 1 + 15 + MOST_TRIALS


def test_noise_does_not_move_it_and_meeting_the_slo_beats_any_score():
    knobs, on = (FLASH,), {"flash": "off"}
    assert Search(knobs, [PRODUCTION, Trial(on, 1.01)], anything).best == {}
    assert Search(knobs, [Trial({}, 9, meets=False), Trial(on, 0.1)], anything).best == on
    assert Search(knobs, [PRODUCTION, Trial(on, 9, meets=False)], anything).best == {}


def test_a_winner_that_fails_later_or_whose_setting_is_gone_gives_way_to_the_next():
    trials = [PRODUCTION, Trial({"slots": "2"}, 2), Trial({"slots": "4"}, 3)]
    assert Search((SLOTS,), [*trials, Trial({"slots": "4"}, None)], anything).best == {"slots": "2"}
    assert Search((knob("slots", "1 2", "1"),), trials, anything).best == {"slots": "2"}


def test_a_window_gets_the_next_trial_first_and_no_candidate_twice():
    search = Search((SLOTS, THREADS, FLASH), [PRODUCTION], anything)
    first, *others = search.candidates(5)
    assert first == search.next()
    assert len({frozenset(point.items()) for point in (first, *others)}) == 5


def level(mean_ms, **more):
    times = Percentiles(p50=mean_ms, p95=2 * mean_ms, mean=mean_ms)
    return LoadLevel(concurrency=1, requests=8, latency_ms=times, **more)


def figures(levels, slo=(), **more):
    loaded = arm("a", probes={"load": {"status": "pass", "levels": levels, **more}})
    found = measurement_of(loaded, slo, "a")
    return found.model_dump(include={"request_s", "goodput_rps", "slo_share"}, exclude_none=True)


def test_the_score_is_goodput_or_nearness_to_the_slo_or_the_speed_of_a_request():
    slo = parse_slo("latency.p95<1s")
    met, late = level(400, meets_slo=True, goodput_rps=2.5), level(2000, goodput_rps=9)
    assert figures([met, late], slo) == {"goodput_rps": 2.5, "slo_share": 0.8}
    assert figures([late, level(100, failed=1)], slo) == {"slo_share": 4}
    assert figures([level(100), level(400)]) == {"request_s": 0.2}


def test_a_load_with_failures_or_without_its_end_or_the_slos_figure_has_no_score():
    assert figures([level(100), level(400, failed=1)]) == {}
    assert figures([level(100)], code="cut_short") == {}
    assert figures([level(100, failed=1)], parse_slo("latency.p95<1s")) == {}
    assert figures([level(100)], parse_slo("ttft.p95<1s")) == {}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_it_nears_the_optimum_of_scripted_servers(kind):
    shares = []
    for seed in range(100, 103):
        server = scripted(kind, seed)
        search, _ = searched(server, random.Random(seed))
        assert len(search.trials) - 1 <= 12
        assert all(server.allows(trial.point) for trial in search.trials)
        shares.append(server.share_of_optimum(search.best))
    assert fmean(shares) >= 0.95
