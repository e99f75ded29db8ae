"""One model on one set of devices: whether a shape fits, and the largest that does."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fleet.engines.memory import Device, Footprint, MemoryModel, PlannedShape
from fleet.engines.stages import stages_of
from fleet.models.description import Model
from fleet.quantities import MOST_CONTEXT, MOST_SLOTS

_USUAL_SEQUENCES = 256


@dataclass(frozen=True)
class ComputeFigure:
    """What the engine gave for each device's compute buffer, beside the estimate for that shape."""

    estimated: tuple[float, ...]
    given: tuple[float, ...]
    source: str


@dataclass(frozen=True)
class Fit:
    memory: MemoryModel
    model: Model
    """As the engine would load it."""
    devices: tuple[Device, ...]
    """Every one of these is used."""
    shape: PlannedShape
    overheads: Mapping[int, float] = field(default_factory=dict)
    """Measured MiB on each device before its slots fill, by the number of devices."""
    computes: tuple[ComputeFigure, ...] = ()

    def having(self, **changes: object) -> "Fit":
        """The same with another shape."""
        return replace(self, shape=self.shape.having(**changes))

    def on_first(self, devices: Sequence[Device], count: int) -> "Fit":
        nodes, ranks = self.shape.nodes, max(count // self.shape.pipeline_parallel, 1)
        by_node = tuple(device for node in range(nodes) for device in devices[node:count:nodes])
        return replace(self.having(tensor_parallel=ranks), devices=by_node)

    def counts(self, available: int) -> list[int]:
        """The numbers of devices worth trying."""
        stages = self.shape.pipeline_parallel
        return [stages * ranks for ranks in self.memory.counts(available // stages)]

    def divided(self, devices: Sequence[Device], ranks: int | None = None) -> "Fit":
        """Uses `ranks` devices a stage if given, and otherwise the fewest that fit.

        A count that keeps the margin is preferred. If none fits, it uses the most.
        """
        if ranks:
            return self.on_first(devices, ranks * self.shape.pipeline_parallel)
        tries = [self.on_first(devices, count) for count in self.counts(len(devices))]
        legal = [one for one in tries if not one.split_problem] or tries
        starting = [one for one in legal if not one.start_problem] or legal
        roomy = next((one for one in starting if one.fits_with_margin), None)
        return roomy or next((one for one in starting if one.fits), starting[-1])

    @property
    def ranks(self) -> int:
        """The devices that work on each token together."""
        together = max(len(self.devices) // self.shape.pipeline_parallel, 1)
        return together if self.memory.splits_tensors else 1

    @property
    def split_problem(self) -> str | None:
        return self.memory.split_problem(self.model, len(self.devices), self.shape)

    @property
    def start_problem(self) -> str | None:
        problems = (self.memory.start_problem(device, self.shape) for device in self.devices)
        return next(filter(None, problems), None)

    @property
    def quantization_problem(self) -> str | None:
        found = (self.memory.quantization_problem(self.model, d, self.shape) for d in self.devices)
        return next(filter(None, found), None)

    @property
    def problem(self) -> str | None:
        """What rules it out, other than its size."""
        return self.quantization_problem or self.split_problem or self.start_problem

    @cached_property
    def footprint(self) -> Footprint:
        found = self.memory.footprint(self.model, self.devices, self.shape)
        usages = found.devices
        if (overhead := self.overheads.get(len(usages))) is not None:
            usages = tuple(replace(usage, overhead=overhead + usage.growth) for usage in usages)
        if figure := self.compute_figure:
            offsets = (
                real - ours for real, ours in zip(figure.given, figure.estimated, strict=True)
            )
            usages = tuple(
                replace(usage, compute=max(usage.compute + offset, min(usage.compute, real)))
                for usage, offset, real in zip(usages, offsets, figure.given, strict=True)
            )
        return replace(found, devices=usages)

    @cached_property
    def estimated_compute(self) -> tuple[float, ...]:
        """On each device, for the model alone."""
        alone = replace(self.model, projector_size=0) if self.model.projector_size else self.model
        return tuple(
            u.compute for u in self.memory.footprint(alone, self.devices, self.shape).devices
        )

    @cached_property
    def compute_figure(self) -> ComputeFigure | None:
        """The engine's, for the shape that is most like this one."""
        alike = [one for one in self.computes if len(one.given) == len(self.devices)]
        return min(
            alike,
            key=lambda one: abs(sum(one.estimated) - sum(self.estimated_compute)),
            default=None,
        )

    @property
    def compute_is_engines(self) -> bool:
        """Whether that figure is for this very shape."""
        figure = self.compute_figure
        return figure is not None and figure.estimated == self.estimated_compute

    @cached_property
    def ceilings(self) -> tuple[float, ...]:
        """What stays on the host comes out of the same pool as a unified GPU's memory."""
        beside = [self.footprint.host.total if d.unified else 0 for d in self.devices]
        tops = (self.memory.ceiling_mib(device, self.shape) for device in self.devices)
        return tuple(max(top - taken, 0) for top, taken in zip(tops, beside, strict=True))

    @property
    def rooms(self) -> list[float]:
        """MiB left under each ceiling."""
        usages = self.footprint.devices
        return [top - usage.total for top, usage in zip(self.ceilings, usages, strict=True)]

    @property
    def margins(self) -> list[float]:
        return [self.memory.margin_mib(device) for device in self.devices]

    @property
    def tightest(self) -> int:
        """The first device that overflows, else the one with the least room past its margin."""
        rooms, margins = self.rooms, self.margins
        return min(range(len(rooms)), key=lambda i: (rooms[i] >= 0, rooms[i] - margins[i]))

    @property
    def host_fits(self) -> bool:
        """Whether main memory holds what stays there beside the GPUs. True where it is unknown."""
        host = self.devices[0].host
        return host is None or self.footprint.host.total <= host.free_mib

    @property
    def prompt_cache_room_mib(self) -> int | None:
        """The main memory left for the engine's prompt cache, where its default is too large."""
        first = self.devices[0]
        if self.model.encoder or not self.fits:
            return None
        if first.unified or not first.is_gpu:
            room = self.rooms[0] - self.margins[0]
        elif first.host:
            room = first.host.free_mib - self.footprint.host.total
            room -= self.memory.margin_mib(first.host)
        else:
            return None
        room = max(room, 0)
        return int(room) if room < self.memory.prompt_cache_mib(self.shape) else None

    def on_any_host(self) -> "Fit":
        """The same, with no regard for the main memory beside the GPUs."""
        if not self.devices[0].host:
            return self
        return replace(self, devices=tuple(replace(one, host=None) for one in self.devices))

    @property
    def fits(self) -> bool:
        return min(self.rooms) >= 0 and self.host_fits

    @property
    def fits_with_margin(self) -> bool:
        pairs = zip(self.rooms, self.margins, strict=True)
        return all(room >= margin for room, margin in pairs) and self.host_fits

    @property
    def utilization(self) -> float | None:
        """The share of each GPU that the engine takes, with its default for these cards."""
        return self.memory.utilization(self.memory.on_device(self.shape, self.devices[0]))

    @property
    def pool_mib(self) -> float | None:
        """On each device, for an engine that fills its share of a GPU with cache."""
        if self.utilization is None or self.shape.pool_tokens or not self.devices[0].is_gpu:
            return None
        return min(self._pools)

    @property
    def token_capacity(self) -> int | None:
        if self.pool_mib is None:
            return None
        shape = self.memory.on_device(self.shape, self.devices[0])
        found = [self.memory.token_capacity(m, shape, pool) for m, pool in self._stage_pools]
        return min((tokens for tokens in found if tokens is not None), default=None)

    @property
    def most_sequences(self) -> int | None:
        """That the engine may be told to run at once, where more would stop its boot."""
        if self.pool_mib is None:
            return None
        found = [self.memory.most_sequences(m, self.shape, pool) for m, pool in self._stage_pools]
        return min((count for count in found if count is not None), default=None)

    @property
    def safe_sequences(self) -> int | None:
        """Half of that, as the pool is an estimate and the states must leave room for a cache."""
        most = self.most_sequences
        return None if most is None else min(max(most // 2, 1), _USUAL_SEQUENCES)

    @property
    def _pools(self) -> list[float]:
        return list(map(self.memory.pool_mib, self.footprint.devices, self.rooms))

    @property
    def _stage_pools(self) -> list[tuple[Model, float]]:
        stages = stages_of(self.model, min(self.shape.pipeline_parallel, len(self.model.layers)))
        pools, ranks = self._pools, self.ranks
        return [(m, min(pools[i * ranks : (i + 1) * ranks] or pools)) for i, m in enumerate(stages)]

    def largest_context(self, holds: Callable[["Fit"], bool] | None = None) -> int:
        """For each slot, with the margin and within the model's limit; 0 for none."""
        holds = holds or (lambda fit: fit.fits_with_margin)
        limit, step = self.model.context_limit or MOST_CONTEXT, self.memory.context_step
        steps = _largest(-(-limit // step), lambda n: holds(self.having(context_per_slot=n * step)))
        return min(steps * step, limit)

    def largest_batch(self) -> int:
        return _largest(MOST_SLOTS, lambda n: self.having(slots=n).fits_with_margin)

    def most_gpu_layers(self) -> int | None:
        """The output counts as a layer. None where not even the buffers fit."""
        counts = range(self.model.blocks + 1, -1, -1)
        return next((n for n in counts if self.having(gpu_layers=n).fits_with_margin), None)

    def fewest_host_experts(self) -> int | None:
        """The layers whose experts must stay on the host; None where all would not be enough."""
        counts = range(len(self.model.layers) + 1)
        return next((n for n in counts if self.having(cpu_moe=n).fits_with_margin), None)


def fit_on(
    memory: MemoryModel,
    model: Model,
    devices: Sequence[Device],
    shape: PlannedShape,
    overheads: Mapping[int, float] | None = None,
    computes: tuple[ComputeFigure, ...] = (),
) -> Fit:
    """From a model as it was read. BadInput for a quantization or cache type the engine lacks."""
    prepared = memory.prepare(model, shape.quantization)
    kv_type = memory.kv_type(prepared, shape.kv_type)
    shape = shape.having(
        kv_type=kv_type, tensor_parallel=max(len(devices) // shape.pipeline_parallel, 1)
    )
    if prepared.draft:
        prepared = replace(prepared, draft=memory.prepare(prepared.draft, None))
    return Fit(memory, prepared, tuple(devices), shape, overheads or {}, computes)


def _largest(most: int, holds: Callable[[int], bool]) -> int:
    if holds(most):
        return most
    return bisect_left(range(1, most), True, key=lambda n: not holds(n)) if holds(1) else 0
