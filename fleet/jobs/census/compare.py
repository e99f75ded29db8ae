"""Two runs or two arms, side by side: what was different, and what that changed."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Literal

from fleet.errors import BadInput
from fleet.jobs.census.stored import ChosenRun, arm_named, choose, every_arm, run_before
from fleet.measure.probes import PROBES
from fleet.measure.qualify import load_levels
from fleet.records.census import Arm, Census, Verdict
from fleet.records.files import FileIdentity
from fleet.records.probes import Spread
from fleet.values import Document, Value

Judgement = Literal["faster", "slower", "tie", "unsure"]


class Side(Value):
    run_id: str
    host: str
    service: str
    started_at: datetime
    unmatched: tuple[str, ...] = ()
    """Arms that the other run lacks."""


class Difference(Value):
    name: str
    before: str | None
    after: str | None


class Measure(Value):
    name: str
    """Its key in a census's arm, such as `memory.peak_mib`."""
    before: float | None
    after: float | None
    change_pct: float | None = None
    judgement: Judgement | None = None
    """For repeated rates. `unsure`: the slower one was taken under contention or traffic."""


class Pair(Value):
    before: str
    after: str
    verdicts: tuple[Verdict | None, Verdict | None]
    setup: tuple[Difference, ...]
    probes: tuple[Difference, ...]
    measures: tuple[Measure, ...]
    cautions: tuple[str, ...]


class Comparison(Document):
    before: Side
    after: Side
    setup: tuple[Difference, ...]
    pairs: tuple[Pair, ...]


_FIGURES = {
    "served": ("slots", "context_per_slot"),
    "ledger": ("model_mib", "kv_mib", "state_mib", "compute_mib"),
    "memory": ("used_mib", "free_mib", "peak_mib"),
}
Figure = float | Spread | None


def compare_stored(before: str | None, after: str | None, host: str | None = None) -> Comparison:
    """Left out, `after` is the newest run, and `before` the same service's run before that."""
    later = choose(after, host)
    earlier = choose(before, host) if before else ChosenRun(run_before(later.census))
    return compare(earlier, later)


def compare(before: ChosenRun, after: ChosenRun) -> Comparison:
    """Arms are paired by name, unless both are given."""
    olds, news = ({arm.name: arm for arm in every_arm(side.census)} for side in (before, after))
    if named := before.arm or after.arm:
        old = before.arm or arm_named(before.census, named.name)
        pairs = [(old, after.arm or arm_named(after.census, named.name))]
        olds = news = {}
    else:
        pairs = [(olds[name], arm) for name, arm in news.items() if name in olds]
    one_run = before.census.run_id == after.census.run_id
    if one_run and all(old.name == new.name for old, new in pairs):
        raise BadInput(
            "--before and --after name the same thing.",
            "Give two runs or two arms, each as RUN, ARM or RUN:ARM.",
        )
    return Comparison(
        before=_side(before.census, [name for name in olds if name not in news]),
        after=_side(after.census, [name for name in news if name not in olds]),
        setup=_differences(_run_setup(before.census), _run_setup(after.census)),
        pairs=tuple(_pair(old, new, one_run=one_run) for old, new in pairs),
    )


def _side(census: Census, unmatched: list[str]) -> Side:
    return Side(**dict(census), unmatched=tuple(unmatched))


def _pair(old: Arm, new: Arm, *, one_run: bool) -> Pair:
    was, now = dict(_figures(old)), dict(_figures(new))
    measures = (_measure(name, was.get(name), now.get(name), old, new) for name in was | now)
    statuses = (
        {name: probe.status for name, probe in arm.probes.items() if probe.status != "skipped"}
        for arm in (old, new)
    )
    return Pair(
        before=old.name,
        after=new.name,
        verdicts=(old.verdict, new.verdict),
        setup=_differences(_arm_setup(old), _arm_setup(new)),
        probes=_differences(*statuses),
        measures=tuple(m for m in measures if (m.before, m.after) != (None, None)),
        cautions=tuple(_cautions(old, new, one_run=one_run)),
    )


def _measure(name: str, was: Figure, now: Figure, old: Arm, new: Arm) -> Measure:
    before, after = (x.median if isinstance(x, Spread) else x for x in (was, now))
    judgement: Judgement | None = None
    # The fill is sent once, so it has no spread to judge by.
    if isinstance(was, Spread) and isinstance(now, Spread) and name.startswith("probes.rate."):
        judgement, slower = ("faster", old) if now.median > was.median else ("slower", new)
        judgement = "tie" if was.overlaps(now) else "unsure" if slower.rate_flags else judgement
    pct = round(100 * (after - before) / abs(before), 1) if before and after is not None else None
    return Measure(name=name, before=before, after=after, change_pct=pct, judgement=judgement)


def _figures(arm: Arm) -> Iterator[tuple[str, Figure]]:
    """Each by its key in the record. A load's levels are named by their load, so they pair up."""
    for part, keys in _FIGURES.items():
        yield from ((f"{part}.{key}", getattr(getattr(arm, part), key)) for key in keys)
    yield "boot_s", arm.boot_s
    for name, probe in PROBES.items():
        result = arm.probes.get(name)
        yield from ((f"probes.{name}.{key}", getattr(result, key, None)) for key in probe.compared)
    for level in load_levels(arm):
        at = f"probes.load.levels[{level.label}]"
        for key in ("failed", "output_tps", "requests_per_s", "goodput_rps"):
            yield f"{at}.{key}", getattr(level, key)
        for metric in ("ttft", "itl", "latency"):
            for rank in ("p50", "p95"):
                yield f"{at}.{metric}_ms.{rank}", getattr(level.percentiles(metric), rank)
    if command := arm.probes.get("command"):
        yield from ((f"probes.command.metrics.{k}", v) for k, v in command.metrics.items())


def _cautions(old: Arm, new: Arm, *, one_run: bool) -> Iterator[str]:
    for side, arm in (("before", old), ("after", new)):
        yield from (f"The rates {side} may be too low: {flag}" for flag in arm.rate_flags)
        if any("p95" in level.latency_ms.too_few for level in load_levels(arm)):
            yield f"A p95 {side} comes from too few requests."
    drifts = [dict(_figures(arm))["probes.drift.kl_divergence"] for arm in (old, new)]
    if not one_run and None not in drifts:
        yield "Each drift is from production as it was in that run."


def _differences(
    before: Mapping[str, str | None], after: Mapping[str, str | None]
) -> tuple[Difference, ...]:
    return tuple(
        Difference(name=name, before=before.get(name), after=after.get(name))
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    )


def _run_setup(census: Census) -> dict[str, str | None]:
    gpus = census.hardware.gpus
    return {
        "engine": census.engine,
        "GPUs": ", ".join(f"{gpus.count(name)} × {name}" for name in dict.fromkeys(gpus)) or None,
        "driver": census.hardware.driver,
        "CPUs": str(census.hardware.cpus or "") or None,
        "load": str(census.load) if census.load else None,
        "SLO": " ".join(map(str, census.slo)) or None,
        "configuration": census.configuration and census.configuration[:12],
    }


def _arm_setup(arm: Arm) -> dict[str, str | None]:
    return {
        "version": arm.identity.version,
        "binary": _file(arm.identity.binary),
        "model": _file(arm.identity.model),
        "other files": ", ".join(filter(None, map(_file, arm.identity.other_files))) or None,
        "cache": arm.requested.kv_type,
        **{f"set {key}": value for key, value in arm.overrides.items()},
    }


def _file(file: FileIdentity | None) -> str | None:
    """The digest shows a file that was replaced under the same name."""
    return f"{file.path.rpartition('/')[2]} ({file.digest[:8]})" if file else None
