"""One model on one set of devices: whether a shape fits, and the largest that does."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fleet.engines.memory import Device, Footprint, MemoryModel, PlannedShape
from fleet.models.description import Model

MOST_CONTEXT = 2**24
MOST_SLOTS = 2**16


@dataclass(frozen=True)
class Fit:
    memory: MemoryModel
    model: Model
    """As the engine would load it."""
    devices: tuple[Device, ...]
    """Every one of these is used."""
    shape: PlannedShape
    overheads: Mapping[int, float] = field(default_factory=dict)
    """Measured MiB on each device, by the number of devices. They replace the engine's estimate."""

    def having(self, **changes: object) -> "Fit":
        """The same with another shape."""
        return replace(self, shape=self.shape.having(**changes))

    def on_first(self, devices: Sequence[Device], count: int) -> "Fit":
        return replace(self.having(tensor_parallel=count), devices=tuple(devices[:count]))

    def divided(self, devices: Sequence[Device], count: int | None = None) -> "Fit":
        """Among `count`; else the fewest that fit with the margin, or without; else the most."""
        if count:
            return self.on_first(devices, count)
        tries = (self.on_first(devices, n) for n in self.memory.counts(len(devices)))
        legal = [one for one in tries if not one.split_problem]
        starting = [one for one in legal if not one.start_problem] or legal
        roomy = next((one for one in starting if one.fits_with_margin), None)
        return roomy or next((one for one in starting if one.fits), starting[-1])

    @property
    def ranks(self) -> int:
        """The devices that work on each token together."""
        return len(self.devices) if self.memory.splits_tensors else 1

    @property
    def split_problem(self) -> str | None:
        return self.memory.split_problem(self.model, len(self.devices))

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
        if (overhead := self.overheads.get(len(self.devices))) is None:
            return found
        usages = tuple(replace(usage, overhead=overhead) for usage in found.devices)
        return replace(found, devices=usages)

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
    def fits(self) -> bool:
        return min(self.rooms) >= 0

    @property
    def fits_with_margin(self) -> bool:
        return all(room >= margin for room, margin in zip(self.rooms, self.margins, strict=True))

    @property
    def pool_mib(self) -> float | None:
        """On each device, for an engine that fills its share of a GPU with cache."""
        if self.memory.utilization(self.shape) is None or not self.devices[0].is_gpu:
            return None
        return max(min(self.rooms) + self.footprint.devices[0].kv_cache, 0)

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
        counts = range(len(self.model.layers) + 1, -1, -1)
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
) -> Fit:
    """From a model as it was read. BadInput for a quantization or cache type the engine lacks."""
    prepared = memory.prepare(model, shape.quantization)
    kv_type = memory.kv_type(prepared, shape.kv_type)
    shape = shape.having(kv_type=kv_type, tensor_parallel=len(devices))
    return Fit(memory, prepared, tuple(devices), shape, overheads or {})


def _largest(most: int, holds: Callable[[int], bool]) -> int:
    return bisect_left(range(1, most + 1), True, key=lambda n: not holds(n))
