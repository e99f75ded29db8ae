"""An estimate of llama.cpp's compute buffer: the largest of the graph's peaks, in bytes."""

from fleet.engines.llamacpp.cache import cache_types, cells_of, since
from fleet.engines.memory import PlannedShape
from fleet.models.description import EXPERT_ROLES, Model

_FEW_OUTPUTS = 9460
_V_COPY_RESERVED = 9489
_PIPELINE_COPIES = 4


def compute_bytes(
    model: Model, shape: PlannedShape, *, gpu: bool, has_output: bool, pipelined: bool = False
) -> int:
    cells = cells_of(shape)
    column = 4 * cells.micro_batch  # One f32 for each token of a micro-batch.
    attends = model.kv_heads > 0
    mask = column * cells.full * attends
    if shape.flash_attention:
        reserved = gpu and since(shape, _V_COPY_RESERVED)
        attention = mask // 2 + max(mask, dequantized_bytes(model, shape) * reserved)
    else:
        attention = mask * (model.heads + 1)
    routed = model.active_experts * (3 * model.expert_feed_forward + model.hidden)
    feed_forward = column * max(3 * model.feed_forward, routed) + mask // 2
    peak = max(attention, feed_forward) + 5 * column * model.hidden
    if gpu and shape.cpu_moe:
        # For a long prompt, experts are copied to the GPU one tensor at a time.
        peak += max((t.size for t in model.tensors if t.role in EXPERT_ROLES), default=0)
    # An unknown build is taken to reserve every token's logits, which is the larger guess.
    if has_output and (shape.build or 0) < _FEW_OUTPUTS:
        peak = max(peak, column * (model.vocabulary + model.hidden))
    inputs = mask + column * model.hidden
    return peak + (_PIPELINE_COPIES - 1) * inputs * pipelined


def dequantized_bytes(model: Model, shape: PlannedShape) -> int:
    """A GPU's flash attention works on an f16 copy of one layer of a quantized cache."""
    key, value = cache_types(shape)
    cells = cells_of(shape)
    width = max(
        layer.kv_heads
        * (layer.key_length * (key.block > 1) + layer.value_length * (value.block > 1))
        for layer in model.layers
    )
    return 2 * width * cells.full * cells.streams


def late_bytes(model: Model, shape: PlannedShape) -> int:
    """What an older build takes from a GPU at run time, outside any buffer that it logs."""
    late = shape.flash_attention and not since(shape, _V_COPY_RESERVED)
    return dequantized_bytes(model, shape) if late else 0
