"""What SGLang allocates for a model.

Its share of a card, --mem-fraction-static, holds the weights and the cache. Activations and graphs
must fit in the rest, so they are planned at what SGLang itself sets aside for them.
"""

from collections.abc import Sequence
from dataclasses import replace

from fleet.engines.flags import Arguments
from fleet.engines.memory import Companions, Device, Footprint, PlannedShape, Usage, unknown_choice
from fleet.engines.paged import GIB, PagedMemory
from fleet.engines.sglang import options
from fleet.engines.sglang.commandline import runs_on_cpu, static_share, token_count
from fleet.host.command import Command
from fleet.models.description import Model
from fleet.quantities import format_mib

KV_TYPES = ("auto", "bf16", "bfloat16", "fp8_e4m3", "fp8_e5m2")
_KV_ALIASES = {"fp8": "fp8_e4m3"}
_DEFAULTS = (
    (20, 2048, 8, 8),
    (35, 4096, 48, 160),
    (60, 4096, 32, 160),
    (160, 8192, 256, 512),
    (2**20, 16384, 512, 512),
)
"""For cards under so many GiB: the prefill chunk, and the largest graph under and from 4 ranks."""
_PREFILL_GRAPHS = ((4, 32, 4), (48, 256, 16), (288, 512, 32), (576, 1024, 64), (1280, 4096, 256))
_LARGE_CARD_MIB, _LARGE_CARDS_RESERVE_MIB = 60 * GIB, 10 * GIB
_CONTEXT_MIB = 520
"""CUDA's own, which is taken before SGLang measures the free memory that its share applies to."""
_PROCESSES_MIB = 1700
"""Its three Python processes on the CPU, beside the weights and the cache."""
_VISION_SHARE = 0.05
_WINDOW_TOKENS = 0.8
"""The tokens of a sliding-window layer's cache, for each token of the others'."""
_STATE_TO_CACHE = 0.9
_STATES_PER_REQUEST = 5


class SglangMemory(PagedMemory):
    title = "SGLang"
    loads_f32_as = "F16"
    smaller_kv_types = ("fp8_e4m3",)
    smaller_quantizations = ("FP8", "AWQ")

    def kv_type(self, model: Model, name: str | None) -> str:
        kind = (name or "auto").lower()
        kind = (model.quantization.kv_type or kind) if kind == "auto" else kind
        if (kind := _KV_ALIASES.get(kind, kind)) not in KV_TYPES:
            raise unknown_choice("--kv-type", kind, self.title, KV_TYPES)
        return kind

    def on_device(self, shape: PlannedShape, device: Device) -> PlannedShape:
        share = shape.gpu_memory_utilization or default_share(device, shape)
        return shape.having(gpu_memory_utilization=share)

    def footprint(self, model: Model, devices: Sequence[Device], shape: PlannedShape) -> Footprint:
        sized = shape
        if shape.pool_tokens:
            sized = shape.having(context_per_slot=shape.pool_tokens, shared_pool=True)
        found = super().footprint(model, devices, sized)
        usages = (_beside_the_pool(u, model, devices[0], shape) for u in found.devices)
        mixed = any(layer.window for layer in model.layers)
        return Footprint(tuple(usages), shape.context_per_slot, found.cache_exact and not mixed)

    def cache_bytes(self, model: Model, shape: PlannedShape, tokens: int) -> int:
        mixed = len({bool(layer.window) for layer in model.layers if layer.kv_heads}) > 1
        width = 0.0
        for layer in model.layers:
            head = layer.key_length + (0 if model.latent else layer.value_length)
            held = _WINDOW_TOKENS if mixed and layer.window else 1
            width += self.local_heads(layer, shape) * head * held
            width += sum(cache.key_length / cache.ratio for cache in layer.side_caches)
        return round(width * self.element_bytes(shape) * tokens * shape.sequences)

    def element_bytes(self, shape: PlannedShape) -> int:
        follows_weights = shape.quantization == "F32" and shape.kv_type in (None, "auto")
        return 4 if follows_weights else super().element_bytes(shape)

    def state_bytes(self, model: Model, shape: PlannedShape) -> float:
        """Its prompt cache keeps further copies of each request's state."""
        element = model.ssm_state_bytes or 4
        one = sum(2 * layer.conv_state + element * layer.ssm_state for layer in model.layers)
        return _STATES_PER_REQUEST * one * shape.slots / (shape.tensor_parallel or 1)

    def overhead_mib(self, model: Model, device: Device, ranks: int) -> float:
        return _CONTEXT_MIB if device.is_gpu else _PROCESSES_MIB

    def ceiling_mib(self, device: Device, shape: PlannedShape) -> float:
        if not device.is_gpu:
            return device.free_mib
        spare = max(_spare_mib(device, shape) - reserve_mib(device, shape), 0)
        return device.free_mib - spare

    def pool_mib(self, usage: Usage, room_mib: float) -> float:
        """Recurrent state takes its part of whatever is left."""
        return max(usage.kv_cache + room_mib / (1 + _STATE_TO_CACHE if usage.state else 1), 0)

    def start_problem(self, device: Device, shape: PlannedShape) -> None:
        """Its share is of the memory that is free, so it starts beside other processes."""

    def risks(
        self, model: Model, devices: Sequence[Device], shape: PlannedShape
    ) -> tuple[str, ...]:
        device, share = devices[0], self.on_device(shape, devices[0]).gpu_memory_utilization
        if not device.is_gpu or (share or 0) <= default_share(device, shape):
            return ()
        left, wanted = format_mib(_spare_mib(device, shape)), format_mib(reserve_mib(device, shape))
        return (
            f"a share of {share:g} leaves {left} for activations and graphs, "
            f"and SGLang would set aside {wanted}",
        )

    def companions(self, command: Command) -> Companions:
        return Companions(Arguments.of(command).text(options.DRAFT_MODEL))

    def tuned(self, shape: PlannedShape, command: Command) -> PlannedShape:
        given = Arguments.of(command)
        wide = "F32" if given.text(options.DTYPE) in ("float", "float32") else None
        own_head = given.has(options.SPECULATION) and not given.has(options.DRAFT_MODEL)
        return shape.having(
            tensor_parallel=given.positive(options.RANKS) or 1,
            pipeline_parallel=given.positive(options.STAGES) or 1,
            gpu_memory_utilization=static_share(given),
            max_sequences=given.positive(options.SLOTS),
            batched_tokens=given.positive(options.PREFILL_CHUNK),
            pool_tokens=token_count(given.text(options.POOL_TOKENS)),
            quantization="FP8" if given.text(options.QUANTIZATION) == "fp8" else wide,
            mtp=own_head and (given.text(options.SPECULATION) or "").upper() != "NGRAM",
        )

    def unmodelled(self, command: Command) -> str | None:
        given = Arguments.of(command)
        if runs_on_cpu(command) and not given.has(options.POOL_TOKENS):
            return "--device cpu without --max-total-tokens"
        if (given.positive(options.COPIES) or 1) > 1:
            return "--dp-size"
        return super().unmodelled(command)


def default_share(device: Device, shape: PlannedShape) -> float:
    """As SGLang 0.5.23 computes it for a text model. It is 0 for a device of unknown size."""
    left = device.total_mib - reserve_mib(device, shape)
    return round(left / device.total_mib, 3) if left > 0 else 0


def prefill_chunk(device: Device, shape: PlannedShape) -> int:
    return shape.batched_tokens or _defaults(device)[0]


def reserve_mib(device: Device, shape: PlannedShape) -> float:
    """What SGLang sets aside for activations and graphs where it chooses its share."""
    ranks, chunk = shape.tensor_parallel or 1, prefill_chunk(device, shape)
    batch = _defaults(device)[1 if ranks < 4 else 2]
    reserve = 512 + 1.5 * max(chunk, 2048) + ranks * shape.pipeline_parallel * GIB / 8
    reserve += 2 * min(batch, shape.max_sequences or batch)
    if device.vendor != "amd":
        steps = (*_PREFILL_GRAPHS, (4608, chunk, 512))
        reserve += 8 * sum(len(range(low, min(top, chunk) + 1, step)) for low, top, step in steps)
    is_large = device.total_mib > _LARGE_CARD_MIB
    return max(reserve, _LARGE_CARDS_RESERVE_MIB) if is_large else reserve


def _defaults(device: Device) -> tuple[int, ...]:
    return next((row for row in _DEFAULTS if device.total_mib < row[0] * GIB), _DEFAULTS[-1])[1:]


def _spare_mib(device: Device, shape: PlannedShape) -> float:
    """What its share leaves of the free memory."""
    share = shape.gpu_memory_utilization or default_share(device, shape)
    return (1 - share) * max(device.free_mib - _CONTEXT_MIB, 0)


def _beside_the_pool(usage: Usage, model: Model, device: Device, shape: PlannedShape) -> Usage:
    state = usage.state and max(usage.state, _STATE_TO_CACHE * usage.kv_cache)
    if not device.is_gpu:
        return replace(usage, state=state)
    own = default_share(device, shape)
    for_images = "vision" in model.sizes and shape.gpu_memory_utilization in (None, own)
    compute = min(reserve_mib(device, shape), _spare_mib(device, shape))
    compute += _VISION_SHARE * own * device.free_mib if for_images else 0
    return replace(usage, state=state, compute=compute)


MEMORY = SglangMemory()
