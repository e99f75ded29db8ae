"""The charts of a census's HTML page."""

from collections.abc import Iterable, Sequence

from fleet.cli.views.census_tables import (
    FLAGGED,
    VERDICTS,
    divergence_text,
    probe,
    rate_text,
    timed_name,
)
from fleet.cli.views.page import Bar, Chart, Span, figure
from fleet.quantities import format_duration
from fleet.records.census import Arm, Census

_MEMORY = ("weights", "KV cache", "compute", "other use", "growth under probes", "in use")
_TIMELINE = ("boot", "probes", "stop", "restore")


def memory_chart(arms: Sequence[Arm]) -> Chart:
    bars = []
    for arm in arms:
        used, free, ledger = arm.memory.used_mib, arm.memory.free_mib, arm.ledger
        if used is None:
            continue
        peak = max(used, arm.memory.peak_mib or 0)
        parts = [ledger.model_mib or 0, ledger.kv_mib or 0, ledger.compute_mib or 0]
        sizes = [*zip(_MEMORY, (*parts, used - sum(parts)), strict=False)]
        # The log may hide its ledger, and in RAM a buffer is not resident until it is written to.
        if not 0 < sum(parts) <= used:
            sizes = [("in use", used)]
        sizes.append(("growth under probes", peak - used))
        ceiling = None if free is None else used + free
        text = f"{figure(peak)} of {figure(ceiling)}"
        bars.append(Bar(arm.name, _stacked(sizes), text, ceiling))
    caption = "The line is the ceiling: used plus free, as measured."
    return Chart("Peak memory against the ceiling, MiB", bars, _MEMORY, caption)


def speed_charts(arms: Sequence[Arm]) -> list[Chart]:
    charts = []
    for phase in ("decode", "prefill"):
        bars = [
            Bar(
                timed_name(arm).text,
                (Span("slowest run", 0, rate.low), Span("spread", rate.low, rate.high)),
                f"{rate_text(rate)} at depth {figure(probe(arm, 'rate').depth_tokens)}",
                rate.median,
            )
            for arm in arms
            if (rate := getattr(probe(arm, "rate"), f"{phase}_tps"))
        ]
        caption = "The line is the median. Spreads that overlap are a tie."
        if any(bar.label.endswith(" *") for bar in bars):
            caption += f" {FLAGGED}"
        charts.append(Chart(f"{phase.title()}, tokens/s", bars, ("slowest run", "spread"), caption))
    return charts


def drift_chart(arms: Sequence[Arm]) -> Chart:
    bars = [
        Bar(arm.name, (Span("mean", 0, mean),), divergence_text(mean), drift.kl_divergence_deep)
        for arm in arms
        if (mean := (drift := probe(arm, "drift")).kl_divergence) is not None
    ]
    caption = "Shorter is closer to production. The line is the mean deep in the context."
    return Chart("KL divergence, nats", bars, ("mean",), caption)


def timeline_chart(census: Census) -> Chart:
    bars = []
    if census.stop_s is not None:
        bars.append(Bar("stop", (Span("stop", 0, census.stop_s),), format_duration(census.stop_s)))
    for arm in census.booted:
        if arm.started_s is None or arm.ended_s is None:
            continue
        booted = arm.ended_s if arm.boot_s is None else min(arm.started_s + arm.boot_s, arm.ended_s)
        spans = (Span("boot", arm.started_s, booted), Span("probes", booted, arm.ended_s))
        took = format_duration(arm.ended_s - arm.started_s)
        bars.append(Bar(arm.name, spans, f"{took}, {VERDICTS[arm.verdict].text}"))
    down, restore = census.downtime_s, census.restore.seconds
    if down is not None and restore is not None:
        span = Span("restore", max(0, down - restore), down)
        bars.append(Bar("restore", (span,), format_duration(restore)))
    title = "The window, from the stop to production's first token"
    return Chart(title, bars, _TIMELINE, "Between the bars, an arm is ended and its memory freed.")


def _stacked(sizes: Iterable[tuple[str, float]]) -> list[Span]:
    spans, start = [], 0.0
    for series, size in sizes:
        if size > 0:
            spans.append(Span(series, start, start + size))
            start += size
    return spans
