"""The planner's arithmetic, applied to production's model on production's cards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleet.capacity.predict import Predictor
from fleet.engines.api import Served
from fleet.host.gpus import Gpu
from fleet.jobs.census.arm_rules import gpus_of
from fleet.jobs.census.inspection import Inspected
from fleet.jobs.census.production import Scene
from fleet.records.plan import Predicted
from fleet.records.shape import Shape


class Sizer:
    """Where a method returns None, the planner cannot say, and `problem` tells why."""

    def __init__(self, scene: Scene, production: Inspected, served: Served) -> None:
        self.slots = served.shape.slots or production.settings.shape.slots or 1
        self.margin_mib = scene.target.service.margin_mib
        self._scene = scene
        self._production = production
        self._gpus = gpus_of(scene.recipe, scene.around, production, production)
        self._predictor = Predictor(scene.target.host, scene.recipe.engine)

    @property
    def problem(self) -> str:
        return self._predictor.problem or "the free memory is unknown"

    def predict(self, launch: Inspected, gpus: Sequence[Gpu]) -> Predicted | None:
        if launch.command is None or launch.missing:
            return None
        return self._predictor.predict(
            launch.settings, launch.command.cwd, gpus=gpus, command=launch.command
        )

    def damage(self, launch: Inspected) -> Iterator[str]:
        if launch.command and launch.identity.model:
            yield from filter(None, [self._predictor.damage(launch.settings, launch.command.cwd)])

    def need(self, slots: int, context: int, kv_type: str) -> Predicted | None:
        shape = Shape(slots=slots, context_per_slot=context, shared_pool=False, kv_type=kv_type)
        settings = replace(self._production.settings, shape=shape)
        return self.predict(replace(self._production, settings=settings), self._gpus)

    def largest_context(self, slots: int, kv_type: str, ceiling_mib: float | None) -> int | None:
        command = self._production.command
        if command is None or ceiling_mib is None:
            return None
        return self._predictor.largest_context(
            self._production.settings,
            command.cwd,
            gpus=self._gpus,
            ceiling_mib=ceiling_mib,
            slots=slots,
            kv_type=kv_type,
            command=command,
        )

    @property
    def ceiling_mib(self) -> float | None:
        """What is free now, and what production would give back."""
        if self._gpus:
            pids = set(self._scene.around.service.pids)
            rooms = [_room(gpu, pids) for gpu in self._gpus]
            return None if None in rooms else sum(room or 0 for room in rooms)
        available = self._scene.around.gpus.ram_available_mib
        if available is None:
            return None
        # Mapped weights already count as available.
        own = self.predict(self._production, ()) if self._scene.active else None
        room = available + ((own.total_mib or 0) - (own.model_mib or 0) if own else 0)
        limit = self._scene.around.service.unit.get("MemoryMax", "")
        return min(room, int(limit) / 1024**2) if limit.isdigit() else room

    @property
    def devices(self) -> int:
        return max(1, len(self._gpus))


def _room(gpu: Gpu, pids: set[int]) -> float | None:
    """Where no process can be told for production's, all that is used is taken to be."""
    if gpu.free_mib is None or gpu.used_mib is None:
        return None
    processes = gpu.processes or ()
    if pids and not any(process.pid in pids for process in processes):
        return gpu.free_mib + gpu.used_mib
    others = sum(process.used_mib or 0 for process in processes if process.pid not in pids)
    return gpu.free_mib + gpu.used_mib - others
