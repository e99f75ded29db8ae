"""The choice of an engine, for `plan` and `serve` alike, if the operator names none."""

from collections.abc import Collection, Iterator
from itertools import chain

from fleet.engines import LAUNCHABLE, Engine
from fleet.engines.memory import Device, PlannedShape
from fleet.errors import BadInput
from fleet.models.description import Model

_FOR_EVERY_ENGINE = ("context_per_slot", "slots", "kv_type", "quantization", "tensor_parallel")


def engines_for(model: Model) -> list[Engine]:
    """Returns the engines that load the model's format, the preferred one first."""
    able = [engine for engine in LAUNCHABLE if model.weights_format in engine.memory.formats]
    return sorted(able, key=lambda engine: engine.launcher.rank)


def choose_engine(
    model: Model,
    device: Device,
    shape: PlannedShape,
    installed: Collection[str],
    served: Engine | None = None,
) -> Engine:
    """Returns the first engine that takes the shape: the one that `serve` takes, then any other
    that is installed, then the rest."""
    problems = []
    for engine in chain(filter(None, [served]), _candidates(model, device, installed)):
        try:
            check_options(engine, shape)
            engine.memory.kv_type(model, shape.kv_type)
            prepared = engine.memory.prepare(model, shape.quantization)
            if not engine.memory.load_problem(prepared, device):
                return engine
        except BadInput as problem:
            problems.append(problem)
    raise problems[0]


def check_options(engine: Engine, shape: PlannedShape) -> None:
    for name, field in PlannedShape.model_fields.items():
        given = getattr(shape, name) != field.default
        if given and name not in (*_FOR_EVERY_ENGINE, *engine.memory.options):
            option = f"--{'no-' if field.default is True else ''}{name.replace('_', '-')}"
            raise BadInput(f"{option} means nothing to {engine.title}.", _fix_for(name))


def _fix_for(option: str) -> str:
    takers = [each.title for each in LAUNCHABLE if option in each.memory.options]
    return f"Leave it out, or plan for {' or '.join(takers)} with a model that it loads."


def _candidates(model: Model, device: Device, installed: Collection[str]) -> Iterator[Engine]:
    def misfit(engine: Engine) -> tuple[bool, bool]:
        out_of_place = not (device.is_gpu or engine.memory.at_home_on_cpu)
        return out_of_place, engine.memory.formats[0] != model.weights_format

    if installed:
        yield from (engine for engine in engines_for(model) if engine.name in installed)
    # `serve` could use none of the rest. Any engine can be planned for a converted checkpoint.
    if model.weights_format == "safetensors":
        yield from (engine for engine in LAUNCHABLE if engine.name in installed)
    # If the first engine is the best fit, the others need not be imported.
    if not any(misfit(LAUNCHABLE[0])):
        yield LAUNCHABLE[0]
    yield from sorted(LAUNCHABLE, key=misfit)
