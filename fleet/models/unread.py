"""The keys of a config that may shape the model, and that no rule has read."""

import re
from collections.abc import Iterator
from typing import Any

from fleet.models.config_layers import KINDS, blocks_of, layer_kinds
from fleet.models.fields import Fields

_STRUCTURAL = re.compile(
    r"layer|expert|head|_dim|size|width|attn|attention|moe|window|rank|state|kv|cache|index"
    r"|compress|latent|ssm|mamba|conv|block|pattern|sparse|loop|ngram|engram|ffn|mlp|recurr|share"
)
_HARMLESS = re.compile(
    r"^_|token_i|_tokens?$|image|video|audio|vision|project|mm_|rope|rotary|norm|eps|drop|bias"
    r"|_act$|activation|scal(e|ar|ing)|softcap|multiplier|alpha|coef|loss|router|^output_|^use_"
    r"|^chunk_size|ngram_size$|^ignore_index$|^init|_init$|mtp|softmax|_groups?$|topk|_impl|dtype$"
    r"|pdrop|overlap|token_compression|clip|patch|summary_|_dt_|time_step|temperature|chunk_size$|is_full"
)
# These repeat what another key says, or change no size by more than a part in a thousand.
_REDUNDANT = """
    attn_res_block_size bidirectional_attention cache_implementation classifier_pooling ep_size
    expert_layer_offset full_attention_interval global_attn_every_n_layers head_dim
    hybrid_override_pattern intermediate_size kv_channels layer_switch layers_block_type
    local_attention max_window_layers num_hash_layers position_embedding_type qk_head_dim
    reorder_and_upcast_attn sliding_window sliding_window_pattern sliding_window_size
    type_vocab_size attention_chunk_size moe_intermediate_size expert_intermediate_size
    parallel_attn attn_type_list order_of_interleaved_layers
"""
_BLOCK_KEYS = {"no_op", "replace_with_linear", "n_heads_in_group", "num_key_value_heads"}
_BLOCK_KEYS |= {"window_length", "ffn_mult", "intermediate_size"}


def unread_keys(fields: Fields) -> tuple[str, ...]:
    """Once everything that fleet understands has been asked of `fields`."""
    kinds, known = layer_kinds(fields), fields.asked.union(_REDUNDANT.split())
    keys = (
        key
        for key, value in fields.values.items()
        if key not in known and not _HARMLESS.search(key) and _shapes(key, value, len(kinds))
    )
    strange = (f"layer type {kind}" for kind in kinds if kind not in KINDS)
    return tuple(text[:60] for text in dict.fromkeys((*keys, *strange, *_in_blocks(fields))))


def _shapes(key: str, value: Any, layers: int) -> bool:
    per_layer = isinstance(value, list) and len(value) == layers > 3
    return bool(value) and (per_layer or _STRUCTURAL.search(key) is not None)


def _in_blocks(fields: Fields) -> Iterator[str]:
    for block in blocks_of(fields):
        for part, given in block.values.items():
            if part not in ("attention", "ffn") and given:
                yield f"block_configs.{part}"
            else:
                own = block.section(part).values
                yield from (f"block_configs.{k}" for k in own if own[k] and k not in _BLOCK_KEYS)
