"""The one way to read a service's traffic, whatever its source."""

from collections.abc import Sequence
from datetime import UTC, datetime

from fleet.engines.traffic import LogSource
from fleet.errors import Refused
from fleet.inventory.workload import Objective
from fleet.measure.traffic.conclusions import with_conclusions
from fleet.measure.traffic.counters import from_counters
from fleet.measure.traffic.log import from_log
from fleet.measure.traffic.samples import sample_of, stored_samples
from fleet.records.traffic import ServiceChange, Traffic
from fleet.service.state import ServiceState
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.history import past_windows


def service_traffic(
    target: Target, state: ServiceState, since_s: float, *, slo: Sequence[Objective] = ()
) -> Traffic:
    """Reads the last `since_s` seconds. It sends the server no request.

    `state` is from an inspection that had the server describe itself. For one of a router's models,
    pass `state.about(model)`. Raises Refused where there is no source to read.
    """
    source, since = state.engine.traffic, state.clock[0] - since_s
    if source is None:
        raise Refused(
            f"fleet cannot read the traffic of {state.engine.title} servers.",
            "Give --load a shape of your own, or your own requests with file=.",
        )
    past = [
        (window, note)
        for _, window, note in past_windows(target.host, target.account)
        if window.summary.service == target.name or window.summary.port == target.service.port
    ]
    audits = stored_samples(target.host.name, target.name, since)
    shape = state.served.shape
    traffic = Traffic(
        host=target.host.name,
        service=target.name,
        source="",
        until=datetime.fromtimestamp(state.clock[0], UTC),
        slots=shape.slots,
        context_per_slot=shape.context_per_slot,
    )
    if isinstance(source, LogSource):
        windows = [window for window, _ in past]
        traffic = from_log(traffic, source, target, state, since, windows, audits)
    else:
        traffic = from_counters(traffic, source, since, [*audits, sample_of(state)])
    began = traffic.since.timestamp() if traffic.since else since
    changes = (
        ServiceChange(
            at=datetime.fromtimestamp(int(kept.at), UTC),
            action=window.summary.job,
            arm=note.arm if note else None,
        )
        for window, note in past
        if (kept := window.first("kept")) and kept.at >= began
    )
    traffic = updated(traffic, changes=tuple(sorted(changes, key=lambda change: change.at)))
    return with_conclusions(traffic, slo)
