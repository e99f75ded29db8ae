"""What a census needs to know of a service's users. The host is asked only once it matters."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fleet.errors import Refused, Unreachable
from fleet.inventory.workload import parse_load
from fleet.measure.replay.production import recording_of
from fleet.measure.replay.stretch import Recording
from fleet.measure.traffic.reading import service_traffic
from fleet.quantities import format_duration
from fleet.records.census import Arm
from fleet.records.traffic import Traffic
from fleet.service.state import ServiceState
from fleet.service.target import Target
from fleet.values import updated

REPLAYED_S = 86400
CONTEXT_S = 7 * 86400
"""A quiet weekend must not hide the long prompts of a working day."""
_OTHER_LOADS = "Give --load lengths of your own, trace=FILE or file=FILE."


class NoTraffic(Refused):
    """There are no requests to replay."""


@dataclass
class RecentTraffic:
    target: Target
    state: ServiceState
    _read: dict[float, Traffic | Refused] = field(default_factory=dict)

    def recording(self) -> Recording:
        since_s = self._since_s or REPLAYED_S
        traffic, name = self._traffic(since_s), self.target.name
        if isinstance(traffic, Refused):
            raise NoTraffic(f"--load production: {traffic.message}", traffic.fix)
        if recording := recording_of(traffic):
            return recording
        if traffic.requests and not traffic.prompt_tokens.count:
            message = f"--load production: {traffic.source} does not have the lengths of prompts."
            raise NoTraffic(message, f"`fleet traffic` says what would help. {_OTHER_LOADS}")
        fix = f"Look further back, with 'production since=TIME'. Or: {_OTHER_LOADS}"
        if traffic.since and (traffic.until - traffic.since).total_seconds() < 0.99 * since_s:
            fix = f"It has nothing from before {traffic.since:%Y-%m-%d %H:%M} UTC. {_OTHER_LOADS}"
        raise NoTraffic(
            f"--load production: {traffic.source} shows no request that {name} answered in the "
            f"last {format_duration(since_s)}.",
            fix,
        )

    @property
    def requests(self) -> int:
        traffic = self._traffic(self._since_s or REPLAYED_S)
        return 0 if isinstance(traffic, Refused) else traffic.requests or 0

    @property
    def has_queued(self) -> bool:
        """Whether over a twentieth of the requests may have waited for a slot."""
        traffic = self._traffic(self._since_s or REPLAYED_S)
        if isinstance(traffic, Refused):
            return False
        return (traffic.may_have_waited or 0) > (traffic.requests or 0) / 20

    def context_needed_of(self, arms: Sequence[Arm]) -> int | None:
        """An arm with production's context holds all that production does, so nothing is read."""
        slot = self._slot
        if all(slot and (arm.requested.context_per_slot or 0) >= slot for arm in arms):
            return None
        traffic = self._traffic(self._since_s or CONTEXT_S)
        return None if isinstance(traffic, Refused) else context_to_keep(traffic)

    @property
    def _slot(self) -> int | None:
        """Production's, also while it is stopped."""
        shapes = self.state.served.shape, self.state.known_settings.shape
        return shapes[0].context_per_slot or shapes[1].context_per_slot

    @property
    def _since_s(self) -> float | None:
        return parse_load(self.target.service.load or "").since_s

    def _traffic(self, since_s: float) -> Traffic | Refused:
        if since_s not in self._read:
            try:
                traffic = service_traffic(self.target, self.state, since_s)
                self._read[since_s] = updated(traffic, context_per_slot=self._slot)
            except Unreachable:
                raise
            except Refused as error:
                self._read[since_s] = error
        return self._read[since_s]


def context_to_keep(traffic: Traffic) -> int | None:
    """Room for every prompt that production takes now, and for 99% of them with their answers."""
    prompts, slot = traffic.prompt_tokens, traffic.context_per_slot or 2**63
    lengths = [bucket.low for bucket in prompts.buckets]
    lengths += [request.prompt_tokens or 0 for request in traffic.sample]
    longest = max((length for length in lengths if length < slot), default=None)
    if longest is None or not prompts.count:
        return None
    # Histograms do not pair a prompt with its answer.
    usual = traffic.context_tokens.p99 or (prompts.p99 or 0) + (traffic.output_tokens.p50 or 0)
    return int(min(slot, max(longest + 1, usual)))
