"""Which rollout `rollback --group` undoes. The receipts are synthetic."""

from contextlib import nullcontext

import pytest

from fleet.errors import Refused
from fleet.jobs.promote import rollout as job
from fleet.jobs.promote.job import HostDiffers
from fleet.jobs.promote.rollback import planned_rollback
from fleet.jobs.promote.rollout import HostPromotion, last_rollout
from fleet.progress import SILENT
from fleet.records.promotion import Receipt
from fleet.values import updated

OLD, NEW = (
    Receipt(service="chat", arm="q8", measured_in=run, paths=(), diff=()) for run in ("1", "4")
)
GONE = {"c": Refused("It does not answer.")}


def test_a_host_that_the_rollout_passed_over_keeps_its_older_promotion():
    seen = {"a": HostPromotion(NEW, "5"), "b": HostPromotion(OLD, "2"), "d": HostPromotion()}
    rollout = last_rollout(seen, GONE)
    assert [name for name, host in seen.items() if host.is_part_of(rollout)] == ["a"]


def test_a_second_try_with_a_host_still_missing_does_not_undo_the_rollout_before():
    seen = {"a": HostPromotion(OLD, "2", rolled_back_in="6")}
    with pytest.raises(Refused, match="c: It does not answer"):
        last_rollout(seen, GONE)
    assert last_rollout(seen, {}) == OLD


def test_a_group_that_was_never_promoted_is_refused():
    with pytest.raises(Refused, match="No host of this group"):
        last_rollout({"a": HostPromotion()}, {})


def test_a_group_goes_on_past_a_host_that_differs_and_stops_at_one_that_fails(monkeypatch):
    monkeypatch.setattr(job, "open_site", lambda loaded, name, progress: nullcontext(name))
    plans = {name: planned_rollback(name, NEW) for name in "abcde"}
    plans["e"] = updated(plans["e"], state="unchanged")
    errors = {"a": HostDiffers("Another GPU."), "c": Refused("A window is open.")}

    def change(name):
        if name in errors:
            raise errors[name]
        return updated(plans[name], state="applied")

    results = list(job._in_turn("rollout", None, plans.values(), change, SILENT))
    states = [each.state for each in results]
    assert states == ["skipped", "applied", "refused", "not_reached", "unchanged"]
    assert results[3].reason == "the rollout stopped at c"
