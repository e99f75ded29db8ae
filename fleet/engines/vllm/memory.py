"""What vLLM allocates for a model."""

import json
import re
from collections.abc import Sequence

from fleet.engines.flags import Arguments, Option
from fleet.engines.memory import Companions, Device, Footprint, PlannedShape, Usage, unknown_choice
from fleet.engines.paged import GIB, UTILIZATION, PagedMemory
from fleet.engines.ranks import batched_tokens, sampler_bytes
from fleet.engines.vllm.pages import ELEMENTS, ROUGH_ELEMENTS, Pages
from fleet.host.command import Command
from fleet.models.description import Model
from fleet.quantities import MIB, format_mib

_QUANTIZATION = Option(("--quantization", "-q"))
_DTYPE = Option(("--dtype",))
SPECULATION = Option(("--speculative-config", "-sc"))
_KV_TYPES = (*ELEMENTS, *ROUGH_ELEMENTS)
_KV_ALIASES = {"bf16": "bfloat16", "f16": "float16", "fp16": "float16"}
_LEAST_CAPABILITY = {"FP8": 7.5, "NVFP4": 7.5, "MXFP4": 8.0, "AWQ": 7.5, "INT8": 7.5, "INT4": 7.5}
_NATIVE_CAPABILITY = {"FP8": 8.9, "NVFP4": 10.0}
_FP8_CACHE_CAPABILITY = 8.0
_LAST_AT_90, _EXTENSIBLE = 19, 35
_BATCHES_IN_FLIGHT = 2
_COMPRESSED_WORKSPACE_MIB = 5 * GIB
"""From the one recorded boot of DeepSeek V4: what it took beyond the other estimates."""
_CUDA_CONTEXT_MIB = 520


class VllmMemory(PagedMemory):
    title = "vLLM"
    loads_f32_as = "BF16"
    smaller_quantizations = ("FP8", "AWQ")
    options = (*PagedMemory.options, "build", "mtp", "draft_tokens", "pipeline_parallel", "nodes")

    def kv_type(self, model: Model, name: str | None) -> str:
        kind = (name or "auto").lower()
        if (kind := _KV_ALIASES.get(kind, kind)) not in _KV_TYPES:
            raise unknown_choice("--kv-type", kind, self.title, _KV_TYPES)
        return (model.quantization.kv_type or kind) if kind == "auto" else kind

    def footprint(self, model: Model, devices: Sequence[Device], shape: PlannedShape) -> Footprint:
        return super().footprint(model, devices, self.on_device(shape, devices[0]))

    def on_device(self, shape: PlannedShape, device: Device) -> PlannedShape:
        return shape.having(batched_tokens=shape.batched_tokens or batched_tokens(device))

    def cache_bytes(self, model: Model, shape: PlannedShape, tokens: int) -> int:
        return _pages(model, shape).cache(tokens, shape.sequences)

    def state_bytes(self, model: Model, shape: PlannedShape) -> float:
        return _pages(model, shape).state(shape.slots)

    def is_sized_exactly(self, shape: PlannedShape) -> bool:
        return shape.kv_type not in ROUGH_ELEMENTS

    def pool_mib(self, usage: Usage, room_mib: float) -> float:
        return max(room_mib + usage.kv_cache + usage.state, 0)

    def token_capacity(self, model: Model, shape: PlannedShape, cache_mib: float) -> int:
        """As the log gives it: for layers of several kinds, so many sequences of this length."""
        if not (model.recurrent or model.compressed or (shape.build or 0) >= _EXTENSIBLE):
            return super().token_capacity(model, shape, cache_mib)
        pages, length = _pages(model, shape), shape.context_per_slot
        if not (one := pages.cache(length, 1) + pages.state(1)):
            return 0
        return int((cache_mib * MIB - cache_mib * MIB % pages.block_bytes) / one * length)

    def most_sequences(self, model: Model, shape: PlannedShape, pool_mib: float) -> int | None:
        """Each needs a block of the pool, or the boot fails once the weights have loaded."""
        return int(pool_mib * MIB // _pages(model, shape).block_bytes) if model.recurrent else None

    def start_problem(self, device: Device, shape: PlannedShape) -> str | None:
        if (shape.build or 0) >= _EXTENSIBLE:
            return None
        problem = super().start_problem(device, shape)
        newer = "; from 0.35 the share is only a cap" if shape.build is None else ""
        return problem and problem + newer

    def own_share(self, shape: PlannedShape) -> float:
        if (shape.build or _EXTENSIBLE) >= _EXTENSIBLE:
            return 1.0
        return UTILIZATION if (shape.build or 0) <= _LAST_AT_90 else 0.92

    def build_of(self, version: str | None, help_text: str) -> int | None:
        """Its minor version, while the major is 0."""
        found = re.match(r"v?(\d{1,3})\.(\d{1,3})", version or "")
        return 1000 * int(found[1]) + int(found[2]) if found else None

    def companions(self, command: Command) -> Companions:
        draft = speculation(command).get("model")
        return Companions(draft if isinstance(draft, str) and "/" in draft else None)

    def overhead_mib(self, model: Model, device: Device, ranks: int) -> float:
        if not device.is_gpu:
            return GIB
        if device.vendor == "amd":
            return self.amd_overhead_mib(ranks)
        return (
            (0.25 if ranks == 1 else 2.1) * GIB
            + _graphs_mib(model)
            + (_COMPRESSED_WORKSPACE_MIB if model.compressed else 0)
        )

    def quantization_problem(self, model: Model, device: Device, shape: PlannedShape) -> str | None:
        name, capability = model.quantization.name, _capability(device)
        if capability and capability < (least := _LEAST_CAPABILITY.get(name, 0)):
            return f"{name} weights need compute capability {least}, and this card has {capability}"
        if capability and capability < _FP8_CACHE_CAPABILITY and "fp8" in (shape.kv_type or ""):
            return (
                f"an FP8 cache needs compute capability {_FP8_CACHE_CAPABILITY}, "
                f"and this card has {capability}"
            )
        return super().quantization_problem(model, device, shape)

    def risks(
        self, model: Model, devices: Sequence[Device], shape: PlannedShape
    ) -> tuple[str, ...]:
        device, name, found = devices[0], model.quantization.name, []
        share, capability = self.utilization(shape), _capability(device)
        left = (1 - share) * device.total_mib
        late = _CUDA_CONTEXT_MIB + _graphs_mib(model) + sampler_bytes(model, device, shape) / MIB
        sized_late = (shape.build or 0) >= _EXTENSIBLE
        if device.is_gpu and share > UTILIZATION and left < late and not sized_late:
            found.append(
                f"a share of {share:g} leaves {format_mib(left)} of the card, and warming up the "
                f"sampler can take {format_mib(late)} after the cache is full"
            )
        if capability and capability < _NATIVE_CAPABILITY.get(name, 0):
            found.append(f"this card has no {name} arithmetic: the weights are only stored in it")
        if model.compressed:
            found.append("vLLM's workspace for a compressed cache is known from only one boot")
        return tuple(found)

    def tuned(self, shape: PlannedShape, command: Command) -> PlannedShape:
        given = Arguments.of(command)
        online = (given.text(_QUANTIZATION) or "").startswith("fp8")
        wide = "F32" if given.text(_DTYPE) in ("float", "float32") else None
        drafting = speculation(command)
        tokens = drafting.get("num_speculative_tokens")
        return (
            super()
            .tuned(shape, command)
            .having(
                quantization="FP8" if online else wide,
                mtp="mtp" in str(drafting.get("method")),
                draft_tokens=tokens if isinstance(tokens, int) and 0 < tokens < 1024 else None,
            )
        )


def _pages(model: Model, shape: PlannedShape) -> Pages:
    in_flight = _BATCHES_IN_FLIGHT * (shape.batched_tokens or 8192)
    kv_type, ranks = shape.kv_type or "auto", shape.tensor_parallel or 1
    return Pages(model, kv_type, ranks, in_flight, shape.rewound_tokens)


def speculation(command: Command) -> dict[str, object]:
    try:
        found = json.loads(Arguments.of(command).text(SPECULATION) or "{}")
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _graphs_mib(model: Model) -> float:
    """Fitted to the recorded boots. A mixture of experts captures more."""
    return (0.35 + 0.016 * len(model.layers) + (0.5 if model.experts else 0)) * GIB


def _capability(device: Device) -> float | None:
    try:
        return float(device.architecture or "") if device.vendor == "nvidia" else None
    except ValueError:
        return None


MEMORY = VllmMemory()
