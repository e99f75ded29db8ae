"""What a service serves, against its flags, the inventory, the last census and the last audit."""

import posixpath
from collections.abc import Iterator
from datetime import datetime

from fleet.host.command import masked
from fleet.jobs.audit.history import LastCensus, Measured
from fleet.jobs.audit.speed_rules import speed_findings, with_rate
from fleet.quantities import format_duration, format_tokens
from fleet.records.audit import Finding, ServiceAudit
from fleet.records.audit_history import Usual
from fleet.service.findings import found
from fleet.service.state import ServiceState
from fleet.values import updated

_ROUNDING = 256

_DEATHS = 2
"""The first may have been of a server that worked. The second was of its successor."""


def drift_findings(
    state: ServiceState, now: ServiceAudit, usual: Usual, census: LastCensus | None
) -> Iterator[Finding]:
    yield from _context(state, now)
    names = (state.settings.model, state.served.model_path, state.served.model)
    wanted = state.service.model
    if state.many_models:
        if wanted and state.models and not any(model.is_named(wanted) for model in state.models):
            yield found("model-drift", f"It has no model {wanted}, which the inventory names.")
    elif wanted and now.model and not any(_same_model(wanted, name) for name in names if name):
        yield found("model-drift", f"It serves {now.model}, and the inventory says {wanted}.")
    if changes := "; ".join(shape_changes(now, usual)):
        # As the subject, it makes a second change in a row a new finding.
        yield found("changed", f"Since the last audit: {changes}.", masked(changes))
    # A census knows the model's file by the host's path.
    model = state.running.on_host(now.model) if state.running and now.model else now.model
    there = updated(now, model=model)
    measured = _as_measured(there, census, state.served.model_path) if census else None
    if census and not measured and now.model and now.context_per_slot:
        shape = f"{posixpath.basename(now.model)} at {format_tokens(now.context_per_slot)} a slot"
        yield found("unmeasured", f"It serves {shape}, which census {census.run_id} did not.")
    counts = census and census.run_id != usual.accepted_over
    census_tps = measured.decode_tps if measured and counts else None
    yield from speed_findings(now.decode_tps, usual, state.service.min_tps, census_tps)


def next_usual(now: ServiceAudit, usual: Usual, at: datetime) -> Usual:
    facts = {"model": now.model, "slots": now.slots, "context_per_slot": now.context_per_slot}
    known = {key: value for key, value in facts.items() if value is not None}
    return with_rate(updated(usual, **known), now.decode_tps, at)


def _context(state: ServiceState, now: ServiceAudit) -> Iterator[Finding]:
    if (served := now.context_per_slot) is None:
        return
    has = f"Each slot has {format_tokens(served)} tokens"
    wanted, asked = state.service.context_per_slot, state.settings.shape.context_per_slot
    if wanted and not wanted <= served < wanted + _ROUNDING:
        yield found("context-drift", f"{has}, and the inventory says {format_tokens(wanted)}.")
    elif asked and served < asked:
        yield found("context-drift", f"{has}, though its flags ask for {format_tokens(asked)}.")


def shape_changes(now: ServiceAudit, usual: Usual) -> Iterator[str]:
    for what, was, has in (
        ("model", usual.model, now.model),
        ("slots", usual.slots, now.slots),
        ("context per slot", usual.context_per_slot, now.context_per_slot),
    ):
        if None not in (was, has) and was != has:
            yield f"{what} {was} -> {has}"


def _as_measured(now: ServiceAudit, census: LastCensus, path: str | None) -> Measured | None:
    """Of those that served this shape, the slowest: an arm may have been promoted since."""
    alike = [
        arm
        for arm in (census.baseline, *census.arms)
        if arm
        and arm.context_per_slot == now.context_per_slot
        and (arm.model is None or any(_same_model(arm.model, n) for n in (now.model, path) if n))
    ]
    return min(alike, key=lambda arm: arm.decode_tps or float("inf"), default=None)


def _same_model(wanted: str, name: str) -> bool:
    """A bare file name stands for that file in any folder."""
    if "/" in wanted and "/" in name:
        return posixpath.normpath(wanted) == posixpath.normpath(name)
    return posixpath.basename(wanted) == posixpath.basename(name)


def with_crash_loop(
    state: ServiceState, findings: list[Finding], usual: Usual, at: datetime, *, asked: bool
) -> tuple[list[Finding], Usual]:
    """Report a server that dies late in every boot, and so is found loading by every audit.

    While a window is open no server is `asked`, and only a closed port shows a boot.
    """
    others = [each for each in findings if each.code != "server-loading"]
    young = state.uptime is not None and state.uptime < state.service.boot_timeout_s
    if len(others) < len(findings) or (not asked and young and not state.addresses):
        usual = updated(usual, loading_since=usual.loading_since or at)
        loop = next(_crash_loop(state, usual, at), None)
        return [loop, *others] if loop else findings, usual
    if (health := state.replies.get("health")) and health.status == 200:
        usual = updated(usual, restarts=state.status.restarts, loading_since=None)
    return findings, usual


def _crash_loop(state: ServiceState, usual: Usual, at: datetime) -> Iterator[Finding]:
    count, before = state.status.restarts or 0, usual.restarts or 0
    # A start by hand sets the count back.
    if (deaths := count - before if count >= before else count) >= _DEATHS:
        message = f"It is loading again, and has died {deaths} times since it was seen to answer."
        yield found("crash-loop", message)
    seconds = (at - (usual.loading_since or at)).total_seconds()
    if seconds > state.service.boot_timeout_s:
        message = f"It was loading {format_duration(seconds)} ago too, and has not answered since."
        yield found("crash-loop", message)
