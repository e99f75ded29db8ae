"""What each layer of a GGUF architecture caches, by llama.cpp's rules."""

from dataclasses import dataclass, replace

from fleet.errors import BadInput
from fleet.models.description import Layer
from fleet.models.fields import MOST_TOKENS, Fields
from fleet.models.gguf_side_caches import COMPRESSED, WITH_SIDE_CACHES, with_side_caches
from fleet.quantities import MOST_LAYERS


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
    **dict.fromkeys(COMPRESSED, _SlidingRule(0)),
    **dict.fromkeys(("limite", "mellum", "muse-glimmer"), _SlidingRule(4)),
    **dict.fromkeys(("beam", "domynedge", "dots3note", "flint", "granite_swa"), _SlidingRule(None)),
    **dict.fromkeys(("inkling2", "kolibri1", "lfm3", "maion-coder", "maple"), _SlidingRule(None)),
    **dict.fromkeys(("muse-spark", "spark2_5"), _SlidingRule(None)),
}
_ALL_RECURRENT = {"mamba", "mamba2", "rwkv6", "rwkv6qwen2", "rwkv7", "arwkv7"}
_BY_INTERVAL = {"qwen3next": 4, "qwen35": 4, "qwen35moe": 4, "qwen4exp": 4, "minimax-01": 8}
_BY_KV_HEADS = {"granitehybrid", "jamba", "kimi-linear", "lfm2", "lfm2moe", "plamo2"}
_BY_KV_HEADS |= {"bailingmoe3", "glm5-next", "kimi-k3", "kimi-k31", "lfm3"}
_ONE_PART_A_LAYER = {"nemotron_h", "nemotron_h_moe"}
_BOTH_IN_EACH_LAYER = {"falcon-h1", "inkling2", "zaya1"}
_ENCODERS = """
    bert eurobert gemma-embedding gemma-embedding2 jina-bert-v2 jina-bert-v3 modern-bert neo-bert
    nomic-bert nomic-bert-moe
"""
ENCODERS = frozenset(_ENCODERS.split())
_PLAIN = """
    apertus arcee arctic baichuan bailingmoe bailingmoe2 bitnet bloom chameleon chatglm codeshell
    cogvlm command-r dbrx deci deepseek deepseek2 dots1 ernie4_5 ernie4_5-moe exaone falcon gemma
    glm4 glm4moe gpt2 gptneox granite granitemoe grok grovemoe hunyuan-dense hunyuan-moe internlm2
    jais jais2 llama minicpm minicpm3 minimax-m2 mistral3 mistral4 mpt nemotron olmo olmoe openelm
    orion phi2 phi3 phimoe plamo plm qwen qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3vl qwen3vlmoe
    refact seed_oss smollm3 stablelm starcoder starcoder2 xverse
    hunyuan_vl hy_v3 llama-embed maincoder paddleocr pangu-embedded
"""
KNOWN = (
    frozenset(_PLAIN.split())
    .union(
        _SLIDING, _ALL_RECURRENT, _BY_INTERVAL, _BY_KV_HEADS, _ONE_PART_A_LAYER, _BOTH_IN_EACH_LAYER
    )
    .union(WITH_SIDE_CACHES, ENCODERS)
)


def is_encoder(architecture: str, fields: Fields) -> bool:
    return architecture in ENCODERS or (
        architecture == "lfm3" and fields.get("attention.causal") is False
    )


def is_latent(architecture: str, fields: Fields) -> bool:
    """Older DeepSeek files have a kv_lora_rank, but not these keys, and get an ordinary cache."""
    return architecture in COMPRESSED or bool(
        fields.count("attention.key_length_mla") and fields.count("attention.value_length_mla")
    )


def layers_of(architecture: str, fields: Fields) -> tuple[Layer, ...]:
    """`fields` has the architecture as its prefix."""
    count = fields.required("block_count", most=MOST_LAYERS) - fields.count("nextn_predict_layers")
    if count < 1:
        raise BadInput(f"{fields.path} holds only a draft head, not a model.")
    layers = _attention(architecture, fields, count)
    if is_encoder(architecture, fields):
        return tuple(replace(layer, kv_heads=0) for layer in layers)
    recurrent = _recurrent(architecture, fields, layers)
    cached = _cached(architecture, fields, recurrent)
    conv, ssm = _state(architecture, fields, layers)
    layers = [
        replace(
            layer,
            kv_heads=layer.kv_heads if has_cache else 0,
            conv_state=conv if has_state else 0,
            ssm_state=ssm if has_state else 0,
        )
        for layer, has_cache, has_state in zip(layers, cached, recurrent, strict=True)
    ]
    if architecture == "qwen4exp":
        layers = _with_ngram_history(fields, layers)
    return tuple(with_side_caches(architecture, fields, layers))


def draft_layers_of(fields: Fields, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
    """Multi-token prediction layers, which attend as the model's last such layer does."""
    last = [layer for layer in layers if layer.kv_heads][-1:]
    plain = tuple(Layer(a.heads, a.kv_heads, a.key_length, a.value_length, a.window) for a in last)
    return plain * fields.count("nextn_predict_layers")


def _with_ngram_history(fields: Fields, layers: list[Layer]) -> list[Layer]:
    owners = fields.get("ple.layers")
    history = max(fields.count("ple.conv_kernel") - 1, 0) * fields.count("ple.ngram_size")
    size = history * fields.count("hyper_connection.count") * fields.required("embedding_length")
    return [
        replace(layer, conv_state=layer.conv_state + size)
        if isinstance(owners, list) and index in owners
        else layer
        for index, layer in enumerate(layers)
    ]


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
        interval = fields.count("full_attention_interval") or _BY_INTERVAL[architecture]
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
    sources = fields.listed(count, "attention.kv_source_map") or range(count)
    return [
        i < owners and sources[i] == i and not recurrent[i] and not others[i] for i in range(count)
    ]


def _state(architecture: str, fields: Fields, layers: list[Layer]) -> tuple[int, int]:
    heads, first = max(layer.heads for layer in layers), layers[0]
    hidden = fields.required("embedding_length")
    history = max(fields.count("ssm.conv_kernel") - 1, 0)
    if architecture == "minimax-01":
        return 0, heads * first.key_length**2
    if architecture == "zaya1":
        convolved = (heads + first.kv_heads) * first.key_length
        return 2 * history * convolved, first.kv_heads * first.value_length // 2
    if architecture == "inkling2":
        widest = max(layer.kv_heads * layer.key_length for layer in layers)
        return 2 * (widest + hidden) * max(fields.count("shortconv.l_cache") - 1, 0), 0
    if head := fields.count("wkv.head_size"):
        return fields.count("token_shift_count", default=2) * hidden, hidden * head
    if length := fields.count("shortconv.l_cache"):
        return hidden * (length - 1), 0
    if head := fields.count("kda.head_dim"):
        return 3 * (history or 3) * heads * head, heads * head * head
    inner, state = fields.count("ssm.inner_size"), fields.count("ssm.state_size")
    return history * (inner + 2 * fields.count("ssm.group_count") * state), state * inner
