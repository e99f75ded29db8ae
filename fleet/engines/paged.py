"""What vLLM and ATOM share: tensor parallelism, and a paged cache in a fixed share of each GPU."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from fleet.engines import paged_flags
from fleet.engines.flags import Arguments, Option
from fleet.engines.memory import Device, Footprint, MemoryModel, PlannedShape, Usage, unknown_choice
from fleet.engines.ranks import activation_bytes, rank_weight_bytes, split_problem
from fleet.engines.stages import stages_of
from fleet.errors import BadInput
from fleet.host.command import Command
from fleet.models.description import Layer, Model, Quantization
from fleet.models.schemes import BITS, GROUPS, stored
from fleet.quantities import MIB, format_mib, round_up

BLOCK = 16
"""Tokens in a page of the cache."""
UTILIZATION = 0.9
GIB = 1024

_OTHER_PARALLELISM = (paged_flags.NODES, paged_flags.COPIES)
_MOVES_MEMORY = (paged_flags.OFFLOAD, paged_flags.CACHE_BYTES)
_CONFIG = Option(("--config",))
_ALIASES = {"FP16": "F16", "FP32": "F32", "FP4": "MXFP4", "FLOAT16": "F16", "BFLOAT16": "BF16"}
_FP8_ON_AMD = ("gfx942", "gfx950", "gfx12")


class PagedMemory(MemoryModel):
    title: str
    formats = ("safetensors",)
    splits_tensors = True
    context_step = BLOCK
    at_home_on_cpu = False
    options: tuple[str, ...] = ("gpu_memory_utilization", "max_sequences")
    smaller_kv_types = ("fp8",)
    smaller_quantizations = ("FP8", "MXFP4")
    loads_f32_as = "F32"
    """The type that 32-bit weights get, unless it is told another."""

    @abstractmethod
    def cache_bytes(self, model: Model, shape: PlannedShape, tokens: int) -> int:
        """On each rank, for `tokens` in each of the shape's sequences."""

    @abstractmethod
    def state_bytes(self, model: Model, shape: PlannedShape) -> float:
        """Recurrent state, on each rank."""

    @abstractmethod
    def overhead_mib(self, model: Model, device: Device, ranks: int) -> float: ...

    def prepare(self, model: Model, quantization: str | None) -> Model:
        if model.format in ("gguf", "apr"):
            raise BadInput(
                f"{self.title} is planned from safetensors or a config, not from {model.format}.",
                "Leave --engine out, or give the model's Transformers checkpoint.",
            )
        own = self.loads_f32_as if model.quantization.name == "F32" else model.quantization.name
        name = (quantization or own).upper()
        if (name := _ALIASES.get(name, name)) == model.quantization.name:
            return model
        if name not in BITS:
            raise unknown_choice("--quant", quantization or "", self.title, BITS)
        scheme = Quantization(name, GROUPS.get(name), kv_type=model.quantization.kv_type)
        tensors = tuple(stored(tensor, scheme) for tensor in model.tensors)
        return replace(
            model, tensors=tensors, quantization=scheme, weights_exact=False, weight_guesses=()
        )

    def footprint(self, model: Model, devices: Sequence[Device], shape: PlannedShape) -> Footprint:
        ranks = max(len(devices) // shape.pipeline_parallel, 1)
        shape = shape.having(tensor_parallel=ranks)
        context = round_up(shape.context_per_slot, BLOCK)
        stages = stages_of(model, min(shape.pipeline_parallel, len(model.layers)))
        usages = [self._usage(stage, devices[0], shape, context) for stage in stages]
        # These caches are padded to whole pages, by rules that change with the version.
        padded = model.recurrent or any(layer.side_caches for layer in model.layers)
        return Footprint(
            tuple(usages[min(index // ranks, len(usages) - 1)] for index in range(len(devices))),
            context,
            model.understood and not padded and self.is_sized_exactly(shape),
        )

    def _usage(self, model: Model, device: Device, shape: PlannedShape, context: int) -> Usage:
        ranks, draft = shape.tensor_parallel or 1, 0.0
        if model.draft:
            draft = rank_weight_bytes(model.draft, ranks)
            draft += self.cache_bytes(model.draft, shape, context)
        elif shape.mtp and model.draft_layers:
            head = replace(model, layers=model.draft_layers)
            draft = model.draft_layers_size / ranks + self.cache_bytes(head, shape, context)
        return Usage(
            weights=rank_weight_bytes(model, ranks) / MIB,
            kv_cache=self.cache_bytes(model, shape, context) / MIB,
            state=self.state_bytes(model, shape) / MIB,
            compute=activation_bytes(model, device, shape) / MIB,
            overhead=self.overhead_mib(model, device, ranks * shape.pipeline_parallel),
            draft=draft / MIB,
        )

    def is_sized_exactly(self, shape: PlannedShape) -> bool:
        return True

    def split_problem(self, model: Model, count: int, shape: PlannedShape) -> str | None:
        stages = shape.pipeline_parallel
        if count % stages:
            return f"{count} GPUs do not divide into {stages} stages"
        if stages > len(model.layers):
            return f"{len(model.layers)} layers cannot fill {stages} stages"
        return split_problem(model, count // stages)

    def counts(self, available: int) -> Sequence[int]:
        return [count for count in (1, 2, 4, 8) if count <= available]

    def ceiling_mib(self, device: Device, shape: PlannedShape) -> float:
        if not device.is_gpu:
            return device.free_mib
        return min(device.total_mib * self.utilization(shape), device.free_mib)

    def margin_mib(self, device: Device) -> float:
        """Small, because the share of the card that the engine leaves is a margin already."""
        return min(0.01 * device.total_mib, 512)

    def utilization(self, shape: PlannedShape) -> float:
        return shape.gpu_memory_utilization or UTILIZATION

    def token_capacity(self, model: Model, shape: PlannedShape, cache_mib: float) -> int:
        page = self.cache_bytes(model, shape.having(slots=1), BLOCK)
        return max(int(cache_mib * MIB // page), 0) * BLOCK if page else 0

    def quantization_problem(self, model: Model, device: Device, shape: PlannedShape) -> str | None:
        scheme, architecture = model.quantization, device.architecture
        if device.vendor != "amd" or not architecture:
            return None
        if scheme.name == "NVFP4":
            return "NVFP4 weights need an NVIDIA card"
        if scheme.name == "FP8" and not architecture.startswith(_FP8_ON_AMD):
            return f"FP8 weights need gfx942, gfx950 or gfx12, and this card is {architecture}"
        able = ("gfx942", "gfx950") if scheme.experts_only else ("gfx950",)
        if scheme.name == "MXFP4" and architecture not in able:
            return f"MXFP4 weights need {' or '.join(able)}, and this card is {architecture}"
        return None

    def start_problem(self, device: Device, shape: PlannedShape) -> str | None:
        share = self.utilization(shape)
        if not device.is_gpu or device.free_mib >= share * device.total_mib:
            return None
        return (
            f"{self.title} takes {share:.0%} of a card, {format_mib(share * device.total_mib)}, "
            f"and only {format_mib(device.free_mib)} is free"
        )

    def tuned(self, shape: PlannedShape, command: Command) -> PlannedShape:
        given = Arguments.of(command)
        try:
            share = float(given.text(paged_flags.MEMORY_SHARE) or "")
        except ValueError:
            share = 0
        return shape.having(
            tensor_parallel=given.positive(paged_flags.RANKS) or 1,
            pipeline_parallel=given.positive(paged_flags.STAGES) or 1,
            gpu_memory_utilization=share if 0 < share <= 1 else self.own_share(shape),
            max_sequences=given.positive(paged_flags.SLOTS),
            batched_tokens=given.positive(paged_flags.BATCHED_TOKENS),
        )

    def own_share(self, shape: PlannedShape) -> float:
        """What the engine takes where its command gives no share."""
        return UTILIZATION

    def unmodelled(self, command: Command) -> str | None:
        given = Arguments.of(command)
        found = [option for option in _OTHER_PARALLELISM if (given.positive(option) or 1) > 1]
        found += [option for option in _MOVES_MEMORY if given.text(option) not in (None, "0")]
        found += [_CONFIG] if given.has(_CONFIG) and command.config is None else []
        return found[0].spellings[0] if found else None

    def element_bytes(self, shape: PlannedShape) -> int:
        return 1 if (shape.kv_type or "").startswith("fp8") else 2

    def local_heads(self, layer: Layer, shape: PlannedShape) -> int:
        """With more ranks than KV heads, each rank keeps a copy of one."""
        return layer.kv_heads and max(layer.kv_heads // (shape.tensor_parallel or 1), 1)

    def amd_overhead_mib(self, ranks: int) -> float:
        """Cautious: 3.9 GiB of graphs seen on one MI300X, and 14.1 GiB outside torch at TP 8."""
        return (3.9 + 1 + 13.1 * (ranks - 1) / 7) * GIB
