"""A config for weights that came without one, as far as their shapes tell."""

from collections.abc import Sequence
from typing import Any

from fleet.errors import BadInput
from fleet.models.roles import layer_of, role_of
from fleet.models.safetensors import SafeTensor


def config_from_shapes(path: str, entries: Sequence[SafeTensor]) -> dict[str, Any]:
    """The width of the cache is certain. Its division into heads is a guess."""
    shapes = {role_of(e.name, 2): e.shape for e in entries if len(e.shape) == 2 and all(e.shape)}
    if not {"embedding", "query", "key"} <= shapes.keys():
        raise BadInput(
            f"{path} has no config.json beside it, and its tensors do not show a language model.",
            "Put the model's config.json in the same folder.",
        )
    query, key = shapes["query"][0], shapes["key"][0]
    head = next(length for length in (128, 64, 32, 1) if not (query % length or key % length))
    layers = (layer_of(e.name) for e in entries if role_of(e.name, len(e.shape)) == "key")
    return {
        "vocab_size": shapes["embedding"][0],
        "hidden_size": shapes["embedding"][1],
        "num_hidden_layers": 1 + max(layer or 0 for layer in layers),
        "num_attention_heads": query // head,
        "num_key_value_heads": key // head,
        "head_dim": head,
        "intermediate_size": shapes["down"][1] if "down" in shapes else None,
    }
