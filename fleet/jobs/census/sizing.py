"""The planner's arithmetic, applied to production's model on production's cards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleet.capacity.fit import Fit
from fleet.capacity.hardware import held_mib
from fleet.capacity.predict import Predictor, largest_context_under, predicted
from fleet.checks.gate import CheckedLaunch
from fleet.errors import Refused
from fleet.host.gpus import Gpu
from fleet.jobs.census.arm_rules import gpus_of
from fleet.records.plan import Predicted
from fleet.records.shape import Settings, Shape
from fleet.service.memory_limits import memory_limit
from fleet.service.runtimes import arm_runner
from fleet.service.state import ServiceState
from fleet.service.target import Target
from fleet.values import updated

_CONTEXT_STEP = 1024


class Sizer:
    """A method returns None if the planner cannot size the launch. `problem` then says why."""

    def __init__(self, target: Target, state: ServiceState, production: CheckedLaunch) -> None:
        self.state = state
        self.production = production
        self.slots = state.served.shape.slots or production.settings.shape.slots or 1
        self.margin_mib = target.service.margin_mib
        self.gpus = gpus_of(state, production, production)
        self._predictor = Predictor(target.host, state.engine, may_be_root=target.as_root)

    @property
    def problem(self) -> str:
        return self._predictor.problem or "the free memory is unknown"

    def fit(
        self, launch: CheckedLaunch, gpus: Sequence[Gpu], shape: Shape | None = None
    ) -> Fit | None:
        if launch.command is None or launch.missing:
            return None
        shape = shape or launch.settings.shape
        if launch is self.production and shape.context_per_slot is None:
            shape = shape.model_copy(update=self.state.served.shape.model_dump(exclude_none=True))
        settings = replace(self._on_host(launch), shape=shape)
        return self._predictor.fit(settings, launch.command, gpus, launch.build)

    def predict(
        self, launch: CheckedLaunch, gpus: Sequence[Gpu], shape: Shape | None = None
    ) -> Predicted | None:
        fit = self.fit(launch, gpus, shape)
        return predicted(fit) if fit else None

    def damage(self, launch: CheckedLaunch) -> Iterator[str]:
        if launch.command and launch.identity.model:
            yield from filter(
                None, [self._predictor.damage(self._on_host(launch), launch.command.cwd)]
            )

    def need(self, slots: int, context: int, kv_type: str) -> Predicted | None:
        shape = Shape(slots=slots, context_per_slot=context, shared_pool=False, kv_type=kv_type)
        return self.predict(self.production, self.gpus, shape)

    def largest_context(self, slots: int, kv_type: str, ceiling_mib: float | None) -> int | None:
        shape = updated(self.production.settings.shape, kv_type=kv_type, context_per_slot=1)
        if ceiling_mib is None or not (fit := self.fit(self.production, self.gpus, shape)):
            return None
        fit = fit.having(slots=slots, shared_pool=False)
        self._predictor.problem = fit.quantization_problem
        return 0 if fit.quantization_problem else largest_context_under(fit, ceiling_mib)

    def longest(self, slots: int, kv_type: str) -> int:
        """The longest round context that keeps the margin. Refused where that is unknown."""
        context = self.largest_context(slots, kv_type, self.room_mib)
        if context is None:
            raise Refused(
                f"The longest context cannot be worked out: {self.problem}.",
                "Give --want a size, as 2x128k.",
            )
        return context - (context % _CONTEXT_STEP if context > _CONTEXT_STEP else 0)

    def production_mib(self, gpu: Gpu) -> float:
        """If production's processes cannot be identified, counts all used memory as theirs."""
        state = self.state
        return (held_mib(gpu, state.pids) or gpu.used_mib or 0) if state.active else 0

    @property
    def ceiling_mib(self) -> float | None:
        """What is free now, and what production would give back."""
        if self.gpus:
            if any(gpu.free_mib is None or gpu.used_mib is None for gpu in self.gpus):
                return None
            return sum((gpu.free_mib or 0) + self.production_mib(gpu) for gpu in self.gpus)
        available = self.state.host.gpus.ram_available_mib
        if available is None:
            return None
        # Mapped weights already count as available.
        own = self.predict(self.production, ()) if self.state.active else None
        room = available + ((own.total_mib or 0) - (own.model_mib or 0) if own else 0)
        return min(room, limit.mib) if (limit := memory_limit(self.state)) else room

    @property
    def room_mib(self) -> float | None:
        """The ceiling, less each device's margin."""
        ceiling = self.ceiling_mib
        return None if ceiling is None else ceiling - self.margin_mib * max(1, len(self.gpus))

    def _on_host(self, launch: CheckedLaunch) -> Settings:
        """A sandbox may give the model another path than the host does."""
        settings, on_host = launch.settings, arm_runner(self.state).host_path
        paths = (settings.model_file or settings.model, settings.projector)
        model, projector = (path and on_host(path) for path in paths)
        return replace(settings, model=model, projector=projector)
