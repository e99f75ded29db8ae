"""What would unblock a plan. Each suggestion is planned in turn before it is made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fleet.capacity.cards import card_of
from fleet.capacity.contracts import contracts_of, verdict_of
from fleet.capacity.fit import Fit, fit_on
from fleet.capacity.hardware import on_nodes
from fleet.engines import LAUNCHABLE
from fleet.engines.memory import Device, PlannedShape
from fleet.errors import BadInput
from fleet.models.description import Model
from fleet.quantities import format_mib

_MOST_CARDS = 16
_MOST_NODES = 8


def remedies(
    fit: Fit, model: Model, devices: Sequence[Device], asked: PlannedShape
) -> tuple[str, ...]:
    search = _Alternatives(fit, model, tuple(devices), asked)
    found = (*search.shapes(), *search.types(), *search.offloads(), *search.other_hardware())
    found = (*(found or search.together()), *search.more_nodes())
    needed = format_mib(fit.footprint.all_devices.total)
    return found or (f"no change that fleet tried is enough: this shape needs {needed} in all",)


@dataclass(frozen=True)
class _Alternatives:
    fit: Fit
    model: Model
    """As it was read."""
    devices: tuple[Device, ...]
    asked: PlannedShape

    def shapes(self) -> Iterator[str]:
        fit, asked = self.fit, self.asked
        context, slots = fit.largest_context(), fit.largest_batch()
        if 0 < context < asked.context_per_slot and self._works(
            asked.having(context_per_slot=context)
        ):
            yield f"--seq-len {context}"
        if 0 < slots < asked.slots and self._works(asked.having(slots=slots)):
            yield f"--batch-size {slots}"
        if asked.tensor_parallel and (free := self._works(asked.having(tensor_parallel=None))):
            yield f"--tensor-parallel {free.shape.tensor_parallel}"
        most = fit.most_sequences
        if (
            most
            and most < (asked.max_sequences or 0)
            and self._works(asked.having(max_sequences=most))
        ):
            yield f"--max-sequences {most}"

    def types(self) -> Iterator[str]:
        memory, asked = self.fit.memory, self.asked
        for kind in (memory.kv_type(self.fit.model, None), *memory.smaller_kv_types):
            if self._works(asked.having(kv_type=kind)):
                yield f"--kv-type {kind}"
                break
        for name in (*self._smaller_quantizations(), "BF16"):
            if self._works(asked.having(quantization=name)):
                yield f"--quant {name}"
                break

    def offloads(self) -> Iterator[str]:
        fit, asked = self.fit, self.asked
        if "gpu_layers" not in fit.memory.options or not fit.devices[0].is_gpu:
            return
        tries = {"cpu_moe": fit.fewest_host_experts()} if fit.model.experts else {}
        for name, count in {**tries, "gpu_layers": fit.most_gpu_layers()}.items():
            if count and (found := self._works(asked.having(**{name: count}))):
                option, on_host = name.replace("_", "-"), format_mib(found.footprint.host.total)
                yield f"--{option} {count} (with {on_host} in main memory, and slower)"

    def other_hardware(self) -> Iterator[str]:
        first, asked = self.devices[0], self.asked.having(tensor_parallel=None)
        for engine in LAUNCHABLE if self.fit.memory.load_problem(self.fit.model, first) else ():
            loads = self.model.weights_format in engine.memory.formats
            other = replace(self.fit, memory=engine.memory, overheads={}, computes=())
            if loads and replace(self, fit=other)._works(asked):
                yield f"--engine {engine.name}"
                break
        if not first.is_gpu:
            return
        emptied = tuple(replace(device, free_mib=device.total_mib) for device in self.devices)
        if emptied != self.devices and (found := replace(self, devices=emptied)._works(asked)):
            yield f"{len(found.devices)} of these GPUs, once their other work has ended"
        elif found := replace(self, devices=emptied[:1] * _MOST_CARDS * asked.nodes)._works(asked):
            name = card.name if (card := card_of(first)) else f"{first.total_mib / 1024:g}GiB"
            if len(found.devices) > len(self.devices):
                yield f"--hardware {len(found.devices) // asked.nodes}x{name}"

    def more_nodes(self) -> Iterator[str]:
        """Hosts like this one, with a stage on each."""
        asked, own = self.asked, self.devices[:: self.asked.nodes]
        by_default = asked.pipeline_parallel == asked.nodes and not asked.tensor_parallel
        if not ("nodes" in self.fit.memory.options and own[0].is_gpu and by_default):
            return
        for nodes in range(asked.nodes + 1, _MOST_NODES + 1):
            more = replace(self, devices=on_nodes(own, nodes))
            if more._works(asked.having(nodes=nodes, pipeline_parallel=nodes)):
                yield f"--nodes {nodes}"
                return

    def together(self) -> Iterator[str]:
        """One slot, with the least lossy weights that leave it any context."""
        for name in (self.asked.quantization, *self._smaller_quantizations()):
            shape = self.asked.having(quantization=name, slots=1, kv_type=None)
            context = min(self._planned(shape).largest_context(), shape.context_per_slot)
            if context and (found := self._works(shape.having(context_per_slot=context))):
                changes = (
                    f"--quant {name} " if name != self.asked.quantization else "",
                    f"--kv-type {found.shape.kv_type} " if self.asked.kv_type else "",
                    f"--seq-len {context} --batch-size 1",
                )
                yield "".join(changes)
                return

    def _smaller_quantizations(self) -> Iterator[str]:
        memory = self.fit.memory
        for name in memory.smaller_quantizations:
            if memory.prepare(self.model, name).loaded_size < self.fit.model.loaded_size:
                yield name

    def _planned(self, shape: PlannedShape) -> Fit:
        was = self.fit
        fit = fit_on(was.memory, self.model, self.devices[:1], shape, was.overheads, was.computes)
        return fit.divided(self.devices, shape.tensor_parallel)

    def _works(self, shape: PlannedShape) -> Fit | None:
        try:
            fit = self._planned(shape)
        except BadInput:
            return None
        return fit if fit.fits_with_margin and verdict_of(contracts_of(fit)) != "blocked" else None
