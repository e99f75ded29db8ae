"""What each layer of a Transformers config caches."""

from dataclasses import replace

from fleet.models.description import Layer, SideCache, compressing
from fleet.models.diagnosis import over_limit
from fleet.models.fields import MOST_TOKENS, Fields
from fleet.quantities import MOST_LAYERS

HIDDEN = ("hidden_size", "n_embd", "d_model", "hidden_dim")
LAYERS = ("num_hidden_layers", "num_layers", "n_layer", "n_layers")
HEADS = ("num_attention_heads", "num_heads", "n_head", "n_heads")
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "n_kv_heads", "multi_query_group_num")
_WINDOWS = ("sliding_window", "sliding_window_size", "attention_chunk_size")

_ENCODERS = """
    bert camembert deberta-v2 electra eurobert modernbert mpnet neobert new nomic_bert roberta
    xlm-roberta
"""
ENCODERS = frozenset(_ENCODERS.split())
FEED_FORWARD_KINDS = ("mlp", "moe")
_RECURRENT_KINDS = ("linear_attention", "mamba", "conv")
_SLIDING_KINDS = ("sliding_attention", "chunked_attention")
KINDS = ("full_attention", *_SLIDING_KINDS, *_RECURRENT_KINDS, *FEED_FORWARD_KINDS)
_SYNONYMS = {"attention": "full_attention", "deepseek_sparse_attention": "full_attention"}
_NEMOTRON_KINDS = {"M": "mamba", "*": "full_attention", "E": "moe", "-": "mlp"}
_PERIODS = {"gemma2": 2, "gemma3_text": 6, "cohere2": 4, "gpt_oss": 2, "llama4_text": 4}
_ALL_RECURRENT = ("mamba", "mamba2", "falcon_mamba")
_LISTS = ("layer_types", "layers_block_type")


def layer_count(fields: Fields) -> int:
    listed = fields.get(*_LISTS, "block_configs", "hybrid_override_pattern")
    if fields.get(*LAYERS) is None and listed and isinstance(listed, list | str):
        if len(listed) > MOST_LAYERS:
            raise over_limit(fields.path, len(listed), "layers", MOST_LAYERS)
        return len(listed)
    return fields.required(*LAYERS, most=MOST_LAYERS)


def layer_kinds(fields: Fields) -> list[str]:
    """In the words of `layer_types`, which other configs imply in several ways."""
    count, family = layer_count(fields), fields.text("model_type")
    for name in _LISTS:
        if listed := fields.listed(count, name):
            return named_kinds(listed)
    if family in _ALL_RECURRENT:
        return ["mamba"] * count
    if isinstance(pattern := fields.get("hybrid_override_pattern"), str):
        return named_kinds(list(pattern.ljust(count, "-")[:count]))
    if isinstance(linear := fields.section("linear_attn_config").get("kda_layers"), list):
        # Kimi numbers its layers from one.
        return _marked([index + 1 in linear for index in range(count)], "linear_attention")
    if types := fields.listed(count, "attn_type_list"):
        return _marked([kind == 0 for kind in types], "linear_attention")
    if slides := fields.listed(count, "hybrid_layer_pattern"):
        return _marked(list(map(bool, slides)), "sliding_attention")
    if period := fields.count("attn_layer_period"):
        return _periodic(count, period, "mamba", fields.count("attn_layer_offset"))
    usual_period = 4 if family == "qwen3_next" else 0
    if period := fields.count("full_attention_interval", default=usual_period):
        return _periodic(count, period, "linear_attention", period - 1)
    return _sliding_kinds(fields, count)


def named_kinds(listed: list[object]) -> list[str]:
    names = _SYNONYMS | _NEMOTRON_KINDS
    return [names.get(str(kind), str(kind)[:40]) for kind in listed]


def layers_of(fields: Fields) -> tuple[Layer, ...]:
    kinds = layer_kinds(fields)
    owners = len(kinds) - fields.count("num_kv_shared_layers")
    if fields.text("model_type") in ENCODERS:
        owners = 0
    plain = {kind: layer_of_kind(fields, kind) for kind in set(kinds)}
    layers = [plain[kind] for kind in kinds]
    if blocks := blocks_of(fields):
        layers = list(map(_searched, layers, blocks))
    return tuple(
        layer if index < owners else replace(layer, kv_heads=0)
        for index, layer in enumerate(_with_side_caches(fields, layers))
    )


def blocks_of(fields: Fields) -> list[Fields]:
    """A model found by architecture search describes each block apart."""
    listed = fields.listed(layer_count(fields), "block_configs")
    return [Fields(block if isinstance(block, dict) else {}, fields.path) for block in listed]


def head_length(fields: Fields) -> int:
    given = fields.count("head_dim", "attention_head_dim", "kv_channels")
    return given or fields.required(*HIDDEN) // fields.required(*HEADS)


def layer_of_kind(fields: Fields, kind: str) -> Layer:
    if kind in FEED_FORWARD_KINDS:
        return Layer()
    if kind in _RECURRENT_KINDS:
        conv, ssm = _state(fields, kind)
        return Layer(conv_state=conv, ssm_state=ssm)
    heads = fields.required(*HEADS)
    shared = fields.get("multi_query") is True and not fields.get("new_decoder_architecture")
    kv_heads = 1 if shared else fields.count(*_KV_HEADS) or heads
    if rank := fields.count("kv_lora_rank"):
        return Layer(heads, 1, rank + fields.count("qk_rope_head_dim"), rank)
    key = head_length(fields)
    if kind == "full_attention":
        key = fields.count("global_head_dim") or key
        kv_heads = fields.count("num_global_key_value_heads") or kv_heads
    value, window = fields.count("v_head_dim") or key, fields.count(*_WINDOWS, most=MOST_TOKENS)
    if kind not in _SLIDING_KINDS or not window:
        return Layer(heads, kv_heads, key, value)
    return Layer(
        fields.count("swa_num_attention_heads") or heads,
        fields.count("swa_num_key_value_heads") or kv_heads,
        fields.count("swa_head_dim") or key,
        fields.count("swa_v_head_dim") or value,
        window,
    )


def mixer_shape(fields: Fields) -> tuple[int, int, int]:
    """A recurrent layer's inner width, the size of its state, and its groups."""
    kda = fields.section("linear_attn_config")
    if (heads := kda.count("num_heads")) and (head := kda.count("head_dim")):
        return heads * head, head, heads
    if fields.get("attn_type_list"):
        return fields.required(*HEADS) * head_length(fields), head_length(fields), 0
    heads = fields.count("linear_num_value_heads", "mamba_n_heads", "mamba_num_heads")
    head = fields.count("linear_value_head_dim", "mamba_d_head", "mamba_head_dim")
    expand = fields.count("mamba_expand", "expand", default=2)
    return (
        heads * head or expand * fields.required(*HIDDEN),
        fields.count("linear_key_head_dim", "mamba_d_state", "ssm_state_size", "state_size"),
        fields.count("linear_num_key_heads", "mamba_n_groups", "n_groups"),
    )


def _marked(marks: list[bool], kind: str) -> list[str]:
    return [kind if mark else "full_attention" for mark in marks]


def _periodic(count: int, period: int, other: str, full: int) -> list[str]:
    return _marked([index % period != full for index in range(count)], other)


def _sliding_kinds(fields: Fields, count: int) -> list[str]:
    if fields.get("use_sliding_window") is False:
        return ["full_attention"] * count
    pattern = fields.get("sliding_window_pattern")
    period = pattern if isinstance(pattern, int) else _PERIODS.get(fields.text("model_type"))
    if isinstance(pattern, str) and pattern:
        return _marked([pattern[i % len(pattern)] == "L" for i in range(count)], _SLIDING_KINDS[0])
    if period:
        return _periodic(count, period, "sliding_attention", period - 1)
    full = fields.count("max_window_layers")
    return _marked([index >= full for index in range(count)], "sliding_attention")


def _searched(layer: Layer, block: Fields) -> Layer:
    attention = block.section("attention")
    if attention.get("no_op") or attention.get("replace_with_linear"):
        return Layer()
    group = attention.count("n_heads_in_group")
    kv_heads = attention.count("num_key_value_heads") or (group and layer.heads // group)
    window = attention.count("window_length", most=MOST_TOKENS)
    return replace(layer, kv_heads=kv_heads or layer.kv_heads, window=window or layer.window)


def _with_side_caches(fields: Fields, layers: list[Layer]) -> list[Layer]:
    count, sparse = len(layers), fields.section("sparse_attention_config")
    width = fields.count("index_head_dim") or sparse.count("sparse_index_dim")
    if fields.listed(count, "compress_ratios"):
        ratios = fields.per_layer(count, "compress_ratios")
        return [compressing(one, ratio, width) for one, ratio in zip(layers, ratios, strict=True)]
    indexed = sparse.listed(count, "sparse_attention_freq") or _indexed(fields, count)
    return [
        replace(layer, side_caches=(SideCache("indexer", width),))
        if width and owns and layer.kv_heads
        else layer
        for layer, owns in zip(layers, indexed, strict=True)
    ]


def _indexed(fields: Fields, count: int) -> list[bool]:
    """The layers with an indexer of their own. The others reuse an earlier one's choice."""
    period = fields.count("index_topk_freq") or 1
    offset = fields.count("index_skip_topk_offset", default=2)
    pattern = fields.get("index_topk_pattern")
    if types := fields.listed(count, "indexer_types"):
        return [kind == "full" for kind in types]
    if isinstance(pattern, str | list):
        return [index >= len(pattern) or pattern[index] != "S" for index in range(count)]
    return [max(index - offset + 1, 0) % period == 0 for index in range(count)]


def _state(fields: Fields, kind: str) -> tuple[int, int]:
    hidden = fields.required(*HIDDEN)
    if kind == "conv":
        return hidden * max(fields.count("conv_L_cache") - 1, 0), 0
    kernel = fields.section("linear_attn_config").count("short_conv_kernel_size") or fields.count(
        "linear_conv_kernel_dim",
        "mamba_d_conv",
        "conv_kernel",
        default=0 if fields.get("attn_type_list") else 4,
    )
    width, state, groups = mixer_shape(fields)
    return max(kernel - 1, 0) * (width + 2 * groups * state), width * state
