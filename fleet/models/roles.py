"""What a tensor is for, from its name in GGUF or in a Transformers checkpoint."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod

from fleet.models.description import Role, Tensor

_LAYER = re.compile(r"(?:^|\.)(?:blk|layers?|h|blocks)\.(\d{1,6})\.")
_NUMBER = re.compile(r"\.\d+\.")
# The first match wins.
_RULES: tuple[tuple[Role, str], ...] = (
    ("vision", r"^(v|a|mm)\.|vision|visual|audio_tower|multi_modal_projector"),
    ("unused", r"^mtp\.|\.nextn\."),
    ("lookup", r"^(per_layer_token_embd|position_embd|token_types)\.|wpe\.|embed_positions"),
    ("lookup", r"embed_tokens_per_layer"),
    ("embedding", r"^token_embd\.|embed_tokens|tok_embeddings|word_embeddings\.|wte\.|embed_in\."),
    ("embedding", r"^backbone\.embeddings?\.|^embed\."),
    ("output", r"^(output|head)\.|(^|\.)(lm_head|embed_out)\."),
    (
        "small",
        r"norm|ffn_gate_inp|\.router\.|(mlp|moe|mixer|ffn)\.gate\.|conv1d|shortconv\.conv|ssm_[ad]$",
    ),
    ("experts_down", r"ffn_down_exps|\.experts\.(#\.)?(down|w2)"),
    ("experts_up", r"_exps|\.experts\."),
    ("latent", r"attn_q_a|attn_kv_a|q_a_proj|kv_a_proj"),
    (
        "latent",
        r"\.indexer\.|\.compressor\.|attn\.(wq_a|wkv)\.|latent_proj|routed_expert_(up|down)",
    ),
    ("key", r"attn_k\.|\.k_proj"),
    ("value", r"attn_v\.|attn_kv_b|\.v_proj|kv_b_proj"),
    ("attention_output", r"attn_output|\.o_proj|attn\.c_proj"),
    ("query", r"mixer\.q_proj"),
    ("mixer", r"ssm_|linear_attn|mamba|mixer|time_mix|shortconv"),
    ("down", r"ffn_down|down_proj|\.fc2|mlp\.c_proj"),
    ("query", r"attn|attention"),
)


def role_of(name: str, rank: int) -> Role:
    role = _role(_NUMBER.sub(".#.", name))
    return "small" if rank < 2 and role not in ("vision", "unused") else role


def layer_of(name: str) -> int | None:
    found = _LAYER.search(name)
    return int(found[1]) if found else None


def described(
    name: str, shape: Sequence[int], size: int, layers: int, parameters: int | None = None
) -> Tensor:
    """A tensor whose rows come last in its shape. Any beyond `layers` layers is not loaded."""
    role, layer = role_of(name, len(shape)), layer_of(name)
    drafts = role == "unused" or (role != "vision" and (layer or 0) >= layers)
    if role in ("vision", "unused"):
        layer = None
    elif layer is not None and layer >= layers:
        role, layer = "unused", None
    count = prod(shape) if parameters is None else parameters
    return Tensor(role, layer, count, size, shape[-1] if shape else 1, name, drafts)


def merged(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """Like tensors as one: a checkpoint can name each of 45,000 expert matrices."""
    totals: dict[tuple[Role, int | None, int, bool], tuple[int, int]] = {}
    for tensor in tensors:
        key = (tensor.role, tensor.layer, tensor.row, tensor.drafts)
        parameters, size = totals.get(key, (0, 0))
        totals[key] = (parameters + tensor.parameters, size + tensor.size)
    return tuple(
        Tensor(role, layer, *total, row, drafts=drafts)
        for (role, layer, row, drafts), total in totals.items()
    )


@lru_cache(maxsize=1024)
def _role(pattern: str) -> Role:
    return next((role for role, rule in _RULES if re.search(rule, pattern)), "up")
