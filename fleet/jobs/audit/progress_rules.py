"""What a server's own counters show from one audit to the next: work done, or a hang."""

import hashlib
from datetime import datetime, timedelta

from fleet.checks.answer import Response
from fleet.quantities import format_duration
from fleet.records.audit_history import Usual
from fleet.service.state import ServiceState
from fleet.values import updated

LONGEST_PREFILL = timedelta(minutes=30)
"""A hung GPU keeps a CPU busy too, so silence that lasts this long is not taken for work."""
LONGEST_STEP = timedelta(minutes=5)
"""For an engine whose counters move while it reads a prompt."""
RECENT = timedelta(minutes=30)
"""How long a user's request stands as proof, and their cached prompt is left alone."""


def with_counters(state: ServiceState, usual: Usual, at: datetime) -> Usual:
    """Notes since when the counters have been as they are."""
    if (counters := state.api.counters(state.replies)) is None:
        return usual
    seen = f"{state.boot} {bool(state.served.busy_slots)} {counters}"
    digest = hashlib.sha256(seen.encode(errors="replace")).hexdigest()[:16]
    return usual if digest == usual.counters else updated(usual, counters=digest, counters_since=at)


def unless_stalled(state: ServiceState, response: Response, usual: Usual, at: datetime) -> Response:
    """A server that has requests in flight, and makes no progress on them, is wedged."""
    busy, still = state.served.busy_slots, _still_for(state, usual, at)
    limit = LONGEST_STEP if state.api.counts_prefill else LONGEST_PREFILL
    if not busy or still < limit or response.answer not in ("busy", "ready") or response.too_slow:
        return response
    lasted = format_duration(still.total_seconds())
    return Response("wedged", f"With {busy} in flight, its counters have not moved in {lasted}.")


def with_patience(
    response: Response, usual: Usual, boot: str | None, at: datetime
) -> tuple[Response, Usual]:
    """For a silent server that seems busy, and has no counters to prove it."""
    since = (usual.unanswered_since if usual.boot == boot else None) or at
    usual = updated(usual, unanswered_since=since if response.busy_unproven else None)
    if response.busy_unproven and at - since >= LONGEST_PREFILL:
        lasted = format_duration((at - since).total_seconds())
        response = Response(
            "wedged", f"{response.message} So it has been in every audit for {lasted}."
        )
    return response, usual


def is_proven_by_users(state: ServiceState, usual: Usual, at: datetime) -> bool:
    """Whether a completion would evict the prompt of a user whom it has answered recently."""
    if not state.running or state.many_models or state.task != "generate":
        return False
    at_stake = state.api.would_evict_prompt(state.running.command, state.replies)
    return at_stake and _still_for(state, usual, at) < RECENT


def _still_for(state: ServiceState, usual: Usual, at: datetime) -> timedelta:
    if state.api.counters(state.replies) is None:
        return timedelta()
    return at - (with_counters(state, usual, at).counters_since or at)
