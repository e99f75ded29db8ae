"""Which rollout `rollback --group` undoes. The receipts are synthetic."""

import pytest

from fleet.errors import Refused
from fleet.jobs.promote.rollout import HostPromotion, last_rollout
from fleet.records.promotion import Receipt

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
