"""What would unblock a plan. Each suggestion is planned in turn before it is made."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleet.capacity.cards import card_of
from fleet.capacity.contracts import contracts_of, verdict_of
from fleet.capacity.division import divided
from fleet.capacity.fit import Fit, fit_on
from fleet.engines import ENGINES
from fleet.engines.memory import Device, Request
from fleet.errors import BadInput
from fleet.models.description import Model
from fleet.quantities import format_mib

_MOST_CARDS = 16


def remedies(fit: Fit, model: Model, devices: Sequence[Device], asked: Request) -> tuple[str, ...]:
    search = _Search(fit, model, tuple(devices), asked)
    found = (*search.shapes(), *search.types(), *search.offloads(), *search.other_hardware())
    found = found or tuple(search.together())
    needed = format_mib(fit.footprint.all_devices.total)
    return found or (f"no change that fleet tried is enough: this shape needs {needed} in all",)


class _Search:
    def __init__(self, fit: Fit, model: Model, devices: tuple[Device, ...], asked: Request) -> None:
        self._fit, self._model, self._devices, self._asked = fit, model, devices, asked

    def shapes(self) -> Iterator[str]:
        fit, asked = self._fit, self._asked
        context, slots = fit.largest_context(), fit.largest_batch()
        if 0 < context < asked.context and self._works(replace(asked, context=context)):
            yield f"--seq-len {context}"
        if 0 < slots < asked.slots and self._works(replace(asked, slots=slots)):
            yield f"--batch-size {slots}"
        if asked.tensor_parallel and (free := self._works(replace(asked, tensor_parallel=None))):
            yield f"--tensor-parallel {len(free.devices)}"

    def types(self) -> Iterator[str]:
        memory, asked = self._fit.memory, self._asked
        for kind in (memory.kv_type(self._fit.model, None), *memory.smaller_kv_types):
            if self._works(replace(asked, kv_type=kind)):
                yield f"--kv-type {kind}"
                break
        for name in (*self._smaller_quantizations(), "BF16"):
            if self._works(replace(asked, quantization=name)):
                yield f"--quant {name}"
                break

    def offloads(self) -> Iterator[str]:
        fit, asked = self._fit, self._asked
        if "gpu_layers" not in fit.memory.options or not fit.devices[0].is_gpu:
            return
        tries = (
            {"cpu-moe": ("host_experts", fit.fewest_host_experts())} if fit.model.experts else {}
        )
        tries["gpu-layers"] = ("gpu_layers", fit.most_gpu_layers())
        for option, (field, count) in tries.items():
            if count and (found := self._works(replace(asked, **{field: count}))):  # type: ignore[arg-type]
                on_host = format_mib(found.footprint.host.total)
                yield f"--{option} {count} (with {on_host} in main memory, and slower)"

    def other_hardware(self) -> Iterator[str]:
        first, asked = self._devices[0], replace(self._asked, tensor_parallel=None)
        for engine in ENGINES if self._fit.memory.load_problem(self._fit.model, first) else ():
            loads = self._model.weights_format in engine.memory.formats
            if loads and self._works(asked, engine=engine.name):
                yield f"--engine {engine.name}"
                break
        if not first.is_gpu:
            return
        emptied = tuple(replace(device, free_mib=device.total_mib) for device in self._devices)
        if emptied != self._devices and (found := self._works(asked, emptied)):
            yield f"{len(found.devices)} of these GPUs, once their other work has ended"
        elif found := self._works(asked, emptied[:1] * _MOST_CARDS):
            name = card.name if (card := card_of(first)) else f"{first.total_mib / 1024:g}GiB"
            if len(found.devices) > len(self._devices):
                yield f"--hardware {len(found.devices)}x{name}"

    def together(self) -> Iterator[str]:
        """One slot, with the least lossy weights that leave it any context."""
        for name in (self._asked.quantization, *self._smaller_quantizations()):
            request = replace(self._asked, quantization=name, slots=1, kv_type=None)
            context = min(self._planned(request, self._devices).largest_context(), request.context)
            if context and (found := self._works(replace(request, context=context))):
                changes = (
                    f"--quant {name} " * (name != self._asked.quantization),
                    f"--kv-type {found.request.kv_type} " * bool(self._asked.kv_type),
                    f"--seq-len {context} --batch-size 1",
                )
                yield "".join(changes)
                return

    def _smaller_quantizations(self) -> Iterator[str]:
        memory = self._fit.memory
        for name in memory.smaller_quantizations:
            if memory.prepare(self._model, name).loaded_size < self._fit.model.loaded_size:
                yield name

    def _planned(self, request: Request, devices: Sequence[Device], engine: str = "") -> Fit:
        other = next((one.memory for one in ENGINES if one.name == engine), None)
        overheads = None if other else self._fit.overheads
        fit = fit_on(other or self._fit.memory, self._model, devices[:1], request, overheads)
        return divided(fit, devices, request.tensor_parallel)

    def _works(
        self, request: Request, devices: Sequence[Device] = (), engine: str = ""
    ) -> Fit | None:
        try:
            fit = self._planned(request, devices or self._devices, engine)
        except BadInput:
            return None
        return fit if fit.fits_with_margin and verdict_of(contracts_of(fit)) != "blocked" else None
