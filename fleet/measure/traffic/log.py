"""Traffic from a server's log, which the host sums up: see templates/traffic/read.sh."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any, cast

from fleet.engines.traffic import LogSource
from fleet.errors import Refused
from fleet.host.scripts import Sections
from fleet.measure.traffic.figures import Sums, distribution, hour_of, hours_and_days, overlaps
from fleet.records.traffic import (
    AuditSample,
    Bucket,
    Distribution,
    PastRequest,
    RequestOutcome,
    Traffic,
)
from fleet.rendering import Setting
from fleet.service.capture import with_files
from fleet.service.inspect import with_target
from fleet.service.state import ServiceState
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.handle import Window

READ_TIMEOUT_S = 600
_SAMPLE_SIZE = 4000
_CHECKED_JOBS = ("promote", "set", "rollback")
"""Each asks the new server for one short completion."""
_MOST_SPANS = 3000
"""One variable takes them to awk, and it may hold 128 KiB."""
_STEP_ABOVE, _STEP = 8192, 32
"""summary.awk rounds longer lengths up to this step."""

Rows = Mapping[str, list[list[str]]]
"""The words of each line of summary.awk, by its first."""


def from_log(
    traffic: Traffic,
    source: LogSource,
    target: Target,
    state: ServiceState,
    since: float,
    windows: Sequence[Window],
    audits: Sequence[AuditSample],
) -> Traffic:
    # Only a router marks the lines of each model.
    names = [model.name for model in state.models] if state.many_models else []
    model = state.model.name if state.model and source.names_models else None
    names += [model] if model and model not in names else []
    spans = sorted((*own_spans(windows), *_audit_spans(audits, state)))
    settings: dict[str, Setting] = {
        **reader_settings(source, since),
        "STARTED": 0 if state.uptime is None else int(state.clock[0] - state.uptime),
        "MODEL_NAMES": "\n".join(names),
        "ONLY_MODEL": names.index(model) + 1 if model else 0,
        "OUTAGES": [round(1000 * time) for outage in outages(windows) for time in outage],
        "OWN_SPANS": " ".join(
            f"{start:.2f} {end:.2f} {requests} {texts}"
            for start, end, requests, texts in spans[-_MOST_SPANS:]
            if end >= since
        ),
    }
    target = with_target(target, with_files(target, state) if state.definition.words else state)
    said = target.run("traffic/read.sh", settings, timeout=READ_TIMEOUT_S + 60)
    place = said["file"].text.strip() if "file" in said else target.runtime.keeps_output_in
    if place is None:
        raise Refused(
            f"Nothing shows where {target.name} on {traffic.host} writes its log.",
            "Name the file as `log` in the inventory.",
        )
    traffic = updated(traffic, source=place, model=model)
    return read_summary(traffic, source, said, since, names)


def reader_settings(source: LogSource, since: float) -> dict[str, Setting]:
    """How templates/traffic/read.sh reads this kind of log."""
    return {
        "FORMATS": source.formats,
        "FILE_FORMATS": source.formats_in_a_file or source.formats,
        "LEGIBLE": source.legible,
        "ELAPSED_STAMPS": source.elapsed_stamps,
        "SINCE": max(1, int(since)),
        "SAMPLE": _SAMPLE_SIZE,
        "READ_S": READ_TIMEOUT_S,
    }


def outages(windows: Sequence[Window]) -> Iterator[tuple[float, float]]:
    """From each stop of the server by fleet to the next time that one served."""
    for window in windows:
        stopped = None
        for event in window.events:
            if event.kind in ("stopped", "undoing"):
                stopped = event.at
            elif stopped and event.kind in ("serving", "verified"):
                yield stopped, event.at
                stopped = None


def own_spans(windows: Sequence[Window]) -> Iterator[tuple[float, float, int, int]]:
    """When a window had production to itself: while it held users, probed or checked a change."""
    for window in windows:
        if (holding := window.first("holding")) and not holding.detail:
            yield from ((stopped, serving, -1, -1) for stopped, serving in outages([window]))
        began = None
        for event in window.events:
            if event.kind == "serving" or (event.kind == "drained" and window.first("arm")):
                began = event.at
            elif began and event.kind in ("question", "rejected", "stopping"):
                yield began, event.at, -1, -1
                began = None
            elif began and event.kind == "kept" and window.summary.job in _CHECKED_JOBS:
                # Users may be let in by now. The stamps in a file are a little off.
                yield began - 1, event.at + 1, 1, 1
            elif event.kind == "undrained":
                began = None


def _audit_spans(
    audits: Sequence[AuditSample], state: ServiceState
) -> Iterator[tuple[float, float, int, int]]:
    """An audit goes past a proxy that would load a model for it, and so past its access log."""
    for audit in audits:
        requests = 0 if state.api.loads_when_asked else len(audit.own)
        texts = sum(own.texts for own in audit.own if not own.output_tokens)
        yield audit.at - audit.seconds - 2, audit.at + audit.seconds + 2, requests, texts


def read_summary(
    traffic: Traffic, source: LogSource, said: Sections, since: float, names: Sequence[str] = ()
) -> Traffic:
    if not said["summary"].ok:
        raise Refused(
            f"{traffic.source} on {traffic.host} could not be read to its end.",
            "Check that this account may read it and that awk is installed, or lower --since.",
        )
    rows: dict[str, list[list[str]]] = {}
    for name, *words in filter(None, map(str.split, said["summary"].text.splitlines())):
        rows.setdefault(name, []).append(words)
    if not ("hour" in rows or _number(rows, "own") or said["legible"].ok):
        raise Refused(
            f"{traffic.source} on {traffic.host} has no line of the server that fleet knows, as "
            "far as this account may read it.",
            source.how_to_enable,
        )
    facts = said["facts"].fields
    began, until = _beginning(rows, facts, since), traffic.until.timestamp()
    total, by_hour = _by_hour(rows, began, until)
    has_slots = "at_once" in rows or "output" in rows
    unknown = ["peak_concurrency"] if total.requests and not has_slots else []
    if total.requests:
        unknown += [f"{name}_tokens" for name in ("prompt", "output") if name not in rows]
        unknown += [] if has_slots or source.logs_truncations else ["truncated"]
    outcomes = {name: int(count) for name, count in rows.get("outcome", ())}
    longest_prompt, longest_output, longest_context, longest_cut = map(int, rows["longest"][0])
    sample = [_request(words) for words in rows.get("request", ())]
    figures = total.activity(unknown)
    if "peak_concurrency" in unknown and len(sample) == total.requests:
        figures["peak_concurrency"] = _peak(sample)
    if has_slots or not total.requests:
        figures["too_long"] = outcomes.get("too_long", 0)
        figures |= {name: int(_number(rows, name)) for name in ("lost_caches", "may_have_waited")}
    traffic = updated(
        traffic,
        **figures,
        since=None if began is None else datetime.fromtimestamp(int(began), UTC),
        prompt_tokens=_counts(rows, "prompt", longest_prompt),
        output_tokens=_counts(rows, "output", longest_output),
        context_tokens=_counts(rows, "context", longest_context),
        concurrency=_counts(rows, "at_once", total.peak),
        **{f"{name}_ms": _times(rows, name) for name in ("ttft", "itl", "latency")},
        longest_cut_prompt=longest_cut or None,
        cancelled=outcomes.get("cancelled", 0),
        unauthorized=outcomes.get("unauthorized", 0),
        own_requests=int(_number(rows, "own")),
        models={names[int(number) - 1]: int(count) for number, count in rows.get("model", ())},
        **({} if began is None else hours_and_days(by_hour, began, until, unknown)),
        sample=tuple(sorted(sample, key=lambda request: request.at or 0)),
    )
    return updated(traffic, cannot_tell=tuple(_cannot_tell(traffic, source, facts, since)))


def _number(rows: Rows, name: str) -> float:
    return float(rows[name][0][0])


def _beginning(rows: Rows, facts: Mapping[str, str], since: float) -> float | None:
    """From when on the log would show every request. None where its requests have no times."""
    earliest = _number(rows, "earliest")
    if any(words[0] == "-1" for words in rows.get("hour", ())):
        return None
    if facts.get("from"):
        return max(since, float(facts["from"]))
    return None if earliest < 0 else max(since, earliest - 1)


def _by_hour(rows: Rows, began: float | None, until: float) -> tuple[Sums, dict[int, Sums]]:
    spans = () if began is None else overlaps(min(began, until), until)
    total, by_hour = Sums(), {hour: Sums(seconds=seconds) for hour, seconds in spans}
    total.seconds = sum(each.seconds for each in by_hour.values())
    for hour, *numbers in rows.get("hour", ()):
        part = Sums(*map(float, numbers))
        total.add(part)
        if began is not None:
            # Requests go on arriving while the log is read.
            by_hour[hour_of(min(max(float(hour), began), until))].add(part)
    return total, by_hour


def _counts(rows: Rows, name: str, longest: float) -> Distribution:
    sizes = ((float(value), int(count)) for value, count in rows.get(name, ()))
    buckets = (Bucket(n - _STEP if n > _STEP_ABOVE else n, n, count) for n, count in sizes)
    return distribution(buckets, whole=True, longest=longest)


def _times(rows: Rows, name: str) -> Distribution:
    """The host has rounded them up to three digits, in hundredths of a millisecond."""
    times = ((int(float(value)), int(count)) for value, count in rows.get(name, ()))
    buckets = (
        Bucket(max(0, high - 10 ** max(0, len(str(high - 1)) - 3)) / 100, high / 100, count)
        for high, count in times
    )
    return distribution(buckets, whole=False)


def _request(words: Sequence[str]) -> PastRequest:
    def known(kind: type, word: str) -> Any:
        return None if word.startswith("-") else kind(word)

    at, outcome, *counts, prefill, decode, total, slot = words
    prompt, cached, output = (known(int, word) for word in counts)
    return PastRequest(
        known(float, at),
        cast("RequestOutcome", outcome),
        prompt,
        cached,
        output,
        known(float, prefill),
        known(float, decode),
        known(float, total),
        known(int, slot),
    )


def _peak(requests: Sequence[PastRequest]) -> int | None:
    """Unknown where times are whole seconds, as in Ollama's file: those would seem to overlap."""
    spans = [(r.at, r.at + r.total_ms / 1000) for r in requests if r.at and r.total_ms]
    if all(abs(end - round(end)) < 0.002 for _, end in spans):
        return None
    # The line that ends a request is written a moment after its client has the answer.
    steps = [(min(start + 0.05, (start + end) / 2), 1) for start, end in spans]
    steps += [(end, -1) for _, end in spans]
    return max(accumulate(step for _, step in sorted(steps)))


def _cannot_tell(
    traffic: Traffic, source: LogSource, facts: Mapping[str, str], since: float
) -> Iterator[str]:
    if traffic.since is None:
        yield (
            "The log has no times, so there are no hours, --since may not hold, and a census's "
            f"probes of a drained server pass for users' requests. {source.how_to_get_times}"
        ).strip()
    elif traffic.since.timestamp() > since + 1:
        yield "The log does not go back any further."
    if facts.get("guessed"):
        yield (
            "The log's times count from each start of the server. One that fleet did not stop is "
            "taken to have run until the next began, so its requests may be dated too late."
        )
    if not traffic.requests:
        return
    if traffic.output_tokens.count:
        yield "Only a chat's times include its wait for a slot: the log shows no other's."
    elif traffic.prompt_tokens.count:
        yield "The log has no lengths of answers, and no speeds."
    else:
        yield f"The log has no lengths, cache hits or speeds. {source.how_to_get_lengths}".strip()
    if not source.names_models:
        yield "The log does not say which model a request was for."
