"""What each layer of a GGUF architecture caches, by llama.cpp's rules."""

from dataclasses import dataclass, replace

from fleet.errors import BadInput
from fleet.models.description import Layer
from fleet.models.fields import MOST_LAYERS, MOST_TOKENS, Fields


@dataclass(frozen=True)
class _SlidingRule:
    period: int | None
    """One layer in this many sees the whole context. None: the header lists the layers."""
    full_first: bool = False
    default: int = 0
    fixed: int = 0
    """The window, whatever size the header gives."""


# In any other architecture a sliding_window key does not shorten the cache.
_SLIDING = {
    "afmoe": _SlidingRule(4),
    "cohere2": _SlidingRule(4),
    "cohere2moe": _SlidingRule(4, full_first=True),
    "exaone-moe": _SlidingRule(4, default=128),
    "exaone4": _SlidingRule(4, default=4096),
    "gemma2": _SlidingRule(2, default=4096),
    "gemma3": _SlidingRule(6),
    "gemma3n": _SlidingRule(5),
    "gemma4": _SlidingRule(None),
    "gpt-oss": _SlidingRule(2),
    "laguna": _SlidingRule(4, full_first=True),
    "lfm2": _SlidingRule(0),
    "llama4": _SlidingRule(4, default=8192, fixed=8192),
    "mimo2": _SlidingRule(None),
    "olmo2": _SlidingRule(4),
    "plamo3": _SlidingRule(8),
    "smallthinker": _SlidingRule(4, full_first=True, fixed=4096),
    "step35": _SlidingRule(None),
}
_ALL_RECURRENT = {"mamba", "mamba2", "rwkv6", "rwkv6qwen2", "rwkv7", "arwkv7"}
_BY_INTERVAL = {"qwen3next", "qwen35", "qwen35moe"}
_BY_KV_HEADS = {"granitehybrid", "jamba", "kimi-linear", "lfm2", "lfm2moe", "plamo2"}
_ONE_PART_A_LAYER = {"nemotron_h", "nemotron_h_moe"}
_BOTH_IN_EACH_LAYER = {"falcon-h1"}
_PLAIN = """
    apertus arcee arctic baichuan bailingmoe bailingmoe2 bitnet bloom chameleon chatglm codeshell
    cogvlm command-r dbrx deci deepseek deepseek2 dots1 ernie4_5 ernie4_5-moe exaone falcon gemma
    glm4 glm4moe gpt2 gptneox granite granitemoe grok grovemoe hunyuan-dense hunyuan-moe internlm2
    jais jais2 llama minicpm minicpm3 minimax-m2 mistral3 mistral4 mpt nemotron olmo olmoe openelm
    orion phi2 phi3 phimoe plamo plm qwen qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3vl qwen3vlmoe
    refact seed_oss smollm3 stablelm starcoder starcoder2 xverse
"""
KNOWN = frozenset(_PLAIN.split()).union(
    _SLIDING, _ALL_RECURRENT, _BY_INTERVAL, _BY_KV_HEADS, _ONE_PART_A_LAYER, _BOTH_IN_EACH_LAYER
)


def is_latent(fields: Fields) -> bool:
    """Older DeepSeek files have a kv_lora_rank, but not these keys, and get an ordinary cache."""
    return bool(
        fields.count("attention.key_length_mla") and fields.count("attention.value_length_mla")
    )


def layers_of(architecture: str, fields: Fields) -> tuple[Layer, ...]:
    """`fields` has the architecture as its prefix."""
    count = fields.required("block_count", most=MOST_LAYERS) - fields.count("nextn_predict_layers")
    if count < 1:
        raise BadInput(f"{fields.path} holds only a draft head, not a model.")
    layers = _attention(architecture, fields, count)
    recurrent = _recurrent(architecture, fields, layers)
    cached = _cached(architecture, fields, recurrent)
    conv, ssm = _state(fields, max(layer.heads for layer in layers))
    return tuple(
        replace(
            layer,
            kv_heads=layer.kv_heads if has_cache else 0,
            conv_state=conv if has_state else 0,
            ssm_state=ssm if has_state else 0,
        )
        for layer, has_cache, has_state in zip(layers, cached, recurrent, strict=True)
    )


def _attention(architecture: str, fields: Fields, count: int) -> list[Layer]:
    heads = fields.per_layer(count, "attention.head_count")
    if not any(heads) and architecture in KNOWN - _ALL_RECURRENT:
        raise BadInput(f"{fields.path} gives no {fields.prefix}attention.head_count.")
    given = fields.get("attention.head_count_kv") is not None
    kv_heads = fields.per_layer(count, "attention.head_count_kv") if given else heads
    head = fields.required("embedding_length") // (heads[0] or max(heads) or 1)
    key = fields.count("attention.key_length", default=head)
    value = fields.count("attention.value_length", default=head)
    full = (key, value)
    sliding = (
        fields.count("attention.key_length_swa", default=key),
        fields.count("attention.value_length_swa", default=value),
    )
    return [
        Layer(heads[index], kv_heads[index], *(sliding if window else full), window)
        for index, window in enumerate(_windows(architecture, fields, count))
    ]


def _windows(architecture: str, fields: Fields, count: int) -> list[int | None]:
    rule = _SLIDING.get(architecture)
    if rule is None or (architecture == "exaone4" and count != 64):
        return [None] * count
    size = fields.count("attention.sliding_window", default=rule.default, most=MOST_TOKENS)
    window = (rule.fixed or size) if size else None
    key = "attention.sliding_window_pattern"
    if listed := fields.listed(count, key):
        return [window if slides else None for slides in listed]
    if rule.period is None and fields.get(key) is None:
        raise BadInput(f"{fields.path} lacks {fields.prefix}{key}, which {architecture} needs.")
    period = fields.count(key, default=rule.period or 0)
    full = 0 if rule.full_first else period - 1
    return [None if period and index % period == full else window for index in range(count)]


def _recurrent(architecture: str, fields: Fields, layers: list[Layer]) -> list[bool]:
    count = len(layers)
    if architecture in _ALL_RECURRENT | _BOTH_IN_EACH_LAYER:
        return [True] * count
    if architecture in _BY_INTERVAL or fields.count("full_attention_interval"):
        interval = fields.count("full_attention_interval") or 4
        listed = fields.listed(count, "attention.recurrent_layers")
        return [bool(x) for x in listed] or [(i + 1) % interval != 0 for i in range(count)]
    if architecture in _ONE_PART_A_LAYER:
        widths = fields.per_layer(count, "feed_forward_length")
        return [not (layer.kv_heads or width) for layer, width in zip(layers, widths, strict=True)]
    if architecture in _BY_KV_HEADS or architecture not in KNOWN:
        return [not layer.kv_heads for layer in layers]
    return [False] * count


def _cached(architecture: str, fields: Fields, recurrent: list[bool]) -> list[bool]:
    count = len(recurrent)
    if architecture in _BOTH_IN_EACH_LAYER:
        return [True] * count
    owners = 20 if architecture == "gemma3n" else count - fields.count("attention.shared_kv_layers")
    others = [0] * count
    if architecture in _ONE_PART_A_LAYER:
        others = fields.per_layer(count, "feed_forward_length")
    return [i < owners and not recurrent[i] and not others[i] for i in range(count)]


def _state(fields: Fields, heads: int) -> tuple[int, int]:
    hidden = fields.required("embedding_length")
    history = max(fields.count("ssm.conv_kernel") - 1, 0)
    if head := fields.count("wkv.head_size"):
        return fields.count("token_shift_count", default=2) * hidden, hidden * head
    if length := fields.count("shortconv.l_cache"):
        return hidden * (length - 1), 0
    if head := fields.count("kda.head_dim"):
        return 3 * (history or 3) * heads * head, heads * head * head
    inner, state = fields.count("ssm.inner_size"), fields.count("ssm.state_size")
    return history * (inner + 2 * fields.count("ssm.group_count") * state), state * inner
