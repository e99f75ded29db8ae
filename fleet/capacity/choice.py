"""The engine to plan for, where the operator names none."""

from collections.abc import Iterator, Sequence

from fleet.engines import ENGINES, Engine
from fleet.engines.memory import Device, PlannedShape
from fleet.errors import BadInput
from fleet.models.description import Model

_FOR_EVERY_ENGINE = ("context_per_slot", "slots", "kv_type", "quantization", "tensor_parallel")


def choose_engine(
    model: Model, device: Device, shape: PlannedShape, present: Sequence[str]
) -> Engine:
    """The first that takes the shape: those `present` on the host, then the format's own."""
    problems = []
    for engine in _candidates(model, device, present):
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
            option = f"--{'no-' * (field.default is True)}{name.replace('_', '-')}"
            raise BadInput(f"{option} means nothing to {engine.title}.", "Leave it out.")


def _candidates(model: Model, device: Device, present: Sequence[str]) -> Iterator[Engine]:
    def rank(engine: Engine) -> tuple[int, bool, bool]:
        own = model.weights_format
        memory = engine.memory
        out_of_place = not (device.is_gpu or memory.at_home_on_cpu)
        usable = engine.name in present and (own in memory.formats or own == "safetensors")
        place = present.index(engine.name) if usable else len(present)
        return place, out_of_place, memory.formats[0] != own

    # Where the first engine cannot be outranked, the others need not be imported.
    if not present and rank(ENGINES[0]) == (0, False, False):
        yield ENGINES[0]
    yield from sorted(ENGINES, key=rank)
