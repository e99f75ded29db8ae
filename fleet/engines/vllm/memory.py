"""What vLLM allocates for a model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fleet.engines.commandline import Option
from fleet.engines.flags import Arguments
from fleet.engines.memory import Device, PlannedShape, unknown_choice
from fleet.engines.paged import BLOCK, GIB, UTILIZATION, PagedMemory
from fleet.engines.ranks import sampler_bytes
from fleet.host.command import Command
from fleet.models.description import Model
from fleet.quantities import MIB, format_mib, round_up

_QUANTIZATION = Option(("--quantization", "-q"))
_KV_TYPES = ("auto", "bfloat16", "float16", "fp8", "fp8_e4m3", "fp8_e5m2")
_KV_ALIASES = {"bf16": "bfloat16", "f16": "float16", "fp16": "float16"}
_LEAST_CAPABILITY = {"FP8": 7.5, "NVFP4": 7.5, "MXFP4": 8.0, "AWQ": 7.5, "INT8": 7.5, "INT4": 7.5}
_NATIVE_CAPABILITY = {"FP8": 8.9, "NVFP4": 10.0}
_LARGEST_CHUNK = 8192
_CUDA_CONTEXT_MIB = 520


class VllmMemory(PagedMemory):
    title = "vLLM"
    smaller_quantizations = ("FP8", "AWQ")

    def prepare(self, model: Model, quantization: str | None) -> Model:
        """vLLM loads 32-bit weights in 16 bits unless it is told not to."""
        halved = quantization is None and model.quantization.name == "F32"
        return super().prepare(model, "BF16" if halved else quantization)

    def kv_type(self, model: Model, name: str | None) -> str:
        kind = (name or "auto").lower()
        if (kind := _KV_ALIASES.get(kind, kind)) not in _KV_TYPES:
            raise unknown_choice("--kv-type", kind, self.title, _KV_TYPES)
        return (model.quantization.kv_type or kind) if kind == "auto" else kind

    def cache_bytes(self, model: Model, shape: PlannedShape, tokens: int) -> int:
        count, total = shape.sequences, 0
        wide = shape.kv_type == "auto" and model.quantization.name == "F32"
        element = 4 if wide else self.element_bytes(shape)
        kinds = Counter(replace(layer, heads=0) for layer in model.layers if layer.kv_heads)
        for layer, layers in kinds.items():
            width = layer.key_length + (0 if model.latent else layer.value_length)
            held = count * tokens
            if layer.window:
                # Pages behind the window are freed, but not those of the chunk being read.
                held = min(held, count * round_up(layer.window + BLOCK, BLOCK) + _LARGEST_CHUNK)
            padded = round_up(layers, _group_size(list(kinds.values())))
            total += padded * self.local_heads(layer, shape) * width * element * held
        return total

    def overhead_mib(self, model: Model, device: Device, ranks: int) -> float:
        if not device.is_gpu:
            return GIB
        if device.vendor == "amd":
            return self.amd_overhead_mib(ranks)
        return (0.25 if ranks == 1 else 2.1) * GIB + _graphs_mib(model)

    def quantization_problem(self, model: Model, device: Device, shape: PlannedShape) -> str | None:
        name, capability = model.quantization.name, _capability(device)
        if capability and capability < (least := _LEAST_CAPABILITY.get(name, 0)):
            return f"{name} weights need compute capability {least}, and this card has {capability}"
        return super().quantization_problem(model, device, shape)

    def risks(
        self, model: Model, devices: Sequence[Device], shape: PlannedShape
    ) -> tuple[str, ...]:
        device, name, found = devices[0], model.quantization.name, []
        share, capability = self.utilization(shape), _capability(device)
        left = (1 - share) * device.total_mib
        late = _CUDA_CONTEXT_MIB + _graphs_mib(model) + sampler_bytes(model, device) / MIB
        if device.is_gpu and share > UTILIZATION and left < late:
            found.append(
                f"a share of {share:g} leaves {format_mib(left)} of the card, and warming up the "
                f"sampler can take {format_mib(late)} after the cache is full"
            )
        if capability and capability < _NATIVE_CAPABILITY.get(name, 0):
            found.append(f"this card has no {name} arithmetic: the weights are only stored in it")
        return tuple(found)

    def tuned(self, shape: PlannedShape, command: Command) -> PlannedShape:
        online = (Arguments.of(command).text(_QUANTIZATION) or "").startswith("fp8")
        return super().tuned(shape, command).having(quantization="FP8" if online else None)


def _group_size(counts: list[int]) -> int:
    """Each kind of layer is padded to whole groups of one size, so that all pages are alike."""
    return max(counts) if max(counts) < 1.25 * min(counts) else min(counts)


def _graphs_mib(model: Model) -> float:
    """Fitted to the recorded boots. A mixture of experts captures more."""
    return (0.35 + 0.016 * len(model.layers) + 0.5 * bool(model.experts)) * GIB


def _capability(device: Device) -> float | None:
    try:
        return float(device.architecture or "") if device.vendor == "nvidia" else None
    except ValueError:
        return None


MEMORY = VllmMemory()
