"""From the arms of a tune's windows to its record, its next step and its page."""

import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from fleet.cli.views.page_html import html_page
from fleet.cli.views.page_text import print_page
from fleet.cli.views.tune import tune_page
from fleet.engines.knobs import Knob, flag_ladder
from fleet.errors import BadInput
from fleet.inventory.workload import parse_load, parse_slo
from fleet.jobs.tune import merging
from fleet.jobs.tune.course import Course, TuneForecast
from fleet.jobs.tune.figures import is_settled
from fleet.jobs.tune.merging import merged, with_tuning
from fleet.jobs.tune.options import TuneOptions
from fleet.jobs.tune.promoting import bake_for, known_slowdown
from fleet.jobs.tune.study import users_of
from fleet.measure.gain import is_productions_turn
from fleet.records.census import Goal
from fleet.records.load import LoadPlan
from fleet.records.manifest import CensusManifest
from fleet.records.tuning import Tuning
from fleet.records.window import Restore, WindowSummary
from fleet.values import updated
from fleet.window.handle import Event, Window
from fleet.window.watch import Ended
from tests.support import censuses

SLO = parse_slo("ttft.p95<2s")
RESTORED = Restore(state="restored", proof="it generated a token", seconds=2)


def server(name, seconds, *, probes=None, ttft=500, **more):
    """One that takes this long over a request."""
    load = censuses.load((1, ttft, 1 / seconds))
    load["levels"][0]["latency_ms"] |= {"mean": seconds * 1000}
    times = {"boot_s": 2, "probes_s": {"load": 8 * seconds}}
    shape = {"slots": 1, "context": 4096, **times, **more}
    return censuses.arm(name, probes={"load": load, **(probes or {})}, **shape)


class Tuned:
    """A tune whose windows are scripted: each is given its arms as they would be judged."""

    def __init__(self, monkeypatch):
        self.patch, self.record, self.goal, self.slo = monkeypatch, None, None, ()

    @property
    def tuning(self):
        if self.record:
            return self.record.tuning
        plan = LoadPlan(load=parse_load("concurrency=1"), slo=self.slo, counts=(8,), seed=1)
        loads = {"search_load": plan, "held_out_load": updated(plan, seed=2)}
        return Tuning(
            question="q", command="fleet tune", budget_s=600, load_source="given", **loads
        )

    def window(self, arms, points, control=None, lost=(), **judged):
        numbers = [*([len(arms) + 1] if control else []), *range(1, len(arms) + 1)]
        events = [
            Event(0, "arm", f"{number} {phase}")
            for number in numbers
            for phase in ("boot", *(["lost"] if number in lost else []), "end served")
        ]
        summary = WindowSummary(
            run_id=f"w{len(self.tuning.windows)}",
            job="tune",
            service="chat",
            operator="a@b",
            account="a",
            guard="system",
            lifetime_s=1,
            opened_at=datetime.now(UTC),
        )
        window = Window(summary, "/", "restored", False, False, 0, tuple(events))
        baseline = control and updated(control, verdict=None)
        found = censuses.census(
            arms=arms,
            baseline=baseline,
            goal=self.goal,
            slo=self.slo,
            **{"tuning": self.tuning, "dropped": [], "restore": RESTORED, **judged},
        )
        self.patch.setattr(merging, "judge", lambda *_: found)
        manifest = CensusManifest.model_construct(earlier=self.record, points=tuple(points))
        self.record = merged(manifest, Ended(window, RESTORED))
        return self

    def search(self, production, *arms, lost=(), **judged):
        points = [{"threads": arm.name} for arm in arms]
        return self.window(arms, points, production, lost, **judged)

    def confirm(self, name, *turns, **judged):
        """The turns are in the order in which they run, beginning with production's."""
        self.record = with_tuning(self.record, winner=name, diff=("-THREADS=1", "+THREADS=2"))
        points = [None if is_productions_turn(n) else {"threads": name} for n in range(len(turns))]
        return self.window(turns[1:], points[1:], turns[0], **judged)

    def finish(self):
        self.record = with_tuning(self.record, finished=True)
        return self.record.recommendation

    def why_out(self):
        return {trial.arm: trial.ruled_out for trial in self.tuning.trials if trial.ruled_out}

    def course(self, budget_s=600):
        knob = Knob("threads", flag_ladder("-t", [2, 4, 8], 1), "1", weight=20)
        space = SimpleNamespace(knobs=[knob], allows=lambda _: True, overrides=dict)
        forecast = TuneForecast(trial_s=10, probes_s=20, outage_s=5, guess=False)
        return Course(space, forecast, budget_s, budget_s, time.monotonic())

    def text(self, capsys):
        print_page(tune_page(self.record).brief())
        return capsys.readouterr().out


@pytest.fixture
def tuned(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    return Tuned(monkeypatch)


def turns(*seconds, **more):
    return [server("turn", each, **more) for each in seconds]


def test_the_gain_that_is_reported_is_the_confirmations_and_not_the_searchs(tuned, capsys):
    users = {"held": 2, "longest_wait_s": 7, "cut": 0, "turned_away": 0}
    tuned.search(server("production", 2), server("2", 0.5), requests=users, gave_way=2)
    tuned.confirm("2", *turns(2.02, 1.01, 0.99, 1.98), requests=users | {"longest_wait_s": 3})
    assert tuned.finish().arm == "2"
    gain, record = tuned.tuning.gain, tuned.record
    assert (round(gain.ratio, 2), gain.turns) == (2, 2) and 1.8 < gain.low < 2 < gain.high < 2.2
    assert (record.requests.held, record.requests.longest_wait_s, record.gave_way) == (4, 7, 2)
    assert (record.downtime_s, tuned.tuning.boots, tuned.tuning.windows) == (1024, 6, ("w0", "w1"))

    lines = tuned.text(capsys).splitlines()
    assert lines[0] == "Found settings that make requests 50% shorter (45% to 54%)."
    assert lines[3:6] == ["Change", "  -THREADS=1", "  +THREADS=2"]
    assert lines[-1].endswith(f"promote --host gpu1 --service chat --run {record.run_id} --arm 2")
    assert max(map(len, lines[:-1])) <= 80
    html = html_page(tune_page(record))
    assert "Seconds a request, in each trial" in html and 'title="winner"' in html


@pytest.mark.parametrize(
    ("seconds", "flags", "keep", "unclear"),
    [
        ((2, 2.01, 1.99, 2), (), True, False),
        ((2, 2.01, 1.99, 2), ["CPU contention: others kept 9 of 16 CPUs busy"], False, True),
        ((1, 3, 1, 3) * 3, (), False, True),
    ],
)
def test_a_lucky_trial_is_not_recommended(tuned, seconds, flags, keep, unclear):
    tuned.search(server("production", 2), server("2", 1))
    best = tuned.confirm("2", *turns(*seconds, rate_flags=flags)).finish()
    assert (best.arm, best.keep_production, best.inconclusive) == (None, keep, unclear)


def test_no_trial_wins_by_giving_up_context_or_the_margin(tuned):
    arms = (
        server("short", 1, context=2048, slots=2),
        server("pooled", 1, slots=4, pool=True),
        server("tight", 1, verdict="tight"),
        server("dead", 1, verdict="no_fit"),
        server("wide", 1, slots=4),
    )
    tuned.search(server("production", 2), *arms)
    assert tuned.why_out() == {
        "short": "gives a request 2k of context, against 4k",
        "pooled": "gives a request 1k of context, against 4k, once all its slots are busy",
        "tight": "does not keep the memory margin",
        "dead": "did not fit",
    }
    assert [trial.arm for trial in tuned.tuning.trials if trial.no_fit] == ["tight", "dead"]


def test_the_longest_context_is_not_given_up_for_speed_either(tuned):
    tuned.goal = Goal()
    arms = [server("long", 3, context=16384), server("4", 1, context=8192)]
    tuned.window(arms, [{}, {"threads": "4"}], server("production", 2))
    assert tuned.why_out() == {"4": "gives a request 8k of context, against 16k"}


@pytest.mark.parametrize("probe", ["drift", "cache", "fill"])
def test_a_winner_that_fails_a_probe_gives_way_to_the_next_best(tuned, probe):
    tuned.search(server("production", 2), server("2", 1.5), server("4", 1))
    assert tuned.course().challenger(tuned.tuning).arm == "4"
    tuned.confirm(
        "4", server("production", 2), server("4", 1, probes={probe: censuses.failure("x")})
    )
    assert tuned.why_out() == {"4": f"failed the {probe} probe when it was measured again"}
    assert (tuned.tuning.winner, tuned.tuning.turns) == (None, ())
    assert tuned.course().challenger(tuned.tuning).arm == "2"
    assert tuned.record.arms[1].probes[probe].status == "fail"


def test_a_confirmation_goes_on_from_its_turns_but_never_from_half_of_the_first_pair(tuned):
    tuned.search(server("production", 2), server("2", 1)).confirm("2", *turns(2))
    assert tuned.tuning.turns == ()
    tuned.confirm("2", *turns(2, 1, 1))
    assert not is_settled(tuned.tuning) and tuned.record.recommendation.inconclusive
    tuned.window(turns(2), [None])
    assert tuned.finish().arm == "2"


def test_only_a_production_that_fails_the_load_in_every_turn_loses_by_that(tuned):
    failing = {"load": censuses.load((1, 500, 1)) | censuses.failure("requests")}
    failing["load"]["levels"][0]["failed"] = 1
    bad, good = server("turn", 2, probes=failing), server("turn", 2)
    tuned.search(server("production", 2), server("2", 1))
    searched = tuned.record
    assert tuned.confirm("2", bad, good, good, good).finish().inconclusive
    tuned.record = searched
    assert tuned.confirm("2", bad, good, good, bad).finish().arm == "2"


def test_under_an_slo_the_figure_is_goodput_or_else_the_nearness_to_it(tuned):
    tuned.slo = SLO
    tuned.search(server("production", 2, ttft=4000), server("2", 3, ttft=2500))
    assert tuned.course().challenger(tuned.tuning) is None
    assert tuned.finish().nearest_miss == "2"

    tuned.record = with_tuning(tuned.record, finished=False)
    tuned.window([server("4", 3, ttft=1000)], [{"threads": "4"}])
    slow, quick = server("turn", 2, ttft=4000), server("turn", 3, ttft=1000)
    assert tuned.confirm("4", slow, quick, quick, slow).finish().arm == "4"
    assert (tuned.tuning.gain.figure, tuned.tuning.gain.ratio) == ("slo_share", 4)

    tuned.record = None
    tuned.search(server("production", 2), server("2", 1)).confirm("2", *turns(2, 1, 1, 2))
    assert tuned.finish().gains == ("makes goodput 100% more (93% to 107%)",)


def test_a_want_that_production_misses_wins_although_it_is_slower(tuned, capsys):
    tuned.goal = Goal(slots=2, context_per_slot=8192)
    big = {"slots": 2, "context": 8192}
    tuned.window([server("big", 3, **big)], [{}], server("production", 2))
    assert tuned.course().challenger(tuned.tuning).arm == "big"
    small, large = server("turn", 2), server("turn", 3, **big)
    best = tuned.confirm("big", small, large, large, small).finish()
    assert (best.arm, best.gains) == ("big", ())
    assert "It takes 3.00 s a request, against 2.00 s" in best.reason
    assert tuned.text(capsys).startswith("Found settings that serve 2×8k.")


def test_a_trial_that_was_ended_early_has_no_figure_and_production_is_kept(tuned):
    cut = {"load": {**censuses.load((1, 500, 9)), "status": "inconclusive", "code": "cut_short"}}
    tuned.search(server("production", 2), server("2", 1, probes=cut), lost=[1])
    trial = tuned.tuning.trials[1]
    assert (trial.ended_early, trial.request_s) == (True, None)
    assert 16 < tuned.course().load_limit_s(tuned.tuning) < 24
    assert tuned.finish().keep_production


def test_the_search_leaves_time_for_the_confirmation_unless_there_is_far_too_little(tuned):
    tuning = tuned.search(server("production", 2), server("2", 1)).tuning
    goes_on = {s: tuned.course(s).next_point(tuning) is not None for s in (30, 95, 600)}
    assert goes_on == {30: True, 95: False, 600: True}
    assert [tuned.course(s).has_time(tuning) for s in (12, 30)] == [False, True]


def test_a_slow_pre_flight_is_not_begun_with_too_little_of_the_budget_left(tuned):
    tuning, course = tuned.search(server("production", 2), server("2", 1)).tuning, tuned.course(60)
    assert course.has_time(tuning, checked=False)
    course.checking_s = 36
    assert course.has_time(tuning) and not course.has_time(tuning, checked=False)
    assert course.left_s == pytest.approx(42, abs=1)

    course = tuned.course(3600)
    course.max_downtime_s, course.checking_s = 95, 240
    assert course.has_time(tuning, checked=False) and course.next_point(tuning) is None


def test_vary_reads_keys_flags_and_quoted_commas_and_the_command_repeats_them():
    vary = ["BIN=/a b/x, /c", '--tensor-split="1,1","3,1"', "--mlock"]
    options = TuneOptions(host="h", vary=vary, fresh=True, promote=True)
    assert options.vary == {
        "BIN": ("/a b/x", "/c"),
        "--tensor-split": ("1,1", "3,1"),
        "--mlock": ("",),
    }
    assert options.command.startswith("fleet tune --host h --vary 'BIN=/a b/x, /c' --vary")
    assert options.command.endswith("--vary --mlock --promote")


def test_the_bake_allows_for_a_phase_in_which_the_winner_is_known_to_be_slower():
    production = server("production", 2, ttft=500)
    assert known_slowdown(server("2", 1, ttft=700), production) == pytest.approx(0.4)
    assert known_slowdown(server("2", 1, ttft=300), production) == 0


def test_a_hold_of_only_some_requests_counts_as_failing_the_others():
    def users(partial, drain=None):
        holding = None if partial is None else SimpleNamespace(partial=partial)
        return users_of(SimpleNamespace(holding=holding, service=SimpleNamespace(drain=drain)))

    assert [users(False), users(True), users(None)] == ["held", "partly_held", "failed"]
    assert users(True, "leave") == "drained"


def test_a_promoted_winner_bakes_unless_that_is_turned_off():
    def bake_s(listed=None, **given):
        return bake_for(TuneOptions(host="h", **given), SimpleNamespace(bake_s=listed))

    assert [bake_s(), bake_s(promote=True), bake_s(60, promote=True)] == [0, 600, 60]
    assert [bake_s(60, promote=True, bake=text) for text in ("2m", "off")] == [120, 0]
    with pytest.raises(BadInput, match="only for --promote"):
        bake_s(bake="2m")


@pytest.mark.parametrize(
    ("vary", "said"),
    [
        (["THREADS"], "gives no values"),
        (["A=1,,2"], "empty value"),
        (['A="1'], "cannot be read"),
        (["A=1", "A=2"], "twice"),
        (["$A=1"], "neither a variable"),
        (["--api-key=a,b"], "stored in its record"),
        (["A=" + ",".join(map(str, range(17)))], "at most"),
    ],
)
def test_a_bad_vary_is_named(vary, said):
    with pytest.raises(BadInput, match=said):
        TuneOptions(host="h", vary=vary)
