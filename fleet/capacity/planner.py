"""From a model, some devices and a shape to a plan. Nothing here reads or runs anything."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleet.capacity import speed
from fleet.capacity.cards import card_of
from fleet.capacity.contracts import contracts_of, verdict_of
from fleet.capacity.fit import Fit, fit_on
from fleet.capacity.remedies import remedies
from fleet.engines import Engine
from fleet.engines.memory import Device, PlannedShape
from fleet.errors import BadInput
from fleet.models.description import Model
from fleet.quantities import MIB, format_tokens
from fleet.records.plan import (
    Bases,
    Basis,
    DeviceSummary,
    MemoryBudget,
    ModelSummary,
    Plan,
    PlanHardware,
    Split,
)


@dataclass(frozen=True)
class Corrections:
    """What stored censuses measured of this model on this hardware."""

    overhead_mib: float | None = None
    """On each device."""
    rate: speed.MeasuredRate | None = None
    run_ids: tuple[str, ...] = ()
    devices: int = 0
    """How many devices they used. A plan for another number is not corrected."""

    @property
    def overheads(self) -> dict[int, float]:
        return {} if self.overhead_mib is None else {self.devices: self.overhead_mib}


def plan(
    model: Model,
    engine: Engine,
    devices: Sequence[Device],
    shape: PlannedShape,
    *,
    source: str = "given",
    freed_mib: float | None = None,
    corrections: Corrections | None = None,
    notes: Sequence[str] = (),
) -> Plan:
    """It uses the first devices, as few as fit unless the shape says how many."""
    if (shape.tensor_parallel or 1) > len(devices):
        raise BadInput(
            f"--tensor-parallel {shape.tensor_parallel} needs that many GPUs, "
            f"and the plan has {sum(device.is_gpu for device in devices)}."
        )
    corrections = corrections or Corrections()
    fit = fit_on(engine.memory, model, devices[:1], shape, corrections.overheads)
    fit = fit.divided(devices, shape.tensor_parallel)
    if corrections.devices != len(fit.devices):
        corrections = Corrections()
    contracts = contracts_of(fit)
    verdict, budgets = verdict_of(contracts), tuple(_budgets(fit))
    memory, pool, on_host = fit.memory, fit.pool_mib, fit.footprint.host.total
    tokens = None if pool is None else memory.token_capacity(fit.model, fit.shape, pool)
    return Plan(
        model=_summary(fit.model),
        engine=engine.name,
        hardware=PlanHardware(
            source=source,
            kind="gpu" if devices[0].is_gpu else "cpu",
            devices=tuple(map(_device, devices)),
            used=len(fit.devices),
            freed_mib=freed_mib,
        ),
        seq_len=shape.context_per_slot,
        batch_size=shape.slots,
        kv_type=str(fit.shape.kv_type),
        tensor_parallel=fit.ranks,
        gpu_memory_utilization=None if pool is None else memory.utilization(shape),
        memory_budget=budgets[fit.tightest],
        device_budgets=budgets,
        host_memory_mib=round(on_host, 2) or None,
        max_context=fit.largest_context(),
        max_batch=fit.largest_batch(),
        kv_capacity_tokens=tokens,
        splits=tuple(_splits(fit, devices)),
        roofline=speed.roofline(fit),
        throughput=speed.throughput(fit, corrections.rate),
        contracts=contracts,
        verdict=verdict,
        would_fit=remedies(fit, model, devices, shape) if verdict == "blocked" else (),
        notes=(*notes, *model.notes, *_notes(fit, model, engine, corrections)),
        censuses=corrections.run_ids,
    )


def _summary(model: Model) -> ModelSummary:
    return ModelSummary(
        name=model.name,
        source=model.source,
        format=model.format,
        architecture=model.architecture,
        known_architecture=model.known,
        parameters=model.parameters,
        active_parameters=speed.active_parameters(model),
        quantization=model.quantization.name,
        layers=len(model.layers),
        context_limit=model.context_limit,
        file_size_mib=round(model.file_size / MIB, 2) if model.file_size else None,
    )


def _device(device: Device) -> DeviceSummary:
    sizes = {"total_mib": round(device.total_mib, 2), "free_mib": round(device.free_mib, 2)}
    return DeviceSummary.model_validate(vars(device) | sizes)


def _budgets(fit: Fit) -> Iterator[MemoryBudget]:
    # An engine with ranks pads and copies tensors among them, and repacks quantized ones.
    whole = fit.ranks == 1
    repacked = fit.memory.splits_tensors and not fit.model.quantization.is_float
    cache: Basis = "exact" if fit.footprint.cache_exact else "estimated"
    basis = Bases(
        weights="exact" if fit.model.weights_exact and whole and not repacked else "estimated",
        kv_cache=cache,
        state=cache,
        compute="estimated",
        overhead="measured" if len(fit.devices) in fit.overheads else "estimated",
    )
    for place, (device, usage) in enumerate(zip(fit.devices, fit.footprint.devices, strict=True)):
        index = place if device.index is None else device.index
        yield MemoryBudget(
            device=f"GPU {index}" if device.is_gpu else device.name,
            **usage.rounded(),
            available_mib=round(fit.ceilings[place], 2),
            margin_mib=round(fit.margins[place], 2),
            basis=basis,
        )


def _splits(chosen: Fit, devices: Sequence[Device]) -> Iterator[Split]:
    for count in sorted({*chosen.memory.counts(len(devices)), len(chosen.devices)}):
        fit = chosen.on_first(devices, count)
        context = None if fit.split_problem else fit.largest_context()
        yield Split(count=count, problem=fit.split_problem, max_context=context)


def _notes(fit: Fit, original: Model, engine: Engine, corrections: Corrections) -> Iterator[str]:
    was, now = original.quantization.name, fit.model.quantization.name
    if original.format not in (*fit.memory.formats, "config"):
        yield f"{engine.title} does not load {original.format}: convert the model first."
    if was != now:
        yield f"The weights are {was}, and are sized as they would be in {now}."
    if fit.footprint.context != fit.shape.context_per_slot:
        yield f"{engine.title} rounds the context up to {format_tokens(fit.footprint.context)}."
    if corrections.rate and corrections.rate.disturbed:
        yield "The speed was measured beside other work, and may be too low."
    unknown = {device.name for device in fit.devices if device.is_gpu and not card_of(device)}
    for name in sorted(unknown):
        yield f"fleet does not know the bandwidth of the {name}."
