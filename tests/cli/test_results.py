"""What every result has in common: the answer first, the next command last, and no blemish."""

import io
import json
import re
import shlex
from itertools import combinations
from pathlib import Path

import pytest
from rich.console import Console

from fleet.cli.views.audit import audit_page
from fleet.cli.views.census import census_page, summary_page
from fleet.cli.views.census_compare import comparison_page
from fleet.cli.views.census_runs import runs_page
from fleet.cli.views.inventory import inventory_page, lab_page
from fleet.cli.views.operations import operation_page, services_page
from fleet.cli.views.page import Cell, Grid, Page
from fleet.cli.views.page_plot import Curve, Plot, Point
from fleet.cli.views.page_text import TextPage
from fleet.cli.views.plan import plan_page
from fleet.cli.views.preflight import preflight_page
from fleet.cli.views.promotion import promotion_page, rollout_page
from fleet.cli.views.serve import serving_page, stopped_page
from fleet.cli.views.windows import status_page
from fleet.inventory import load as load_inventory
from fleet.inventory import overview
from fleet.jobs.census.arm_rules import SAME_AS_PRODUCTION
from fleet.jobs.census.compare import compare
from fleet.jobs.census.report import Preflight
from fleet.jobs.census.stored import ChosenRun, list_runs
from fleet.jobs.plan.options import PlanOptions
from fleet.lab import LabState
from fleet.measure.recommend import recommend
from fleet.records.audit import Audit
from fleet.records.operations import Operation, ServiceRow, ServiceTable
from fleet.records.plan import Plan
from fleet.records.promotion import Promotion, Rollout
from fleet.records.serving import Serving, Stopped
from fleet.records.store import save_run
from fleet.records.window import Restore
from fleet.values import updated
from fleet.window.hold import WILL_FAIL
from fleet.window.status import Status
from tests.support.censuses import arm, census, drift, load, load_census, on_a_gpu, rate

SAMPLES = Path(__file__).parents[1] / "samples"
PLACE = {"host": "gpu1", "service": "chat"}
LOST = {"state": "failed", "proof": "it died", "repair": "fleet restore --host gpu1"}
LONG = "a long sentence about what went wrong " * 12


def text(page):
    console = Console(file=io.StringIO(), width=80)
    console.print(TextPage(page.brief()), crop=False)
    return console.file.getvalue()


def sample(model, pattern):
    return model.model_validate(json.loads(next(SAMPLES.glob(pattern)).read_text()))


def promotion(state, **more):
    return Promotion(action="promote", **PLACE, arm="q8", measured_in="1", state=state, **more)


def judged(arms, **changes):
    record = census(arms=arms, **changes)
    best = recommend(record.arms, record.goal, record.baseline, (), record.margin_mib)
    return record.model_copy(update={"recommendation": best})


def compared():
    record = load_census()
    return compare(ChosenRun(record, record.baseline), ChosenRun(record, record.arms[0]))


def stored_runs():
    save_run("census", census().run_id, census(), {})
    return list_runs(None, 5)


PAGES = {
    "Recommended for 2×128k: q8-2x128k": (lambda: summary_page(census()), "promote"),
    "Recommended for ttft": (lambda: census_page(load_census()), "promote"),
    "Production on gpu1 is NOT RESTORED": (lambda: summary_page(census(restore=LOST)), "restore"),
    "No arm qualifies for 2×128k": (lambda: summary_page(judged([arm("a", slots=1)])), "report"),
    "At best, eight has a goodput of 1.60/s": (lambda: comparison_page(compared()), "report"),
    "1 run listed. The newest recommends q8": (lambda: runs_page(stored_runs()), "report"),
    "gpu1/chat now runs the settings": (lambda: promotion_page(promotion("applied")), "audit"),
    "REVERTED: gpu1/chat is back": (lambda: promotion_page(promotion("reverted")), "audit"),
    "Rollout of q8: 1 applied, 1 REVERTED": (
        lambda: rollout_page(
            Rollout(
                arm="q8",
                measured_in="1",
                hosts=(promotion("applied"), promotion("reverted", restore=LOST)),
            )
        ),
        "restore",
    ),
    "No window is open on whole": (lambda: status_page(sample(Status, "*/status.json")), "history"),
    "Audit: 1 ": (lambda: audit_page(sample(Audit, "audit-v1/*/record.json")), ""),
    "m is serving on whole": (lambda: serving_page(sample(Serving, "*/serving.json")), "audit"),
    "BLOCKED: ": (
        lambda: plan_page(sample(Plan, "plan-v1.json"), PlanOptions(model="m.gguf")),
        "plan",
    ),
    "READY: ": (
        lambda: plan_page(sample(Plan, "*/plan.json"), PlanOptions(model="m.gguf")),
        "--dry serve",
    ),
    "READY": (
        lambda: plan_page(updated(sample(Plan, "*/plan.json"), nodes=2), PlanOptions(model="m")),
        "--dry serve --host HOST --host HOST2",
    ),
    "READ": (
        lambda: plan_page(
            updated(sample(Plan, "*/plan.json"), served_by="chat", batch_size=2, seq_len=512),
            PlanOptions(model="m", host="gpu1"),
        ),
        "census --host gpu1 --service chat --want 2x512",
    ),
    "gpu1/chat is ready": (lambda: preflight_page(Preflight(**PLACE, ok=True)), "census"),
    "chat is stopped on gpu1": (
        lambda: operation_page(Operation(**PLACE, action="stop", outcome="stopped", guard="user")),
        "start",
    ),
    "Removed m from gpu1": (
        lambda: stopped_page(
            Stopped(host="gpu1", name="m", unit="u", outcome="removed", removed=())
        ),
        "services --host gpu1",
    ),
    "Active: 0 of 1 service": (
        lambda: services_page(ServiceTable(services=[{**PLACE, "engine": "vllm"}])),
        "audit --host gpu1",
    ),
    "The inventory is valid": (lambda: inventory_page(overview(load_inventory())), "adopt"),
    "The lab is down": (lambda: lab_page(LabState(up=False, folder="/l")), "lab --up"),
}


@pytest.mark.slow
@pytest.mark.parametrize("answer", PAGES)
def test_a_result_opens_with_its_answer_and_ends_with_the_next_command(answer):
    page, command = PAGES[answer]
    shown = text(made := page())
    assert shown.startswith(answer) and shown.splitlines()[0] == made.title
    assert f"  fleet {command}" in shown.partition("\nNext\n")[2]
    assert shown.replace(" \\\n    ", " ").endswith(f"{made.next_commands[-1]}\n")


@pytest.mark.parametrize("restore", [LOST, {**LOST, "state": "restored", "drained": True}])
def test_a_served_model_that_was_kept_does_not_hide_what_is_still_down(restore):
    kept = sample(Serving, "*/serving.json")
    page = serving_page(updated(kept, outcome="replaced", restore=Restore(**restore)))
    assert page.title.endswith("was kept on whole, but PRODUCTION IS NOT FULLY BACK.")
    assert "it died" in text(page) and list(page.next_commands) == ["fleet restore --host gpu1"]


@pytest.mark.parametrize("restore", [{"state": "restored", "proof": LONG}, LOST])
def test_a_census_fits_one_screen_however_much_it_has_to_say(restore):
    probes = {"rate": rate((38, 39)), "load": load((1, 300, 1), (8, 900, 2))}
    more = {"probes": probes, "overrides": {"KEY": LONG}, "warnings": [LONG], **on_a_gpu(100)}
    arms = [arm(f"a-long-name-of-an-arm-{n}", slots=2 + n, **more) for n in range(10)]
    arms += [arm(f"broken-{n}", verdict="failed", reason=LONG) for n in range(10)]
    restore = {**restore, "journal": [LONG] * 30 if restore is LOST else []}
    record = judged(arms, restore=restore, cut_short=LONG, gave_way=2, warnings=[LONG] * 5)
    lines = text(summary_page(record)).splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 80
    assert any("more arms" in line for line in lines) or restore["journal"]


def test_each_arm_that_lost_has_one_line_that_says_why():
    fast, slow = ({"rate": rate(decode)} for decode in ((40, 41), (30, 31)))
    arms = [
        arm("full", verdict="no_fit", reason=f"an allocation failed: {LONG}"),
        arm("slow", probes=slow, reason="9 GiB free at its peak"),
        arm("narrow", slots=1),
        arm("fast", probes=fast),
    ]
    lines = text(summary_page(judged(arms))).partition("Reasons\n")[2].partition("\n\n")[0]
    assert [re.sub("long sentence.*…$", "…", " ".join(x.split())) for x in lines.splitlines()] == [
        "slow lost to fast, which decodes faster",
        "narrow has only 1 of 2 slots",
        "full an allocation failed: a …",
        "f16-1x512k not run: needs 37.1 GiB of 23.6",
    ]


def test_a_summary_says_that_an_arm_changed_nothing_and_repeats_no_forecast_of_failures():
    arms = [arm("two"), arm("q4_0", slots=1, warnings=[f"{SAME_AS_PRODUCTION}. Did you mean"])]
    record = judged(arms, warnings=[f"{WILL_FAIL}: why", "another"])
    shown = " ".join(text(summary_page(record)).split())
    assert "q4_0 changes nothing: has only 1 of 2 slots" in shown and "warning another" in shown
    assert WILL_FAIL not in shown and WILL_FAIL in text(census_page(record))


def test_an_arm_that_was_only_probed_is_said_to_work_and_shows_its_drift():
    well = {"chat": {"status": "pass"}}
    production = arm("production", verdict=None, probes=well)
    record = judged([arm("next", probes={**well, "drift": drift(0.0007)})], baseline=production)
    shown = text(summary_page(record))
    assert shown.startswith("next works, but its speed was not compared with production's.\n")
    assert re.search(r"(?m)^next +FITS .* passed +0\.0007$", shown) and "…" not in shown


def test_no_memory_is_negative_and_no_table_lacks_figures():
    reserved = {**on_a_gpu(4000), "memory": {"kind": "ram", "used_mib": 17_000}}
    shown = text(census_page(census(baseline=None, arms=[arm("a", **reserved)])))
    assert re.search(r"a +measured +16,030 +4,000 +820 +– +17,000", shown)
    unmeasured = {"rate": {"status": "fail", "depth_tokens": 350}}
    failed = census(baseline=None, arms=[arm("a", verdict="failed", probes=unmeasured)])
    assert not re.search("MiB|tokens/s", text(census_page(failed)))


def ram(used, peak):
    return {"kind": "ram", "used_mib": used, "peak_mib": peak}


@pytest.mark.parametrize(("peak", "is_gain"), [(205, True), (222, False)])
def test_no_arm_is_said_to_use_less_memory_beside_a_higher_peak(peak, is_gain):
    production = arm("production", context=512, verdict=None, memory=ram(216, 216))
    record = judged([arm("a", memory=ram(200, peak))], baseline=production)
    assert ("less memory" in " ".join(text(summary_page(record)).split())) == is_gain


UNDER_OTHER_PROBES = "peaks 20 MiB higher, under probes that production did not run"


@pytest.mark.parametrize(
    ("memory", "productions_fill", "costs"),
    [
        (ram(216, 236), "pass", ("peaks 20 MiB higher",)),
        (ram(190, 236), "pass", ("peaks 20 MiB higher",)),
        (ram(216, 236), None, (UNDER_OTHER_PROBES,)),
        (ram(216, 236), "skipped", (UNDER_OTHER_PROBES,)),
        (ram(276, 296), "pass", ("uses 60 MiB more memory",)),
        (ram(216, 222), "pass", ()),
        (ram(216, None), "pass", ()),
        ({**ram(216, 236), "kind": "gpu"}, "pass", ()),
    ],
)
def test_a_peak_that_is_measurably_higher_is_a_cost(memory, productions_fill, costs):
    probes = {"fill": {"status": productions_fill}} if productions_fill else {}
    production = arm("production", context=512, verdict=None, memory=ram(216, 216), probes=probes)
    candidate = arm("a", memory=memory, probes={"fill": {"status": "pass"}})
    assert judged([candidate], baseline=production).recommendation.costs == costs


def test_each_part_of_a_divided_table_has_all_its_keys():
    row = [Cell("arm-a"), Cell("16"), *[Cell("1,000,000,000")] * 8]
    shown = text(Page("", (), [Grid("", ("arm", "at once", *"abcdefgh"), [row], 1, keys=2)]))
    parts = re.findall(r"(?m)^arm-a +16 (.*)", shown)
    assert [len(part.split()) for part in parts] == [4, 4]


def test_a_long_command_goes_on_after_a_backslash_and_keeps_its_words():
    words = ["fleet", "census", *("--arm", "it's a --flag=1 " * 2) * 4, "--yes"]
    shown = text(Page("", (), (), next_commands=[shlex.join(words)])).partition("Next\n")[2]
    assert max(map(len, shown.splitlines())) <= 80
    assert shlex.split(shown.replace("\\\n", "")) == words


def test_points_at_one_place_get_labels_at_different_places_or_none():
    curves = [Curve(str(n), [Point(50, 500, "16"), Point(100, 1000, "32")]) for n in range(6)]
    labels = [first for first, _ in Plot("", curves, "", "").labels]
    assert labels[4:] == [None, None]
    assert all(one and one != other for one, other in combinations(labels[:4], 2))


@pytest.mark.parametrize(("cards", "last"), [((), "shape"), (("H100",), "driver")])
def test_services_have_columns_for_gpus_only_where_one_has_any(cards, last):
    table = ServiceTable(services=[ServiceRow(**PLACE, engine="vllm", cards=cards)])
    grid = services_page(table).blocks[0]
    assert (grid.headers[-1], len(grid.rows[0])) == (last, len(grid.headers))
