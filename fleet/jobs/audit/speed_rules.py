"""A service's speed, against the inventory, the last census and its reference rate.

The reference is the best rate that an audit has seen. Only `--accept` lowers it, so neither a
slow decline, nor time, nor a promotion makes a loss the usual.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime

from fleet.quantities import format_list
from fleet.records.audit import Finding
from fleet.records.audit_history import Usual
from fleet.service.findings import found
from fleet.values import updated

SLOW = 0.5
"""Of the reference. One short completion is too noisy for a finer line."""
_AS_FAST = 0.8
"""Of the reference. At this rate, the changes so far have cost nothing."""
_CHANGES_KEPT = 4


def speed_findings(
    tps: float | None, usual: Usual, min_tps: float | None, census_tps: float | None
) -> Iterator[Finding]:
    if tps is None:
        return
    for source, rate, share in (
        ("the inventory asks for", min_tps, 1),
        ("an earlier audit saw", usual.decode_tps, SLOW),
        ("the last census saw", census_tps, SLOW),
    ):
        if rate and tps < share * rate:
            message = f"It gives {tps:.1f} tokens/s after a short prompt; {source} {rate:.1f}."
            if usual.changes and usual.decode_tps:
                message += f" Changed since it was that fast: {format_list(usual.changes)}."
            yield found("slow", message)
            return


def with_changes(usual: Usual, changes: Iterable[str]) -> Usual:
    """The first ones are kept, since the loss began with one of them."""
    return updated(usual, changes=tuple(dict.fromkeys((*usual.changes, *changes)))[:_CHANGES_KEPT])


def with_rate(usual: Usual, tps: float | None, at: datetime) -> Usual:
    reference = usual.decode_tps or 0
    if tps is None or tps < SLOW * reference:
        return usual
    changes = () if tps >= _AS_FAST * reference else usual.changes
    return updated(usual, decode_tps=max(tps, reference), timed_at=at, changes=changes)
