"""Building a probe's result."""

import re
from collections.abc import Iterable
from statistics import median

from fleet.engines.replies import trouble
from fleet.host.exchange import Reply
from fleet.records.probes import ProbeResult, Spread

_TOO_LONG = re.compile(r"exceeds the available context size|maximum context length")


def spread_of(rates: Iterable[float | None]) -> Spread | None:
    known = [rate for rate in rates if rate is not None]
    if not known:
        return None
    return Spread(
        median=round(median(known), 2), low=round(min(known), 2), high=round(max(known), 2)
    )


def passed(detail: str | None = None) -> ProbeResult:
    return ProbeResult(status="pass", detail=detail)


def failed(code: str, detail: str) -> ProbeResult:
    return ProbeResult(status="fail", code=code, detail=detail)


def inconclusive(code: str, detail: str) -> ProbeResult:
    return ProbeResult(status="inconclusive", code=code, detail=detail)


def skipped(detail: str) -> ProbeResult:
    return ProbeResult(status="skipped", detail=detail)


def unanswered(reply: Reply | None) -> ProbeResult:
    """The result of a request whose reply is missing or is not what was asked for."""
    if reply is None:
        return skipped("not reached")
    if reply.timed_out:
        return inconclusive("timeout", trouble(reply))
    if reply.status in (401, 403):
        return inconclusive("unauthorized", trouble(reply))
    if reply.status == 400 and _TOO_LONG.search(reply.body):
        return inconclusive("too_long", trouble(reply))
    return failed("error", trouble(reply))


def worst(results: Iterable[ProbeResult]) -> ProbeResult:
    order = ("fail", "inconclusive", "skipped", "pass")
    return min(results, key=lambda result: order.index(result.status))
