"""The engine to plan for, where the operator names none."""

from collections.abc import Sequence
from dataclasses import fields

from fleet.engines import ENGINES, Engine
from fleet.engines.memory import Device, Request
from fleet.errors import BadInput
from fleet.models.description import Model

_FOR_EVERY_ENGINE = ("context", "slots", "kv_type", "quantization", "tensor_parallel")
_OPTIONS = {
    "utilization": "--gpu-memory-utilization",
    "host_experts": "--cpu-moe",
    "flash_attention": "--no-flash-attention",
    "full_window_cache": "--swa-full",
}


def choose_engine(model: Model, device: Device, request: Request, present: Sequence[str]) -> Engine:
    """The first that takes the request: those `present` on the host, then the format's own."""
    problems = []
    for engine in _candidates(model, device, present):
        try:
            check_options(engine, request)
            engine.memory.kv_type(model, request.kv_type)
            if engine.memory.load_problem(
                engine.memory.prepare(model, request.quantization), device
            ):
                continue
        except BadInput as problem:
            problems.append(problem)
        else:
            return engine
    raise problems[0]


def check_options(engine: Engine, request: Request) -> None:
    for field in fields(request):
        given = getattr(request, field.name) != field.default
        if given and field.name not in (*_FOR_EVERY_ENGINE, *engine.memory.options):
            option = _OPTIONS.get(field.name, f"--{field.name.replace('_', '-')}")
            raise BadInput(f"{option} means nothing to {engine.title}.", "Leave it out.")


def _candidates(model: Model, device: Device, present: Sequence[str]) -> list[Engine]:
    def rank(engine: Engine) -> tuple[int, bool, bool]:
        own = model.weights_format
        memory = engine.memory
        out_of_place = not (device.is_gpu or memory.at_home_on_cpu)
        usable = engine.name in present and (own in memory.formats or own == "safetensors")
        place = present.index(engine.name) if usable else len(present)
        return place, out_of_place, memory.formats[0] != own

    return sorted(ENGINES, key=rank)
