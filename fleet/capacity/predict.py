"""The planner's figures for a server's command line, as a census sets them beside its own."""

from collections.abc import Sequence
from dataclasses import replace

from fleet.capacity.fit import Fit, fit_on
from fleet.capacity.hardware import devices_of, main_memory
from fleet.engines import Engine
from fleet.engines.memory import Companions, Device, PlannedShape
from fleet.errors import BadInput, FleetError
from fleet.host.base import Host
from fleet.host.command import Command
from fleet.host.gpus import Gpu
from fleet.host.other_account import as_account
from fleet.models.description import Model
from fleet.models.diagnosis import Unloadable
from fleet.models.reader import read_model
from fleet.records.plan import Predicted
from fleet.records.shape import Settings
from fleet.values import updated


class Predictor:
    """Each model's header is read from the host once. If `fit` returns None, `problem`
    says why. `gpus` are those that the server uses; none means main memory.
    """

    def __init__(self, host: Host, engine: Engine, *, may_be_root: bool = False) -> None:
        self.problem: str | None = None
        self._host = host
        self._may_be_root = may_be_root
        self._memory = engine.memory
        self._models: dict[tuple[str, str | None, str | None, Companions], Model | FleetError] = {}

    def fit(
        self, settings: Settings, command: Command, gpus: Sequence[Gpu], build: int | None = None
    ) -> Fit | None:
        self.problem = None
        shape = PlannedShape(context_per_slot=1, build=build).having(
            **{k: v for k, v in settings.shape if v}
        )
        try:
            if flag := self._memory.unmodelled(command):
                raise BadInput(f"the planner has no rules for {flag}")
            shape = self._memory.tuned(shape, command)
            ranks = shape.tensor_parallel and shape.tensor_parallel * shape.pipeline_parallel
            devices = _emptied(() if shape.gpu_layers == 0 else gpus, ranks)
            model = self._model(settings, command.cwd, self._memory.companions(command))
            if settings.context_limit:
                model = replace(model, context_limit=settings.context_limit)
            fit = fit_on(self._memory, model, devices, shape)
            # A bad override is found only as the tensors are placed.
            if fit.footprint and fit.pool_mib is None and settings.shape.context_per_slot is None:
                raise BadInput("the command leaves the context to the engine")
        except FleetError as error:
            self.problem = error.message
            return None
        return fit

    def damage(self, settings: Settings, cwd: str | None) -> str | None:
        """Why the model could not be loaded, where its header makes that certain."""
        try:
            self._model(settings, cwd, Companions())
        except FleetError as error:
            return error.message if isinstance(error, Unloadable) else None
        return None

    def _model(self, settings: Settings, cwd: str | None, others: Companions) -> Model:
        if not settings.model:
            raise BadInput("the command names no model")
        # Inside a container a path is not the host's.
        is_path = settings.model.startswith(("/", ".")) and settings.files
        key = (settings.files[0] if is_path else settings.model, settings.projector, cwd, others)
        if key not in self._models:
            read = _read(self._host, *key)
            # Only the service's own account may be allowed to read its files.
            if is_path and self._may_be_root and not (isinstance(read, Model) and read.on_host):
                as_root = _read(as_account(self._host, "root"), *key)
                read = as_root if isinstance(as_root, Model | Unloadable) else read
            self._models[key] = read
        if isinstance(model := self._models[key], FleetError):
            raise model
        if not (model.on_host or model.repository):
            raise BadInput(f"there is no {key[0]} on {self._host.name}")
        if not model.known:
            raise BadInput(f"the planner does not know the architecture {model.architecture}")
        return model


def _read(
    host: Host, name: str, projector: str | None, cwd: str | None, others: Companions
) -> Model | FleetError:
    try:
        return read_model(
            name,
            host=host,
            cwd=cwd,
            projector=projector,
            draft=others.draft,
            adapters=others.adapters,
        )
    except FleetError as error:
        return error


def predicted(fit: Fit) -> Predicted:
    """The sizes over all devices, in the form that a census stores."""
    pool, usage = fit.pool_mib, fit.footprint.all_devices
    if pool is not None:
        # The state is in the pool, for an engine that keeps it there.
        pooled = fit.memory.pool_mib(usage, 0) - usage.kv_cache
        usage = replace(usage, kv_cache=pool * len(fit.devices), state=usage.state - pooled)
    sizes = usage.rounded()
    return Predicted(model_mib=sizes.pop("weights_mib"), kv_mib=sizes.pop("kv_cache_mib"), **sizes)


def largest_context_under(fit: Fit, ceiling_mib: float) -> int:
    """For each slot, or 0. `ceiling_mib` is a sum over the devices, and no margin is kept."""
    return fit.largest_context(
        lambda one: (
            one.footprint.all_devices.total <= ceiling_mib and (one.pool_mib is None or one.fits)
        )
    )


def _emptied(gpus: Sequence[Gpu], ranks: int | None) -> list[Device]:
    if not gpus:
        return [main_memory(0, 0)]
    # The server's own environment decides what it sees, not the login's.
    devices = devices_of(updated(gpu, visible=True) for gpu in gpus)
    if len(devices) < max(len(gpus), ranks or 0):
        raise BadInput("the memory of some of the server's GPUs is unknown")
    return [replace(device, free_mib=device.total_mib) for device in devices[:ranks]]
