"""What a probe declares, and the functions that build its result."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import median

from fleet.engines.api import Api
from fleet.engines.replies import trouble
from fleet.host.exchange import Replies, Reply, Step
from fleet.measure.speed import Speed, Work
from fleet.records.probes import ProbeResult, ProbeSetup, Spread

_TOO_LONG = re.compile(r"exceeds the available context size|maximum context length")


@dataclass(frozen=True)
class ProbeEvidence:
    """What the host collected from one server."""

    replies: Replies
    reference: Replies
    """Production's replies to the same steps. Empty if production was not measured."""
    files: Mapping[str, str]


@dataclass(frozen=True)
class ReportTable:
    title: str
    caption: str = ""


@dataclass(frozen=True)
class Column:
    """A figure in the report. Columns of several probes may share a table."""

    table: ReportTable
    header: str
    value: Callable[[ProbeResult], float | Spread | str | None]
    format: str | None = None
    """A format spec for the number. By default it gets three digits or more."""


@dataclass(frozen=True)
class Probe:
    steps: Callable[[Api, ProbeSetup], tuple[Step, ...]]
    """The requests that the host sends."""
    judge: Callable[[Api, ProbeSetup, ProbeEvidence], ProbeResult]
    seconds: Callable[[Work, Speed], float]
    """How long the steps take, for the forecast."""
    past_work: Callable[[ProbeResult, Work], Work] = lambda _, work: work
    """The work that an earlier result shows was done, so that its time can be scaled."""
    least_seconds: Callable[[Work], float] = lambda _: 0
    """How long the steps take on any server, however fast."""
    columns: tuple[Column, ...] = ()
    compared: tuple[str, ...] = ()
    """The fields of its result that `fleet compare` sets side by side."""
    long: bool = False
    """An arm that can no longer win skips it, unless the operator named the probe."""
    timed: bool = False
    """Other work on the server or the host distorts its figures."""
    on_production: bool = True
    stands_alone: bool = False
    """It only passes or fails, and has no figure to compare with production's."""
    one_step: bool = False
    """It is a single step, so `probe_timeout` limits the whole probe."""


SPEED = ReportTable("Speed, tokens/s", "Median (lowest–highest). Depth is the prompt's tokens.")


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
