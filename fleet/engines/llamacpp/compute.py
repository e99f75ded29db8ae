"""An estimate of llama.cpp's compute buffer: the largest of the graph's peaks, in bytes."""

from fleet.engines.llamacpp.cache import cache_types, cells_of, since
from fleet.engines.memory import PlannedShape
from fleet.models.description import Model

_FEW_OUTPUTS = 9460
_F16_MASK = _FEW_OUTPUTS
"""It came a few days earlier, so the builds between are planned too large."""
_V_COPY_RESERVED = 9489
ERAS = (_FEW_OUTPUTS - 1, _FEW_OUTPUTS, _V_COPY_RESERVED)
_PIPELINE_COPIES = 4


def compute_bytes(
    model: Model,
    shape: PlannedShape,
    *,
    gpu: bool,
    has_output: bool,
    pipelined: bool = False,
    copied: int = 0,
) -> int:
    """`copied` is the largest tensor on the host: a long prompt takes each to the GPU."""
    cells = cells_of(shape)
    column = 4 * cells.micro_batch  # One f32 for each token of a micro-batch.
    attended = cells.full if model.kv_heads else 0
    mask = column * (cells.micro_batch if model.encoder else attended)
    if shape.flash_attention:
        reserved = gpu and shape.kv_offload and since(shape, _V_COPY_RESERVED)
        # Older builds fill the mask in f32, and then cast it to f16.
        uncast = 0 if since(shape, _F16_MASK) else mask
        attention = mask // 2 + max(uncast, dequantized_bytes(model, shape) if reserved else 0)
    else:
        attention = mask * (model.heads + 1)
    routed = model.active_experts * (3 * model.expert_feed_forward + model.hidden)
    feed_forward = column * max(3 * model.feed_forward, routed) + mask // 2
    peak = max(attention, feed_forward) + 5 * column * model.hidden + copied
    if has_output and not model.encoder:
        few = since(shape, _FEW_OUTPUTS) and not shape.embeddings
        outputs = shape.slots * (1 + shape.rewound_tokens) if few else cells.micro_batch
        peak = max(peak, 4 * min(outputs, cells.micro_batch) * (model.vocabulary + model.hidden))
    inputs = mask + column * model.hidden
    return peak + ((_PIPELINE_COPIES - 1) * inputs if pipelined else 0)


def dequantized_bytes(model: Model, shape: PlannedShape) -> int:
    """A GPU's flash attention works on an f16 copy of one layer of a quantized cache."""
    key, value = cache_types(shape)
    cells = cells_of(shape)
    width = max(
        layer.kv_heads
        * (layer.key_length * (key.block > 1) + layer.value_length * (value.block > 1))
        for layer in model.kinds[0]
    )
    return 2 * width * cells.full * cells.streams


def late_bytes(model: Model, shape: PlannedShape) -> int:
    """What an older build takes from a GPU at run time, outside any buffer that it logs."""
    late = shape.flash_attention and shape.kv_offload and not since(shape, _V_COPY_RESERVED)
    return dequantized_bytes(model, shape) if late else 0
