"""The planner's arithmetic, applied to production's model on production's cards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from fleet.capacity.fit import Fit
from fleet.capacity.predict import Predictor
from fleet.checks.gate import CheckedLaunch
from fleet.host.gpus import Gpu
from fleet.jobs.census.arm_rules import gpus_of
from fleet.records.plan import Predicted
from fleet.records.shape import Settings, Shape
from fleet.service.state import ServiceState
from fleet.service.target import Target


class Sizer:
    """Where a method returns None, the planner cannot say, and `problem` tells why."""

    def __init__(self, target: Target, state: ServiceState, production: CheckedLaunch) -> None:
        self.state = state
        self.production = production
        self.slots = state.served.shape.slots or production.settings.shape.slots or 1
        self.margin_mib = target.service.margin_mib
        self.gpus = gpus_of(state, production, production)
        self._predictor = Predictor(target.host, state.engine)

    @property
    def problem(self) -> str:
        return self._predictor.problem or "the free memory is unknown"

    def predict(
        self, launch: CheckedLaunch, gpus: Sequence[Gpu], shape: Shape | None = None
    ) -> Predicted | None:
        if launch.command is None or launch.missing:
            return None
        settings = replace(self._on_host(launch), shape=shape or launch.settings.shape)
        return self._predictor.predict(
            settings, launch.command.cwd, gpus=gpus, command=launch.command, build=launch.build
        )

    def fit(self, launch: CheckedLaunch, gpus: Sequence[Gpu]) -> Fit | None:
        if (command := launch.command) is None or launch.missing:
            return None
        settings = self._on_host(launch)
        if launch is self.production and settings.shape.context_per_slot is None:
            served = self.state.served.shape.model_dump(exclude_none=True)
            settings = replace(settings, shape=settings.shape.model_copy(update=served))
        return self._predictor.fit(
            settings, command.cwd, gpus=gpus, command=command, build=launch.build
        )

    def damage(self, launch: CheckedLaunch) -> Iterator[str]:
        if launch.command and launch.identity.model:
            yield from filter(
                None, [self._predictor.damage(self._on_host(launch), launch.command.cwd)]
            )

    def need(self, slots: int, context: int, kv_type: str) -> Predicted | None:
        shape = Shape(slots=slots, context_per_slot=context, shared_pool=False, kv_type=kv_type)
        return self.predict(self.production, self.gpus, shape)

    def largest_context(self, slots: int, kv_type: str, ceiling_mib: float | None) -> int | None:
        command = self.production.command
        if command is None or ceiling_mib is None:
            return None
        return self._predictor.largest_context(
            self._on_host(self.production),
            command.cwd,
            gpus=self.gpus,
            ceiling_mib=ceiling_mib,
            slots=slots,
            kv_type=kv_type,
            command=command,
            build=self.production.build,
        )

    @property
    def ceiling_mib(self) -> float | None:
        """What is free now, and what production would give back."""
        if self.gpus:
            pids = set(self.state.pids)
            rooms = [_room(gpu, pids) for gpu in self.gpus]
            return None if None in rooms else sum(room or 0 for room in rooms)
        available = self.state.host.gpus.ram_available_mib
        if available is None:
            return None
        # Mapped weights already count as available.
        own = self.predict(self.production, ()) if self.state.active else None
        room = available + ((own.total_mib or 0) - (own.model_mib or 0) if own else 0)
        return min(room, self.state.runtime.memory_limit_mib(self.state) or room)

    @property
    def devices(self) -> int:
        return max(1, len(self.gpus))

    def _on_host(self, launch: CheckedLaunch) -> Settings:
        """A sandbox may give the model another path than the host does."""
        settings, on_host = launch.settings, partial(self.state.runtime.host_path, self.state)
        paths = (settings.model_file or settings.model, settings.projector)
        model, projector = (path and on_host(path) for path in paths)
        return replace(settings, model=model, projector=projector)


def _room(gpu: Gpu, pids: set[int]) -> float | None:
    """Where no process can be told for production's, all that is used is taken to be."""
    if gpu.free_mib is None or gpu.used_mib is None:
        return None
    processes = gpu.processes or ()
    if pids and not any(process.pid in pids for process in processes):
        return gpu.free_mib + gpu.used_mib
    others = sum(process.used_mib or 0 for process in processes if process.pid not in pids)
    return gpu.free_mib + gpu.used_mib - others
