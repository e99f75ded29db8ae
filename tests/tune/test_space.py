"""From knobs to arms, with the real planner, a made-up card and a model's dimensions."""

import pytest

from fleet.capacity.predict import Predictor
from fleet.checks.gate import CheckedLaunch
from fleet.engines import engine_named
from fleet.engines.flags import Gate
from fleet.errors import Refused
from fleet.host.command import Command
from fleet.host.gpus import Gpu, GpuSurvey
from fleet.inventory.schema import Service
from fleet.inventory.workload import parse_load
from fleet.jobs.census.sizing import Sizer
from fleet.jobs.tune.space import search_space
from fleet.measure.search import Search, Trial
from fleet.records.census import Goal
from fleet.records.load import LoadPlan, Replay, ReplayMix, ReplaySummary
from fleet.service.definition import Definition
from fleet.service.host_facts import HostFacts
from fleet.service.launch import Launch
from fleet.service.state import NextLaunch, ServiceState
from fleet.service.target import Target
from tests.support.h200 import LARGE

HELP = "--flash-attn [on|off|auto] --kv-unified --fit --spec-type ngram-mod --cache-reuse"
LINE = "llama-server -m /m.gguf -ngl 99 -np 1 -c 32768"
"""Its weights take 4.2 GiB, and each slot 4 GiB."""


@pytest.fixture
def space(monkeypatch):
    monkeypatch.setattr(Predictor, "_model", lambda *_: LARGE)

    def space(
        line=LINE, gib=16, goal=None, vary=None, engine="llamacpp", load="concurrency=8", **more
    ):
        sizes = {"total_mib": gib * 1024, "used_mib": 5000, "free_mib": gib * 1024 - 5000}
        survey = GpuSurvey(gpus=(Gpu(index=0, vendor="nvidia", name="card", **sizes),))
        service = Service(engine=engine, unit="chat", port=8080, gpus=(0,))
        following = NextLaunch(Launch(engine_named(engine), Command(tuple(line.split()))), True)
        host = HostFacts(survey, cpus=8, cores=8)
        state = ServiceState(service, "active", Definition((), {}, "/"), host, next=following)
        production = CheckedLaunch(following, Gate("parsed", usage=HELP), build=9222)
        sizer = Sizer(Target(None, "chat", service, None, "user"), state, production)
        plan = LoadPlan(load=parse_load(load), counts=(16,), seed=1, **more)
        return search_space(state, sizer, plan, goal, vary or {})

    return space


def first(space):
    return Search(space.knobs, [Trial({}, 1)], space.allows).next()


def test_the_planner_prunes_slots_that_cannot_fit_and_the_rest_keep_their_context(space):
    space = space()
    assert first(space) == {"slots": "2"}
    assert space.overrides({"slots": "2"}) == {"PARALLEL": "2", "CTX_SIZE": "65536"}
    assert space.problem({"slots": "4"}).startswith("it needs about 2")
    assert (space.name({}), space.name({"slots": "2"})) == ("production", "slots-2")


def test_what_could_cost_quality_or_that_the_load_cannot_judge_is_left_out(space):
    plain, with_text = space(), space(lines=({"prompt": "Hi"},))
    assert [what for what, _ in plain.left_out] == [
        "cache type q4_0, q8_0",
        "cache reuse",
        "speculation",
    ]
    assert [what for what, _ in with_text.left_out] == ["cache type q4_0, q8_0", "cache reuse 256"]
    names = {knob.name for knob in with_text.knobs}
    assert "speculation" in names
    assert names.isdisjoint({"cache type", "cache reuse"})


def test_replayed_traffic_gives_the_slots_the_batch_sizes_and_the_prompt_cache_to_try(space):
    mix = ReplayMix(requests=9, input_p50=90, input_p95=500, output_p50=9, output_p95=9, shared=0.4)
    summary = ReplaySummary(source="production", recorded=mix, replayed=mix)
    replay = Replay(summary=summary, requests=(), concurrency=1)
    found = space(f"{LINE} --no-cache-prompt", load="production rate=0.01", replay=replay)
    assert first(found) == {"slots": "2", "prompt cache": "on"}
    labels = {knob.name: knob.labels for knob in found.knobs}
    assert (labels["slots"], labels["micro-batch"][-1]) == (("1", "2"), "1024")


def test_as_many_layers_as_fit_go_to_a_small_card(space):
    space = space("llama-server -m /m.gguf -ngl 4 -np 8 -c 32768", gib=6)
    layers = int(first(space)["on the GPU"].split()[0])
    assert 4 < layers < 32
    assert not space.allows({**first(space), "on the GPU": f"{layers + 1} layers"})


def test_a_combination_that_the_engine_would_refuse_is_pruned(space):
    space = space(f"{LINE} -ctk q8_0 -ctv q8_0")
    assert "needs flash attention" in space.problem({"flash attention": "off"})
    assert space.allows({"flash attention": "off", "cache type": "f16"})


def test_the_operators_knob_replaces_the_engines_under_any_spelling(space):
    space = space(
        f"{LINE} --ubatch-size 256", vary={"-ub": ["256", "64"], "KV_CACHE_TYPE": ["q8_0"]}
    )
    knobs = {knob.name: knob for knob in space.knobs}
    assert "micro-batch" not in knobs
    assert (knobs["-ub"].labels, knobs["-ub"].current) == (("ub256", "ub64"), "ub256")
    assert ("cache type", "--vary sets the same") in space.left_out
    assert space.allows({"KV_CACHE_TYPE": "q8_0", "slots": "4"})


def test_a_refused_flag_is_ruled_out_in_every_combination(space):
    space = space()
    space.reject({"slots": "2", "shared cache": "on"}, "error: invalid argument: --kv-unified")
    assert not space.allows({"shared cache": "on"})
    assert space.allows({"slots": "2"})


def test_a_goal_that_production_misses_is_the_start_with_the_finest_cache_that_fits(space):
    assert space(goal=Goal(slots=1, context_per_slot=8192)).overrides({}) == {}
    assert space(goal=Goal(slots=2, context_per_slot=32768)).name({}) == "f16-2x32k"
    coarser = space(goal=Goal(slots=4, context_per_slot=32768))
    assert coarser.overrides({}) == {"PARALLEL": "4", "CTX_SIZE": "131072", "KV_CACHE_TYPE": "q8_0"}
    longest = space(goal=Goal(slots=1)).overrides({})
    assert 65536 < int(longest["CTX_SIZE"]) < 98304
    with pytest.raises(Refused, match="fits with no cache type"):
        space(goal=Goal(slots=64, context_per_slot=32768))


def test_an_engine_with_no_knobs_is_refused_unless_the_operator_has_some(space):
    with pytest.raises(Refused, match="no knobs"):
        space("ollama serve", engine="ollama")
    varied = space("ollama serve", engine="ollama", vary={"OLLAMA_NUM_PARALLEL": ["2", "4"]})
    assert varied.overrides(first(varied)) == {"OLLAMA_NUM_PARALLEL": "2"}


@pytest.mark.parametrize(
    ("vary", "names"),
    [
        ({"FLASH": ["1"], "STREAMS": ["1", "4"]}, ["FLASH-1", "STREAMS-1", "4"]),
        ({"MODE": ["production", "debug"]}, ["MODE-production", "debug"]),
        ({"PRESET": ["slots-2"]}, ["PRESET-slots-2"]),
    ],
)
def test_a_value_that_would_share_its_name_is_named_with_its_key(space, vary, names):
    space = space(vary=vary)
    points = [{key: value} for key, values in vary.items() for value in values]
    assert [space.name(point) for point in points] == names
    assert space.name({"slots": "2"}) == "slots-2"
