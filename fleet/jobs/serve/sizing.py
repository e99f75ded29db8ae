"""The shape to serve: the least loss first, then the fewest GPUs, then the longest context."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fleet.capacity.fit import Fit, fit_on
from fleet.engines import Engine
from fleet.engines.launcher import Build
from fleet.engines.memory import Device, Request
from fleet.host.command import Command
from fleet.jobs.serve.options import ServeOptions
from fleet.models.description import Model

USEFUL_CONTEXT = 32768
LEAST_CONTEXT = 4096
MOST_SLOTS = 4
AS_STORED = "none"

Pool = tuple[Device, ...]


@dataclass(frozen=True)
class Search:
    engine: Engine
    build: Build
    model: Model
    order: ServeOptions
    pools: tuple[Pool, ...]
    """Devices that can work together. Main memory is a pool of one."""

    def best(self) -> Fit | None:
        fit = next(self._whole(), None) or next(self._offloaded(), None)
        return fit and self._grown(fit)

    def asking(self, **changes: object) -> "Search":
        """The same with other switches."""
        switches = replace(self.order.switches, **changes)  # type: ignore[arg-type]
        return replace(self, order=replace(self.order, switches=switches))

    def fit(self, devices: Pool, quant: str | None, kv_type: str | None, context: int) -> Fit:
        switches, private = self.order.switches, self.engine.launcher.private_caches
        extra = self.engine.memory.tuned(Request(), Command(("", *self.order.args), self.order.env))
        request = Request(
            micro_batch=extra.micro_batch,
            flash_attention=extra.flash_attention,
            full_window_cache=extra.full_window_cache,
            context=context,
            slots=(switches.slots or 1 + switches.batch) if private else 1,
            kv_type=kv_type,
            quantization=quant,
            utilization=switches.gpu_memory_utilization,
            gpu_layers=switches.gpu_layers,
        )
        fit = fit_on(self.engine.memory, self.model, devices, request)
        return fit.having(utilization=fit.memory.utilization(fit.request))

    def problem(self, fit: Fit) -> str | None:
        """What rules a fit out, other than its size."""
        memory = fit.memory
        problems = (
            memory.quantization_problem(fit.model, fit.devices[0], fit.request),
            memory.split_problem(fit.model, len(fit.devices)),
            *(memory.start_problem(device, fit.request) for device in fit.devices),
        )
        return next(filter(None, problems), None)

    def counts(self, pool: Pool) -> Sequence[int]:
        most = min(len(pool), self.engine.launcher.most_devices)
        if asked := self.order.switches.tensor_parallel:
            return [asked] if asked <= most else []
        return self.engine.memory.counts(most)

    def quantizations(self, pool: Pool) -> tuple[str | None, ...]:
        possible = self.engine.launcher.quantizations(self.build, self.model, pool[0])
        if self.order.quant is None:
            return (None, *possible)
        if self.order.quant.lower() == AS_STORED:
            return (None,)
        name = self.engine.memory.prepare(self.model, self.order.quant).quantization.name
        return (None,) if name == self.model.quantization.name else (name,) * (name in possible)

    def cache_types(self, pool: Pool) -> tuple[str | None, ...]:
        switches = self.order.switches
        if switches.kv_type:
            return (switches.kv_type,)
        if not switches.no_fp8_cache:
            return self.engine.launcher.cache_types(self.model, pool[0])
        # A checkpoint can itself ask for an FP8 cache.
        return ("bf16" if self.engine.memory.kv_type(self.model, None) == "fp8" else None,)

    def contexts(self) -> tuple[int, ...]:
        if self.order.context:
            return (self.order.context,)
        limit = self.model.context_limit or USEFUL_CONTEXT
        return tuple(dict.fromkeys(min(size, limit) for size in (USEFUL_CONTEXT, LEAST_CONTEXT)))

    def _whole(self) -> Iterator[Fit]:
        ranked = [
            ((loss, short, cache, count), pool[:count], quant, kv_type, context)
            for pool in self.pools
            for loss, quant in enumerate(self.quantizations(pool))
            for short, context in enumerate(self.contexts())
            for cache, kv_type in enumerate(self.cache_types(pool))
            for count in self.counts(pool)
        ]
        for _, devices, quant, kv_type, context in sorted(ranked, key=lambda entry: entry[0]):
            fit = self.fit(devices, quant, kv_type, context)
            if not self.problem(fit) and fit.fits_with_margin:
                yield fit

    def _offloaded(self) -> Iterator[Fit]:
        switches, pool = self.order.switches, self.pools[0]
        whole_or_nothing = self.order.needs_gpu or switches.gpu_layers is not None
        if not self.engine.launcher.offloads or whole_or_nothing or not pool[0].is_gpu:
            return
        if not self.quantizations(pool):
            return
        devices = pool[: self.counts(pool)[-1]]
        fit = self.fit(devices, None, self.cache_types(pool)[0], self.contexts()[-1])
        if self.problem(fit):
            return
        if self.model.experts and (layers := fit.fewest_host_experts()):
            yield fit.having(host_experts=layers)
        elif layers := fit.most_gpu_layers():
            yield fit.having(gpu_layers=layers)

    def _grown(self, fit: Fit) -> Fit:
        on_gpu = fit.devices[0].is_gpu
        if not self.order.context:
            # Main memory is the whole host's, and a model of unknown limit may not reach further.
            bounded = not on_gpu or not self.model.context_limit
            longest = min(fit.largest_context(), USEFUL_CONTEXT if bounded else 2**31)
            fit = fit.having(context=max(longest, fit.request.context))
        switches = self.order.switches
        if (
            self.engine.launcher.private_caches
            and not switches.slots
            and (on_gpu or switches.batch)
        ):
            fit = fit.having(slots=min(fit.largest_batch(), MOST_SLOTS))
        return fit


def pools_of(engine: Engine, devices: Sequence[Device]) -> tuple[Pool, ...]:
    """Ranks need cards of one kind; layers need only one vendor. The largest pool comes first."""
    groups: dict[tuple[str | None, ...], list[Device]] = {}
    for device in devices:
        kind = (device.architecture, device.name) if engine.memory.splits_tensors else ()
        groups.setdefault((device.vendor, *kind), []).append(device)
    # Cards within a GiB of each other keep their order, so that the choice is steady.
    pools = (tuple(sorted(g, key=lambda d: -round(d.free_mib / 1024))) for g in groups.values())
    return tuple(sorted(pools, key=lambda pool: -sum(device.free_mib for device in pool)))
