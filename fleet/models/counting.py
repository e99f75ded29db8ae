"""A model's tensors, counted from the dimensions in its config."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleet.models.config_layers import HIDDEN, head_length, layer_kinds, mixer_shape
from fleet.models.description import Layer, Role, Tensor
from fleet.models.fields import Fields

EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts")
_UNGATED = {"gpt2", "gpt_bigcode", "gpt_neox", "opt", "phi", "starcoder2", "bloom", "falcon"}
_UNGATED |= {"nemotron", "nemotron_h", "mpt", "gptj"}
_BIASED = {"qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl", "gpt2", "phi", "starcoder2"}
_MIXER_ONLY = {"mamba", "mamba2", "falcon_mamba", "nemotron_h"}

_Matrix = tuple[Role, int, int]
"""A role, the length of a row, and the number of rows."""


def feed_forward(fields: Fields) -> int:
    names = ("intermediate_size_mlp", "intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size")
    widths = fields.per_layer(len(layer_kinds(fields)), *names, "intermediate_dim")
    return max(widths) or 4 * fields.required(*HIDDEN)


def expert_feed_forward(fields: Fields) -> int:
    if not fields.count(*EXPERTS):
        return 0
    return fields.count("moe_intermediate_size", "intermediate_size")


def counted_tensors(
    fields: Fields, vision: Fields, layers: Sequence[Layer], *, tied: bool
) -> tuple[Tensor, ...]:
    """With no sizes yet: those depend on the number format."""
    hidden, vocabulary = fields.required(*HIDDEN), fields.required("vocab_size", "n_vocab")
    ends: list[_Matrix] = [("embedding", hidden, vocabulary), ("small", hidden, 1)]
    ends += [] if tied else [("output", hidden, vocabulary)]
    ends += [("lookup", hidden, fields.count("n_positions")), *_vision(vision, hidden)]
    tensors = [_tensor(matrix, None) for matrix in ends]
    width = feed_forward(fields)
    for index, (layer, kind) in enumerate(zip(layers, layer_kinds(fields), strict=True)):
        tensors += (_tensor(matrix, index) for matrix in _block(fields, layer, kind, index, width))
    tensors += _draft_layers(fields, [t for t in tensors if t.layer == len(layers) - 1], vocabulary)
    return tuple(tensor for tensor in tensors if tensor.parameters)


def _tensor(matrix: _Matrix, layer: int | None) -> Tensor:
    role, row, rows = matrix
    return Tensor(role, layer, row * rows, 0, row)


def _block(fields: Fields, layer: Layer, kind: str, index: int, width: int) -> Iterator[_Matrix]:
    hidden = fields.required(*HIDDEN)
    yield "small", hidden, 2
    if layer.conv_state:
        yield from _mixer(fields, layer, hidden)
    elif fields.count("kv_lora_rank") and layer.heads:
        yield from _latent_attention(fields, layer, hidden)
    elif layer.heads:
        yield from _attention(fields, layer, hidden)
    if kind == "mlp" or fields.text("model_type") not in _MIXER_ONLY:
        yield from _feed_forward(fields, index, hidden, width)


def _attention(fields: Fields, layer: Layer, hidden: int) -> Iterator[_Matrix]:
    gated = fields.get("attn_output_gate") or fields.text("model_type") == "qwen3_next"
    query = layer.heads * layer.key_length
    key, value = layer.kv_heads * layer.key_length, layer.kv_heads * layer.value_length
    yield "query", hidden, query * (2 if gated else 1)
    yield "key", hidden, key
    yield "value", hidden, value
    yield "attention_output", layer.heads * layer.value_length, hidden
    if fields.get("attention_bias") or fields.text("model_type") in _BIASED:
        yield "small", query + key + value, 1


def _latent_attention(fields: Fields, layer: Layer, hidden: int) -> Iterator[_Matrix]:
    plain, rotary = fields.count("qk_nope_head_dim"), fields.count("qk_rope_head_dim")
    value = fields.count("v_head_dim") or head_length(fields)
    rank = fields.count("q_lora_rank")
    yield "latent", hidden, rank + layer.key_length
    yield "query", rank or hidden, layer.heads * (plain + rotary)
    yield "value", fields.count("kv_lora_rank"), layer.heads * (plain + value)
    yield "attention_output", layer.heads * value, hidden


def _mixer(fields: Fields, layer: Layer, hidden: int) -> Iterator[_Matrix]:
    width, state, groups = mixer_shape(fields)
    inner = width if layer.ssm_state else hidden
    yield "mixer", hidden, (2 if layer.ssm_state else 3) * inner + 2 * groups * state
    yield "mixer", inner, hidden
    yield "small", layer.conv_state, 1


def _feed_forward(fields: Fields, index: int, hidden: int, width: int) -> Iterator[_Matrix]:
    ups = 1 if fields.text("model_type") in _UNGATED else 2
    if _has_experts(fields, index):
        experts, narrow = fields.count(*EXPERTS), expert_feed_forward(fields)
        yield "small", hidden, experts
        yield "experts_up", hidden, ups * narrow * experts
        yield "experts_down", narrow, hidden * experts
        shared = fields.count("n_shared_experts", "num_shared_experts") * narrow
        width = (
            fields.count("shared_expert_intermediate_size", "shared_intermediate_size") or shared
        )
    yield "up", hidden, ups * width
    yield "down", width, hidden


def _has_experts(fields: Fields, index: int) -> bool:
    dense = fields.get("mlp_only_layers")
    step = fields.count("decoder_sparse_step", "interleave_moe_layer_step", "expert_layer_period")
    return (
        fields.count(*EXPERTS) > 1
        and index >= fields.count("first_k_dense_replace", "num_dense_layers")
        and not (isinstance(dense, list) and index in dense)
        and (index + 1) % (step or 1) == 0
    )


def _draft_layers(fields: Fields, last: Sequence[Tensor], vocabulary: int) -> list[Tensor]:
    """Each is a copy of the last layer. DeepSeek's kind has its own embedding and output too."""
    hidden, whole = fields.required(*HIDDEN), fields.count("num_nextn_predict_layers")
    count = whole or fields.count("mtp_num_hidden_layers")
    # The projection and the two tables are stored in 16 bits, which is twice an FP8 weight.
    double = 2 if fields.section("quantization_config").values else 1
    extra = double * hidden * 2 * (hidden + (vocabulary if whole else 0))
    return [
        replace(tensor, role="unused", layer=None, parameters=tensor.parameters * count)
        for tensor in (*last, Tensor("unused", None, extra, 0, hidden))
    ]


def _vision(vision: Fields, hidden: int) -> Iterator[_Matrix]:
    width = vision.count("embed_dim", "hidden_size")
    block = 4 * width + 2 * vision.count("intermediate_size", default=4 * width)
    yield "vision", width, vision.count("num_hidden_layers", "depth") * block + hidden
