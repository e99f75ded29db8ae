"""`runs`, `report` and `compare`."""

import pytest

from fleet.cli.views.census_compare import comparison_page
from fleet.cli.views.page_markdown import markdown_page
from fleet.errors import BadInput, RecordSkipped
from fleet.jobs.audit.history import last_censuses
from fleet.jobs.census.compare import compare, compare_stored
from fleet.jobs.census.stored import ChosenRun, choose, find_arm, find_run, list_runs
from fleet.measure.forecast import earlier_runs
from fleet.records import store as records
from fleet.records.census import KIND
from fleet.records.promotion import Promotion
from tests.support.censuses import arm, census, failure, load_census, rate
from tests.support.cli import inv, inv_json

OLD, ELSEWHERE, NEW = (f"2026120{day}-080000-000abcd" for day in (1, 2, 3))


def built(digest):
    return {"binary": {"path": "/b/llama-server", "size_bytes": 1, "modified": 1, "digest": digest}}


def store(run_id, **changes):
    return records.save_run(KIND, run_id, census(run_id=run_id, **changes), {})


@pytest.fixture
def stored():
    old = [
        arm("a", probes={"rate": rate((40, 41))}, identity=built("1111"), ledger={"kv_mib": 200}),
        arm("gone"),
    ]
    probes = {"rate": rate((44, 45.1)), "tools": failure("null")}
    new = [
        arm("a", probes=probes, identity=built("2222"), ledger={"kv_mib": 100}),
        arm("b:1", probes={"rate": rate((30, 31))}, rate_flags=["CPU contention"]),
    ]
    store(OLD, arms=old, hardware={"driver": "590"})
    store(ELSEWHERE, host="gpu2")
    store(NEW, arms=new, hardware={"driver": "595"})


def measures(pair):
    return {measure.name: measure for measure in pair.measures}


def test_by_default_the_newest_run_is_set_beside_the_same_services_last(stored):
    found = compare_stored(None, None)
    assert (found.before.run_id, found.after.run_id) == (OLD, NEW)
    assert (found.before.unmatched, found.after.unmatched) == (("gone",), ("b:1",))
    assert [(d.name, d.before, d.after) for d in found.setup] == [("driver", "590", "595")]
    assert [pair.after for pair in found.pairs] == ["production", "a"]


def test_a_pair_shows_what_differed_and_what_that_changed(stored):
    (pair,) = compare_stored(f"{OLD[:8]}:a", NEW).pairs
    assert [(d.name, d.after) for d in pair.setup] == [("binary", "llama-server (2222)")]
    assert [(d.name, d.before, d.after) for d in pair.probes] == [("tools", None, "fail")]
    decode, prefill = (measures(pair)[f"probes.rate.{p}_tps"] for p in ("decode", "prefill"))
    assert (decode.judgement, decode.change_pct, prefill.judgement) == ("faster", 10, "tie")
    assert measures(pair)["ledger.kv_mib"].change_pct == -50
    assert "memory.peak_mib" not in measures(pair)


def test_an_arm_is_not_called_slower_on_a_rate_taken_under_contention(stored):
    for names in (("a", "b:1"), (":b:1", "a")):
        (pair,) = compare_stored(*names).pairs
        assert measures(pair)["probes.rate.decode_tps"].judgement == "unsure"
        assert "CPU contention" in pair.cautions[0]
    (pair,) = compare_stored("a", "production").pairs
    assert measures(pair)["ledger.kv_mib"].after == 2560


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (NEW, NEW, "the same thing"),
        ("a", None, "the same thing"),
        (None, OLD, "from before"),
        ("prod", "a", "has no arm 'prod'.\nIts arms include production"),
        (OLD, "b:1", "has no arm 'b:1'"),
        ("20250101", None, "No stored census has the id"),
        ("../../etc", None, "has no arm"),
    ],
)
def test_a_bad_choice_is_explained(stored, before, after, message):
    with pytest.raises(BadInput, match=message):
        compare_stored(before, after)


def test_runs_can_be_narrowed_to_a_host(stored):
    assert [run.run_id for run in list_runs("gpu1", 5).runs] == [NEW, OLD]
    assert [run.run_id for run in list_runs(None, 2).runs] == [NEW, ELSEWHERE]
    assert find_run(None, "gpu2").run_id == ELSEWHERE
    with pytest.raises(BadInput, match="No census of 'gpu2'"):
        find_run(NEW, "gpu2")


def test_one_damaged_record_hides_no_other(stored):
    (records.run_dir(KIND, ELSEWHERE) / records.RECORD).write_text('{"schema": 1, "run')
    listed = inv("runs").stdout
    assert f"{NEW}  gpu1/chat     2 of 2" in listed and OLD in listed and "damaged" in listed
    assert "not whole JSON" in inv("report", "--run", ELSEWHERE, code=2).stderr
    assert inv_json("compare")["before"]["run_id"] == OLD


def test_a_reader_that_passes_over_a_damaged_record_names_it(stored):
    (records.run_dir(KIND, NEW) / records.RECORD).write_text("")
    shown = inv("report", "--host", "gpu1")
    assert (OLD in shown.stdout, shown.stderr.count(f"{NEW}/record.json")) == (True, 1)
    for read in (lambda: earlier_runs("gpu1", "chat"), lambda: last_censuses({"gpu1"})):
        with pytest.warns(RecordSkipped, match=NEW):
            assert read()
    with pytest.raises(BadInput, match=f"{NEW}.* may be the newest run of a"):
        find_arm("a", None, ["gpu1"])
    assert find_arm("a", OLD, ["gpu1"])[0].run_id == OLD


@pytest.mark.parametrize(
    ("text", "run", "name"),
    [("1201", OLD, None), ("1201-08:a", OLD, "a"), ("gone", OLD, "gone"), ("a", NEW, "a")],
)
def test_a_part_of_an_id_or_an_earlier_runs_arm_is_enough(stored, text, run, name):
    chosen = choose(text, None)
    assert (chosen.census.run_id, chosen.arm and chosen.arm.name) == (run, name)
    with pytest.raises(BadInput, match="3 runs have 'abcd'"):
        choose("abcd", None)


def test_runs_shows_arms_winners_and_promotions():
    store(NEW, arms=[arm("a"), arm("b")], recommendation={"arm": "b", "reason": ""})
    made = {"action": "promote", "host": "gpu1", "service": "chat", "state": "applied"}
    records.save_run("promotion", NEW, Promotion(**made, arm="b", measured_in=NEW, run_id=NEW), {})
    listed = inv("runs", "--verbose").stdout
    assert "b (winner), a" in listed and "promote of b on gpu1/chat: applied" in listed
    assert list_runs("gpu2", 5).promotions == ()


def test_the_tasks_print_each_format(stored):
    assert inv_json("report", "--run", OLD[:8]) == find_run(OLD).model_dump(mode="json")
    assert inv("report", "--format", "html").stdout.startswith("<!DOCTYPE html>")
    compared = inv("compare", "--format", "markdown").stdout
    assert "| decode, tokens/s | 40.5 | 44.5 | faster +10.0% |" in compared


def test_with_nothing_stored_a_list_is_empty_and_a_report_is_an_error():
    assert inv_json("runs")["runs"] == []
    assert "Run `fleet census` first" in inv("report", code=2).stderr


def test_a_comparison_pairs_load_levels_and_takes_in_the_operators_metrics():
    record = load_census()
    comparison = compare(ChosenRun(record, record.baseline), ChosenRun(record, record.arms[0]))
    found = {m.name: (m.before, m.after, m.change_pct) for m in comparison.pairs[0].measures}
    assert found["probes.load.levels[4 at once].goodput_rps"] == (0.5, 0.95, 90)
    assert found["probes.command.metrics.accuracy"] == (None, 0.815, None)
    shown = markdown_page(comparison_page(comparison))
    assert (
        "| 8 at once: ttft.p95, ms | 9,000 | 1,100 |" in shown
        and "| accuracy | – | 0.815 |" in shown
    )


def test_the_audit_finds_a_services_last_census_behind_any_number_of_others(stored):
    text = (records.run_dir(KIND, ELSEWHERE) / records.RECORD).read_text()
    for run_id in (f"20261204-080000-{number:03}abcd" for number in range(201)):
        (folder := records.run_dir(KIND, run_id)).mkdir()
        (folder / records.RECORD).write_text(text.replace(ELSEWHERE, run_id))
    assert [each.run_id for each in last_censuses({"gpu1"}).values()] == [NEW]
    assert [each.run_id for each in last_censuses({"gpu1", "gpu2"}).values()] == [run_id, NEW]
