"""What status and the audit make of a bake's folder."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from fleet.cli.views.windows import status_page
from fleet.errors import BadInput
from fleet.jobs.audit.host_rules import window_findings
from fleet.jobs.promote.baking import restore_inventory
from fleet.jobs.promote.rollback import bake_to_answer
from fleet.jobs.promote.rollout import HostPromotion, undone_by_bakes
from fleet.jobs.serve.options import ServeOptions
from fleet.records.window import Restore, WindowSummary
from fleet.window.handle import BakeFolder, Event, Window, Windows
from fleet.window.status import status_of
from fleet.window.watch import Ended

HARM = "baking 600, harm the server died, reverting 2"


def folder(run_id, job, events, *, state="restored", running=False, collected=True):
    who = {"operator": "ops@desk", "account": "ops", "opened_at": datetime.now(UTC)}
    summary = WindowSummary(
        run_id=run_id, job=job, service="chat", guard="system", lifetime_s=9, **who
    )
    said = tuple(Event(1, *event.partition(" ")[::2]) for event in events.split(", "))
    return Window(summary, f"/{run_id}", state, running, collected, 2, said)


@pytest.mark.parametrize(
    ("events", "watcher", "revert", "title", "codes"),
    [
        ("baking 600", "runs", None, "is baking", []),
        ("baking 600", "gone", None, "NOT WATCHED", ["bake-unwatched"]),
        ("baking 600, passed", "over", None, "has passed", []),
        ("baking 600, ended /a was changed", "over", None, "ended early", []),
        (f"{HARM}, reverted", "over", "finished, kept", "was UNDONE", ["bake-reverted"]),
        (f"{HARM}, failed", "over", "rejected died, finished", "NOT UNDONE", ["bake-failed"]),
    ],
)
def test_status_opens_with_the_bake_and_the_audit_warns_of_harm(
    events, watcher, revert, title, codes
):
    made = [folder("1", "set", "finished, kept")]
    made += [folder("2", "revert", revert, collected=False)] if revert else []
    bake = BakeFolder(
        folder("1", "set", events, running=watcher == "runs"), watcher == "over", (1200,)
    )
    windows = Windows(tuple(made), locked=False, holder=None, bakes=(bake,))
    status = status_of("gpu", windows)
    assert title in status_page(status).title and status.bakes[0].watched_s == 12
    assert [finding.code for finding in window_findings(windows, 2)] == codes
    assert ("the server died" in (status.bakes[0].reason or "")) == bool(revert)


def test_a_rollback_stops_at_an_unseen_revert_only_if_that_is_the_newest_change():
    bake = BakeFolder(folder("1", "set", f"{HARM}, reverted"), True, ())
    revert = folder("2", "revert", "finished, kept", collected=False)
    windows = Windows((revert,), locked=False, holder=None, bakes=(bake,))
    assert [bake_to_answer(windows, ["chat"], run) for run in ("0", "3")] == [bake, None]
    canary, other = (
        HostPromotion(promoted_in="0", undone_change="1"),
        HostPromotion(promoted_in="0"),
    )
    assert undone_by_bakes({"a": canary, "b": other}) == ["a"]
    assert undone_by_bakes({"a": canary, "b": HostPromotion(promoted_in="3")}) == []


def test_a_model_on_several_hosts_cannot_be_baked():
    with pytest.raises(BadInput, match="--bake needs one --host"):
        ServeOptions(model="a/b", bake="10m").on_hosts(["one", "two"])


def test_a_host_that_is_lost_during_a_revert_is_not_asked_about_the_inventory():
    lost = Ended(None, Restore(state="unknown"), lost="the connection was lost")
    unreachable = SimpleNamespace(host=SimpleNamespace(run=pytest.fail))
    restore_inventory(unreachable, lost, SimpleNamespace(note=pytest.fail, warn=pytest.fail))
