"""llama.cpp's attention cache and recurrent state, to the byte."""

from dataclasses import dataclass, replace

from fleet.engines.memory import PlannedShape
from fleet.models.description import Layer, Model, SideCache
from fleet.models.ggml import TYPES, TensorType
from fleet.quantities import round_up

CACHE_TYPES = ("f16", "bf16", "f32", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl", "f8_e4m3")
PADDING = 256
_MICRO_BATCH = 512

# The first build with each rule.
_SHORT_WINDOW_CACHE = 5429
_CACHE_FOR_EACH_SLOT = 5913
_UNPADDED = 6868
_PADDED_AGAIN = 6975
_LATENT_WITHOUT_V = 7832
_ROTATIONS = 10105
# These keep a copy of their state for each drafted token.
_REWINDING = """
    bailingmoe3 deepseek4 deepseek41 glm5-next inkling2 kimi-k3 kimi-k31 lfm2 lfm2moe lfm3
    nemotron_h nemotron_h_moe qwen35 qwen35moe qwen4exp qwen3_5_text qwen3_5_moe_text kimi_linear
    deepseek_v4
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Cells:
    """A cache has `streams` equal parts: one for each slot, or one that all slots share."""

    streams: int
    full: int
    """In each stream, for a layer that sees the whole context."""
    sequences: int
    """In each stream."""
    padding: int
    micro_batch: int

    def for_window(self, window: int) -> int:
        return round_up(min(self.full, window * self.sequences + self.micro_batch), self.padding)


def since(shape: PlannedShape, build: int) -> bool:
    return shape.build is None or shape.build >= build


def cache_types(shape: PlannedShape) -> tuple[TensorType, TensorType]:
    key, _, value = (shape.kv_type or "f16").upper().partition("/")
    return TYPES[key], TYPES[value or key]


def cells_of(shape: PlannedShape) -> Cells:
    if since(shape, _PADDED_AGAIN):
        padding = PADDING
    elif since(shape, _UNPADDED):
        padding = 1
    else:
        padding = PADDING if shape.flash_attention else 32
    total = shape.context_per_slot * shape.sequences
    streams = shape.sequences if since(shape, _CACHE_FOR_EACH_SLOT) else 1
    return Cells(
        streams=streams,
        full=round_up(total // streams, padding),
        sequences=shape.slots // streams,
        padding=padding,
        micro_batch=min(shape.micro_batch or _MICRO_BATCH, round_up(total, padding)),
    )


def cache_bytes(model: Model, shape: PlannedShape) -> list[int]:
    """For each layer."""
    cells = cells_of(shape)
    if model.compressed:
        # Each slot gets a cache of its own, even of a shared pool.
        cells = replace(cells, streams=shape.slots, sequences=1)
    key, value = cache_types(shape)
    shortens = since(shape, _SHORT_WINDOW_CACHE) and not shape.swa_full
    has_values = not (model.latent and since(shape, _LATENT_WITHOUT_V))
    # Without flash attention V is stored transposed, and every layer gets the widest row.
    least = 0 if shape.flash_attention else max(map(_value_width, model.layers))

    def size(layer: Layer) -> int:
        if not layer.kv_heads:
            return 0
        cell = key.size(layer.kv_heads * layer.key_length)
        cell += value.size(max(_value_width(layer), least)) if has_values else 0
        length = cells.for_window(layer.window) if layer.window and shortens else cells.full
        return cell * length * cells.streams

    def beside(cache: SideCache) -> int:
        length = round_up(-(-cells.full // cache.ratio), cells.padding)
        return (
            (key.size(cache.key_length) + value.size(cache.value_length)) * length * cells.streams
        )

    kinds, places = model.kinds
    sizes = [size(layer) + sum(map(beside, layer.side_caches)) for layer in kinds]
    return [sizes[place] for place in places]


def state_bytes(model: Model, shape: PlannedShape) -> list[int]:
    """For each layer."""
    rewound = shape.rewound_tokens if model.architecture in _REWINDING else 0
    copies = shape.slots * (1 + rewound)
    return [4 * (a.conv_state + a.ssm_state + a.compressor_state) * copies for a in model.layers]


def rotation_bytes(model: Model, shape: PlannedShape) -> int:
    """Each layer of a quantized cache has a Hadamard matrix for its keys and one for its values."""
    key, value = cache_types(shape)
    if not since(shape, _ROTATIONS) or key.block == value.block == 1:
        return 0
    return sum(
        4 * (layer.key_length & -layer.key_length) ** 2 * (key.block > 1)
        + 4 * 64**2 * (value.block > 1 and not model.latent)
        for layer in model.layers
        if layer.kv_heads and layer.key_length % 64 == 0
    )


def _value_width(layer: Layer) -> int:
    return layer.kv_heads * layer.value_length
