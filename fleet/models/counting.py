"""A model's tensors, counted from the dimensions in its config."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleet.models import config_layers
from fleet.models.config_layers import ENCODERS, HIDDEN, head_length, mixer_shape
from fleet.models.description import Layer, Role, Tensor
from fleet.models.fields import Fields
from fleet.quantities import MOST_LAYERS, round_up

EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
_UNGATED = {"gpt2", "gpt_bigcode", "gpt_neox", "opt", "phi", "starcoder2", "bloom", "falcon"}
_UNGATED |= {"nemotron", "nemotron_h", "mpt", "gptj"}
_UNGATED |= ENCODERS - {"eurobert", "modernbert", "neobert", "new", "nomic_bert"}
_BIASED = {"qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl", "gpt2", "phi", "starcoder2"}
_MIXER_ONLY = {"mamba", "mamba2", "falcon_mamba", "nemotron_h"}
_WIDTHS = ("intermediate_size_mlp", "dense_intermediate_size", "intermediate_size", "n_inner")
_WIDTHS_ELSEWHERE = ("ffn_dim", "ffn_hidden_size", "intermediate_dim")
_SHARED_WIDTHS = (
    *("shared_expert_intermediate_size", "shared_intermediate_size"),
    *("moe_shared_expert_intermediate_size", "share_expert_dim"),
)
_MOST_DRAFT_LAYERS = 16


class _Matrix(NamedTuple):
    role: Role
    row: int
    rows: int
    part: str = ""
    """A key of `modules.PARTS`, for a matrix that a checkpoint may quantize."""


def feed_forward(fields: Fields) -> int:
    return max(_widths(fields))


def expert_feed_forward(fields: Fields) -> int:
    if not fields.count(*EXPERTS):
        return 0
    return fields.count("moe_intermediate_size", "expert_intermediate_size", "intermediate_size")


def counted_tensors(
    fields: Fields, vision: Fields, layers: Sequence[Layer], *, tied: bool
) -> tuple[Tensor, ...]:
    """With no sizes yet: those depend on the number format."""
    hidden, vocabulary = fields.required(*HIDDEN), fields.required("vocab_size", "n_vocab")
    ends = [_Matrix("embedding", hidden, vocabulary), _Matrix("small", hidden, 1)]
    ends += [] if tied else [_Matrix("output", hidden, vocabulary, "output")]
    ends += [*_lookups(fields, len(layers), hidden), *_vision(vision, hidden)]
    tensors = [_tensor(matrix, None) for matrix in ends]
    kinds, widths = config_layers.layer_kinds(fields), _widths(fields)
    routed = _routed_layers(fields, kinds)
    for index, layer in enumerate(layers):
        block = _block(fields, layer, kinds[index], widths[index], routed=routed[index])
        tensors += (_tensor(matrix, index) for matrix in block)
        tensors += (_tensor(matrix, index) for matrix in _linear_stand_ins(fields, index))
    tensors += _draft_tensors(fields, layers, widths[-1], routed=routed[-1])
    return tuple(tensor for tensor in tensors if tensor.parameters)


def draft_layers(fields: Fields, layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """The layers that predict further tokens. Each attends, whatever the model's last one does."""
    names = ("num_nextn_predict_layers", "mtp_num_hidden_layers")
    count = min(fields.count(*names, most=MOST_LAYERS), _MOST_DRAFT_LAYERS)
    attending = [layer for layer in layers if layer.kv_heads]
    return tuple(replace(layer, side_caches=(), ssm_state=0) for layer in attending[-1:]) * count


def _tensor(matrix: _Matrix, layer: int | None) -> Tensor:
    return Tensor(matrix.role, layer, matrix.row * matrix.rows, 0, matrix.row, matrix.part)


def _widths(fields: Fields) -> list[int]:
    """Of each layer's dense feed-forward part."""
    hidden, count = fields.required(*HIDDEN), config_layers.layer_count(fields)
    given = fields.per_layer(count, *_WIDTHS, *_WIDTHS_ELSEWHERE)
    if blocks := config_layers.blocks_of(fields):
        return [_searched_width(b.section("ffn"), hidden, given[0]) for b in blocks]
    doubled = fields.count("num_kv_shared_layers")
    if not fields.get("use_double_wide_mlp"):
        doubled = 0
    widths = given if any(given) else [4 * hidden] * count
    return [width * (2 if i >= count - doubled else 1) for i, width in enumerate(widths)]


def _searched_width(ffn: Fields, hidden: int, usual: int) -> int:
    if ffn.get("no_op") or ffn.get("replace_with_linear"):
        return 0
    if isinstance(factor := ffn.get("ffn_mult"), int | float) and 0 < factor < 1000:
        return round_up(int(2 * factor * hidden / 3), 256)
    return ffn.count("intermediate_size") or usual


def _linear_stand_ins(fields: Fields, index: int) -> Iterator[_Matrix]:
    hidden, blocks = fields.required(*HIDDEN), fields.get("block_configs")
    if isinstance(blocks, list) and isinstance(blocks[index], dict):
        for name in ("attention", "ffn"):
            if Fields(blocks[index], fields.path).section(name).get("replace_with_linear"):
                yield _Matrix("up", hidden, hidden, "up")


def _lookups(fields: Fields, layers: int, hidden: int) -> Iterator[_Matrix]:
    yield _Matrix("lookup", hidden, fields.count("n_positions"))
    width = layers * fields.count("hidden_size_per_layer_input")
    yield _Matrix("lookup", width, fields.count("vocab_size_per_layer_input") + 3 * hidden)


def _block(
    fields: Fields, layer: Layer, kind: str, width: int, *, routed: bool
) -> Iterator[_Matrix]:
    hidden, streams = fields.required(*HIDDEN), fields.count("hc_mult")
    yield _Matrix("small", hidden, 2 + 2 * streams * streams * (streams + 2))
    if layer.recurrent:
        yield from _mixer(fields, layer, hidden)
    elif layer.heads and fields.count("kv_lora_rank"):
        yield from _latent_attention(fields, layer, hidden)
    elif layer.heads and fields.count("o_lora_rank"):
        yield from _compressed_attention(fields, layer, hidden)
    elif layer.heads:
        yield from _attention(fields, layer, hidden)
    yield from _side_projections(fields, layer, hidden)
    if kind in config_layers.FEED_FORWARD_KINDS or fields.text("model_type") not in _MIXER_ONLY:
        yield from _feed_forward(fields, hidden, width, routed=routed)


def _attention(fields: Fields, layer: Layer, hidden: int) -> Iterator[_Matrix]:
    family = fields.text("model_type")
    gated = fields.get("attn_output_gate", "attention_output_gate") or family == "qwen3_next"
    kv_heads = layer.heads if family in ENCODERS else layer.kv_heads
    query = layer.heads * layer.key_length
    key, value = kv_heads * layer.key_length, kv_heads * layer.value_length
    one_for_both = fields.get("attention_k_eq_v") and not layer.window
    yield _Matrix("query", hidden, query * (2 if gated else 1), "query")
    yield _Matrix("key", hidden, key, "key")
    yield _Matrix("value", hidden, 0 if one_for_both else value, "value")
    yield _Matrix("attention_output", layer.heads * layer.value_length, hidden, "attention_output")
    if fields.get("attention_bias", "qkv_bias") or family in _BIASED:
        yield _Matrix("small", query + key + value, 1)


def _latent_attention(fields: Fields, layer: Layer, hidden: int) -> Iterator[_Matrix]:
    plain, rotary = fields.count("qk_nope_head_dim"), fields.count("qk_rope_head_dim")
    value = fields.count("v_head_dim") or head_length(fields)
    rank = fields.count("q_lora_rank")
    yield _Matrix("latent", hidden, rank + layer.key_length, "latent")
    yield _Matrix("query", rank or hidden, layer.heads * (plain + rotary), "query")
    yield _Matrix("value", fields.count("kv_lora_rank"), layer.heads * (plain + value), "value")
    yield _Matrix("attention_output", layer.heads * value, hidden, "attention_output")
    if fields.get("mla_use_output_gate"):
        yield _Matrix("query", hidden, layer.heads * value, "query")


def _compressed_attention(fields: Fields, layer: Layer, hidden: int) -> Iterator[_Matrix]:
    """One vector is both key and value, and the output is projected in groups of heads."""
    rank, narrow = fields.count("q_lora_rank"), fields.count("o_lora_rank")
    width = layer.heads * layer.key_length
    yield _Matrix("latent", hidden, rank + layer.key_length, "latent")
    yield _Matrix("query", rank or hidden, width, "query")
    yield _Matrix("attention_output", width, narrow, "attention_output")
    groups = fields.count("o_groups", default=1)
    yield _Matrix("attention_output", groups * narrow, hidden, "attention_output")


def _side_projections(fields: Fields, layer: Layer, hidden: int) -> Iterator[_Matrix]:
    sparse = fields.section("sparse_attention_config")
    heads = fields.count("index_n_heads") or sparse.count("sparse_num_index_heads")
    for cache in layer.side_caches:
        yield _Matrix("small", hidden, cache.key_length * (2 * cache.overlap or 1))
        if cache.kind == "indexer":
            source = fields.count("q_lora_rank") or hidden
            yield _Matrix("latent", source, heads * cache.key_length, "indexer")


def _mixer(fields: Fields, layer: Layer, hidden: int) -> Iterator[_Matrix]:
    width, state, groups = mixer_shape(fields)
    inner = width if layer.ssm_state else hidden
    inputs = (2 if layer.ssm_state else 3) * inner + 2 * groups * state
    yield _Matrix("mixer", hidden, inputs if layer.conv_state else 4 * inner, "mixer_in")
    yield _Matrix("mixer", inner, hidden, "mixer_out")
    yield _Matrix("small", layer.conv_state, 1)


def _feed_forward(fields: Fields, hidden: int, width: int, *, routed: bool) -> Iterator[_Matrix]:
    ups, prefix = 1 if fields.text("model_type") in _UNGATED else 2, ""
    if routed:
        experts, narrow = fields.count(*EXPERTS), expert_feed_forward(fields)
        space = fields.count("moe_latent_size", "routed_expert_hidden_size")
        yield _Matrix("small", hidden, experts)
        yield _Matrix("latent", hidden, 2 * space, "experts_latent")
        yield _Matrix("experts_up", space or hidden, ups * narrow * experts, "experts_up")
        yield _Matrix("experts_down", narrow, (space or hidden) * experts, "experts_down")
        # Gemma 4 keeps its dense part beside the experts.
        if not fields.get("enable_moe_block"):
            usual = fields.text("model_type") == "llama4_text"
            shared = fields.count("n_shared_experts", "num_shared_experts", default=usual)
            width, prefix = fields.count(*_SHARED_WIDTHS) or shared * narrow, "shared_"
    yield _Matrix("up", hidden, ups * width, f"{prefix}up")
    yield _Matrix("down", width, hidden, f"{prefix}down")


def _routed_layers(fields: Fields, kinds: Sequence[str]) -> list[bool]:
    count, dense = len(kinds), fields.get("mlp_only_layers")
    first = fields.count("first_k_dense_replace", "num_dense_layers")
    step = fields.count("decoder_sparse_step", "interleave_moe_layer_step", "expert_layer_period")
    types, frequency = fields.listed(count, "mlp_layer_types"), fields.get("moe_layer_freq")
    chosen = fields.get("moe_layers")
    if fields.count(*EXPERTS) < 2:
        return [False] * count
    if "moe" in kinds:
        return [kind == "moe" for kind in kinds]
    if types:
        return [kind != "dense" for kind in types]
    if isinstance(frequency, list):
        return list(map(bool, fields.listed(count, "moe_layer_freq")))
    if isinstance(chosen, list):
        return [index in chosen for index in range(count)]
    return [
        index >= first
        and not (isinstance(dense, list) and index in dense)
        and (index + 1) % (step or 1) == 0
        and index % (fields.count("moe_layer_freq") or 1) == 0
        for index in range(count)
    ]


def _draft_tensors(
    fields: Fields, layers: Sequence[Layer], width: int, *, routed: bool
) -> Iterator[Tensor]:
    """They are numbered on from the model's layers. DeepSeek V3's kind has its own two tables."""
    hidden, vocabulary = fields.required(*HIDDEN), fields.required("vocab_size", "n_vocab")
    own_tables = fields.count("kv_lora_rank") or fields.text("model_type") == "glm4_moe"
    for index, layer in enumerate(draft_layers(fields, layers), len(layers)):
        block = [*_block(fields, layer, "mlp", width, routed=routed)]
        block.append(_Matrix("small", 2 * hidden, hidden))
        yield from (replace(_tensor(m, index), role="unused", drafts=True) for m in block)
        if own_tables:
            yield _tensor(_Matrix("unused", hidden, 2 * vocabulary), None)


def _vision(vision: Fields, hidden: int) -> Iterator[_Matrix]:
    width = vision.count("embed_dim", "hidden_size", "vt_hidden_size")
    wide = vision.count("intermediate_size", "vt_intermediate_size", default=4 * width)
    depth = vision.count("num_hidden_layers", "depth", "vt_num_hidden_layers")
    yield _Matrix("vision", width, depth * (4 * width + 2 * wide) + hidden)
