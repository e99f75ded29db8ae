"""What stored censuses say about a model's overhead and speed on a host."""

import posixpath
from collections.abc import Sequence
from statistics import median

from fleet.capacity.planner import Corrections
from fleet.capacity.speed import MeasuredRate
from fleet.engines import Engine
from fleet.engines.memory import Device
from fleet.errors import BadInput
from fleet.models.description import Model
from fleet.records import store
from fleet.records.census import KIND, Arm, Census

_MOST_READ = 500
_MOST_USED = 5


def corrections_for(
    host: str, engine: Engine, model: Model, devices: Sequence[Device], kv_type: str | None
) -> Corrections | None:
    """From the newest runs with this host, engine, model and kind of card."""
    names = {device.name for device in devices if device.is_gpu}
    runs: list[tuple[Census, list[Arm]]] = []
    for run in store.readable_runs(KIND, Census, _MOST_READ):
        cards = run.hardware.gpus
        if (run.host, run.engine, bool(cards)) != (host, engine.name, bool(names)):
            continue
        if set(cards) <= names and (not runs or cards == runs[0][0].hardware.gpus):
            served = [a for a in (run.baseline, *run.arms) if a and _served(a, model)]
            runs += [(run, served)] if served else []
        if len(runs) == _MOST_USED:
            break
    arms = [arm for _, served in runs for arm in served]
    overheads = [size for arm in arms if (size := _overhead_mib(arm)) is not None]
    rate = _rate(arms, engine, model, kv_type)
    if not (overheads or rate):
        return None
    count = len(runs[0][0].hardware.gpus) or 1
    overhead = median(overheads) / count if overheads else None
    return Corrections(overhead, rate, tuple(run.run_id for run, _ in runs), count)


def _served(arm: Arm, model: Model) -> bool:
    if arm.verdict not in (None, "fits", "tight", "reshaped"):
        return False
    if (file := arm.identity.model) is None:
        return model.repository is not None and model.repository in arm.argv
    own = {(posixpath.basename(one.name), one.size) for one in model.files}
    is_folder = posixpath.normpath(file.path) == model.source and model.format == "safetensors"
    return is_folder or (posixpath.basename(file.path), file.size_bytes) in own


def _overhead_mib(arm: Arm) -> float | None:
    """What the server took beyond its ledger. In RAM, pages that it never touched are not taken."""
    ledger, memory = arm.ledger, arm.memory
    used = memory.peak_mib or memory.used_mib
    idle = [device.idle_mib for device in memory.devices] if memory.kind == "gpu" else [0.0]
    if None in (ledger.model_mib, ledger.kv_mib, ledger.compute_mib, *idle) or not (used and idle):
        return None
    parts = (ledger.model_mib, ledger.kv_mib, ledger.state_mib, ledger.compute_mib)
    return max(used - sum(size or 0 for size in (*parts, ledger.extra_mib, *idle)), 0)


def _rate(
    arms: Sequence[Arm], engine: Engine, model: Model, kv_type: str | None
) -> MeasuredRate | None:
    """The middle one: of the undisturbed arms with this cache type, where there are such."""
    rates = []
    for arm in arms:
        probe, kind = arm.probes.get("rate"), _own_name(engine, model, arm.requested.kv_type)
        if probe and probe.decode_tps and probe.decode_tps.median and kind:
            depth = probe.depth_tokens or 1
            rates.append(MeasuredRate(probe.decode_tps.median, depth, kind, bool(arm.rate_flags)))
    rates = [rate for rate in rates if not rate.disturbed] or rates
    alike = [rate for rate in rates if rate.kv_type == _own_name(engine, model, kv_type)] or rates
    return sorted(alike, key=lambda rate: rate.decode_tps)[(len(alike) - 1) // 2] if alike else None


def _own_name(engine: Engine, model: Model, kv_type: str | None) -> str | None:
    try:
        return engine.memory.kv_type(model, kv_type)
    except BadInput:
        return None
