"""What stored censuses say about a model on a host. Each corrects only what it exercised."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median

from fleet.capacity.fit import ComputeFigure, Fit, fit_on
from fleet.capacity.planner import Corrections
from fleet.capacity.speed import MeasuredRate
from fleet.engines import Engine
from fleet.engines.memory import Device, PlannedShape
from fleet.errors import BadInput
from fleet.host.command import Command
from fleet.models.description import Model
from fleet.records import store
from fleet.records.census import KIND, Arm, Census

_MOST_READ = 500
_MOST_USED = 5
_EXPLAINED = 0.1
"""A build's rules are kept while they come this near to the compute buffers that it logged."""


@dataclass(frozen=True)
class _Boot:
    arm: Arm
    fit: Fit
    """The arm's own shape, as planned."""


def corrections_for(
    host: str,
    engine: Engine,
    model: Model,
    devices: Sequence[Device],
    shape: PlannedShape,
    stamp: tuple[int, int] | None = None,
) -> Corrections | None:
    """From the newest runs with this host, engine, model and kind of card.

    `stamp` is the size and time of the host's program, where it was found.
    """
    runs = _runs(host, engine, model, devices)
    if not runs:
        return None
    count = len(runs[0][0].hardware.gpus) or 1
    arms = [arm for _, served in runs for arm in served]
    cards = (*devices, *[devices[0]] * count)[:count]
    boots = [boot for arm in arms if (boot := _boot(arm, engine, model, cards, shape.build))]
    own = [boot for boot in boots if stamp and _stamp(boot.arm) == stamp]
    build = _build(own if stamp else boots, engine, shape.build)
    boots, own = ([replace(b, fit=b.fit.having(build=build)) for b in one] for one in (boots, own))
    overheads = [size for arm in arms if (size := _overhead_mib(arm)) is not None]
    found = Corrections(
        overhead_mib=median(overheads) / count if overheads else None,
        grown_mib=max(map(_grown_mib, arms)) / count,
        rates=tuple(_rates(arms, engine, model)),
        computes=tuple(map(_compute, own)),
        build=build,
        run_ids=tuple(run.run_id for run, _ in runs),
        devices=count,
    )
    return found if overheads or found.rates or found.computes else None


def _runs(
    host: str, engine: Engine, model: Model, devices: Sequence[Device]
) -> list[tuple[Census, list[Arm]]]:
    names = {device.name for device in devices if device.is_gpu}
    runs: list[tuple[Census, list[Arm]]] = []
    for run in store.readable_runs(KIND, Census, _MOST_READ, hosts=[host]):
        cards = run.hardware.gpus
        if (run.host, run.engine, bool(cards)) != (host, engine.name, bool(names)):
            continue
        if set(cards) <= names and (not runs or cards == runs[0][0].hardware.gpus):
            served = [a for a in (run.baseline, *run.arms) if a and _served(a, model)]
            runs += [(run, served)] if served else []
        if len(runs) == _MOST_USED:
            break
    return runs


def _served(arm: Arm, model: Model) -> bool:
    if arm.verdict not in (None, "fits", "tight", "reshaped"):
        return False
    if (file := arm.identity.model) is None:
        return model.repository is not None and model.repository in arm.argv
    own = {(posixpath.basename(one.name), one.size) for one in model.files}
    is_folder = posixpath.normpath(file.path) == model.source and model.format == "safetensors"
    return is_folder or (posixpath.basename(file.path), file.size_bytes) in own


def _stamp(arm: Arm) -> tuple[int, int] | None:
    binary = arm.identity.binary
    return (binary.size_bytes, binary.modified) if binary else None


def _boot(
    arm: Arm, engine: Engine, model: Model, devices: Sequence[Device], build: int | None
) -> _Boot | None:
    """None where its compute buffers cannot be set beside the plan's."""
    command = Command(arm.argv or ("",))
    if not (arm.served.context_per_slot and _logged_compute(arm)):
        return None
    sizes = {name: value for name, value in (*arm.requested, *arm.served) if value is not None}
    try:
        shape = engine.memory.tuned(PlannedShape(build=build).having(**sizes), command)
        shape = shape.having(**arm.served.model_dump(exclude_none=True))
        fit = fit_on(engine.memory, model, devices, shape)
        alike = len(fit.estimated_compute) == len(_logged_compute(arm))
    except BadInput:
        return None
    return _Boot(arm, fit) if alike and not engine.memory.unmodelled(command) else None


def _logged_compute(arm: Arm) -> tuple[float, ...]:
    devices = arm.ledger.devices
    on_gpus = tuple(d.compute_mib for d in devices if d.compute_mib and not d.on_host)
    return on_gpus or ((arm.ledger.compute_mib,) if arm.ledger.compute_mib else ())


def _build(boots: Sequence[_Boot], engine: Engine, supposed: int | None) -> int | None:
    """The rules that explain the logged compute buffers, whatever the build calls itself."""

    def error(build: int | None) -> float:
        return max(
            abs(sum(b.fit.having(build=build).estimated_compute) / sum(_logged_compute(b.arm)) - 1)
            for b in boots
        )

    if not boots or error(supposed) < _EXPLAINED:
        return supposed
    best = min((supposed, *engine.memory.eras), key=error)
    return best if error(best) < _EXPLAINED else supposed


def _compute(boot: _Boot) -> ComputeFigure:
    estimated = boot.fit.estimated_compute
    return ComputeFigure(estimated, _logged_compute(boot.arm), "a census of this build")


def _grown_mib(arm: Arm) -> float:
    """What a GPU's use rose by as the fill probe ran."""
    fill, memory = arm.probes.get("fill"), arm.memory
    if not (fill and fill.depth_tokens and memory.kind == "gpu"):
        return 0
    return max((memory.peak_mib or 0) - (memory.used_mib or 0), 0)


def _overhead_mib(arm: Arm) -> float | None:
    """What the server took beyond its ledger, less what grew with a full slot.

    In RAM, pages that it never touched are not taken.
    """
    ledger, memory = arm.ledger, arm.memory
    used = memory.peak_mib or memory.used_mib
    idle = [device.idle_mib for device in memory.devices] if memory.kind == "gpu" else [0.0]
    if None in (ledger.model_mib, ledger.kv_mib, ledger.compute_mib, *idle) or not (used and idle):
        return None
    parts = (ledger.model_mib, ledger.kv_mib, ledger.state_mib, ledger.compute_mib)
    expected = arm.predicted.growth_mib if arm.predicted else None
    grown = _grown_mib(arm) if expected is None else min(_grown_mib(arm), expected)
    return max(
        used
        - grown
        - sum(size or 0 for size in (*parts, ledger.extra_mib, ledger.other_mib, *idle)),
        0,
    )


def _rates(arms: Sequence[Arm], engine: Engine, model: Model) -> Iterator[MeasuredRate]:
    """Of one stream. A fill of every slot at once measures something else."""
    for arm in arms:
        try:
            kind = engine.memory.kv_type(model, arm.requested.kv_type)
        except BadInput:
            continue
        for probe in filter(None, map(arm.probes.get, ("rate", "fill"))):
            if not probe.filled_every_slot and probe.decode_tps and probe.decode_tps.median:
                depth = probe.depth_tokens or 1
                yield MeasuredRate(probe.decode_tps.median, depth, kind, bool(arm.rate_flags))
