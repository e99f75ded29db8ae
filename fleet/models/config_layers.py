"""What each layer of a Transformers config caches."""

from dataclasses import replace

from fleet.models.description import Layer
from fleet.models.fields import MOST_LAYERS, MOST_TOKENS, Fields

HIDDEN = ("hidden_size", "n_embd", "d_model", "hidden_dim")
LAYERS = ("num_hidden_layers", "num_layers", "n_layer", "n_layers")
HEADS = ("num_attention_heads", "num_heads", "n_head", "n_heads")
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "n_kv_heads", "multi_query_group_num")

_RECURRENT_KINDS = ("linear_attention", "mamba", "conv")
_NEMOTRON_KINDS = {"M": "mamba", "*": "full_attention"}
_PERIODS = {"gemma2": 2, "gemma3_text": 6, "cohere2": 4, "gpt_oss": 2, "llama4_text": 4}
_ALL_RECURRENT = ("mamba", "mamba2", "falcon_mamba")


def layer_kinds(fields: Fields) -> list[str]:
    """In the words of `layer_types`, which older configs imply in several ways."""
    count = fields.required(*LAYERS, most=MOST_LAYERS)
    if listed := fields.listed(count, "layer_types"):
        return [str(kind) for kind in listed]
    family = fields.text("model_type")
    if family in _ALL_RECURRENT:
        return ["mamba"] * count
    if isinstance(pattern := fields.get("hybrid_override_pattern"), str):
        return [_NEMOTRON_KINDS.get(mark, "mlp") for mark in pattern.ljust(count)[:count]]
    if period := fields.count("attn_layer_period"):
        return _periodic(count, period, "mamba", fields.count("attn_layer_offset"))
    if period := fields.count("full_attention_interval", default=4 * (family == "qwen3_next")):
        return _periodic(count, period, "linear_attention", period - 1)
    return _sliding_kinds(fields, count)


def layers_of(fields: Fields) -> tuple[Layer, ...]:
    kinds = layer_kinds(fields)
    owners = len(kinds) - fields.count("num_kv_shared_layers")
    layers = {kind: _layer(fields, kind) for kind in set(kinds)}
    return tuple(
        layers[kind] if index < owners else replace(layers[kind], kv_heads=0)
        for index, kind in enumerate(kinds)
    )


def head_length(fields: Fields) -> int:
    given = fields.count("head_dim", "attention_head_dim", "kv_channels")
    return given or fields.required(*HIDDEN) // fields.required(*HEADS)


def _periodic(count: int, period: int, other: str, full: int) -> list[str]:
    return ["full_attention" if index % period == full else other for index in range(count)]


def _sliding_kinds(fields: Fields, count: int) -> list[str]:
    if fields.get("use_sliding_window") is False:
        return ["full_attention"] * count
    pattern = fields.get("sliding_window_pattern")
    period = pattern if isinstance(pattern, int) else _PERIODS.get(fields.text("model_type"))
    if period:
        return _periodic(count, period, "sliding_attention", period - 1)
    full = fields.count("max_window_layers")
    return ["full_attention" if index < full else "sliding_attention" for index in range(count)]


def _layer(fields: Fields, kind: str) -> Layer:
    if kind == "mlp":
        return Layer()
    if kind in _RECURRENT_KINDS:
        conv, ssm = _state(fields, kind)
        return Layer(conv_state=conv, ssm_state=ssm)
    heads = fields.required(*HEADS)
    if rank := fields.count("kv_lora_rank"):
        return Layer(heads, 1, rank + fields.count("qk_rope_head_dim"), rank)
    shared = fields.get("multi_query") is True and not fields.get("new_decoder_architecture")
    kv_heads = 1 if shared else fields.count(*_KV_HEADS) or heads
    key = head_length(fields)
    if kind == "full_attention":
        key = fields.count("global_head_dim") or key
        kv_heads = fields.count("num_global_key_value_heads") or kv_heads
    window = fields.count("sliding_window", "attention_chunk_size", most=MOST_TOKENS)
    slides = kind in ("sliding_attention", "chunked_attention") and window
    return Layer(
        heads, kv_heads, key, fields.count("v_head_dim") or key, window if slides else None
    )


def _state(fields: Fields, kind: str) -> tuple[int, int]:
    hidden = fields.required(*HIDDEN)
    if kind == "conv":
        return hidden * max(fields.count("conv_L_cache") - 1, 0), 0
    kernel = fields.count("linear_conv_kernel_dim", "mamba_d_conv", "conv_kernel", default=4)
    width, state, groups = mixer_shape(fields)
    return max(kernel - 1, 0) * (width + 2 * groups * state), width * state


def mixer_shape(fields: Fields) -> tuple[int, int, int]:
    """A recurrent layer's inner width, the size of its state, and its groups."""
    heads = fields.count("linear_num_value_heads", "mamba_n_heads", "mamba_num_heads")
    head = fields.count("linear_value_head_dim", "mamba_d_head", "mamba_head_dim")
    expand = fields.count("mamba_expand", "expand", default=2)
    return (
        heads * head or expand * fields.required(*HIDDEN),
        fields.count("linear_key_head_dim", "mamba_d_state", "ssm_state_size", "state_size"),
        fields.count("linear_num_key_heads", "mamba_n_groups", "n_groups"),
    )
