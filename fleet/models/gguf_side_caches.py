"""The caches that some GGUF architectures keep beside a layer's keys and values."""

from dataclasses import replace

from fleet.models.description import Layer, SideCache, compressing
from fleet.models.fields import Fields

COMPRESSED = ("deepseek4", "deepseek41")
_INDEXED = (
    *("deepseek32", "glm-dsa", "mistral-large4", "hy_v4", "dots3note"),
    *("minimax-m3", "glm5-next", "kimi-k31", "qwen4exp"),
)
WITH_SIDE_CACHES = frozenset((*COMPRESSED, *_INDEXED))
_GLM_5_2_CONTEXT = 2**20


def with_side_caches(architecture: str, fields: Fields, layers: list[Layer]) -> list[Layer]:
    count, width = len(layers), fields.count("attention.indexer.key_length")
    if architecture in COMPRESSED:
        ratios = fields.per_layer(count, "attention.compress_ratios")
        if architecture == "deepseek4":
            return [compressing(*pair, width) for pair in zip(layers, ratios, strict=True)]
        owners = fields.get("attention.kv_source_layers")
        return [
            _sharing(layer, ratio, width) if isinstance(owners, list) and i in owners else layer
            for i, (layer, ratio) in enumerate(zip(layers, ratios, strict=True))
        ]
    if architecture not in _INDEXED or not width:
        return layers
    width *= _rows(architecture, fields, count)
    # MiniMax's indexer is an ordinary cache of one head, so it gets values too.
    values = architecture == "minimax-m3"
    return [
        replace(
            layer, side_caches=(SideCache("indexer", width, layer.value_length if values else 0),)
        )
        if owns and not layer.recurrent and not layer.window
        else layer
        for layer, owns in zip(layers, _indexed(architecture, fields, count), strict=True)
    ]


def _sharing(layer: Layer, ratio: int, indexer: int) -> Layer:
    """DeepSeek V4.1: later layers read this one's rows, which hold the indexer's keys too."""
    cache = SideCache("compressed", layer.key_length + indexer, ratio=ratio or 1)
    return replace(layer, side_caches=(cache,), compressor_state=2 * ratio * layer.key_length)


def _rows(architecture: str, fields: Fields, count: int) -> int:
    """An indexer that pools keeps the pooled key, and perhaps a gate, beside each token's."""
    if architecture == "qwen4exp":
        return 2 if any(fields.per_layer(count, "attention.compress_ratios")) else 1
    return 3 if architecture == "glm5-next" and fields.count("attention.indexer.kpool") else 1


def _indexed(architecture: str, fields: Fields, count: int) -> list[bool]:
    if architecture in ("deepseek32", "qwen4exp"):
        return [True] * count
    if architecture == "hy_v4" and not fields.count("attention.indexer.top_k"):
        return [False] * count
    if fields.get("attention.indexer.types") is not None:
        return list(map(bool, fields.per_layer(count, "attention.indexer.types")))
    if architecture == "minimax-m3":
        return [index >= fields.count("leading_dense_block_count") for index in range(count)]
    if architecture == "glm-dsa" and fields.count("context_length", most=2**31) >= _GLM_5_2_CONTEXT:
        return [index < 2 or index % 4 == 2 for index in range(count)]
    return [True] * count
