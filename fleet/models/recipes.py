"""The size of a model after llama-quantize, whose recipes give some tensors more bits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from fleet.models.description import EXPERT_ROLES, Model, Quantization, Role, Tensor
from fleet.models.ggml import TYPES

_Choice = Callable[[Model, int], str | None]
"""From a model and a layer to a tensor type; None keeps the recipe's own."""


def _always(kind: str) -> _Choice:
    return lambda model, layer: kind


def _first(kind: str, *, layers: int = 0, part: int = 0, rest: str | None = None) -> _Choice:
    return lambda model, layer: kind if layer < (layers or len(model.layers) // part) else rest


def _grouped(kind: str, rest: str | None = None) -> _Choice:
    return lambda model, layer: kind if model.heads >= 4 * model.kv_heads else rest


def _ends_and_every_third(model: Model, layer: int) -> str | None:
    count = len(model.layers)
    more = layer < count // 8 or layer >= 7 * count // 8 or (layer - count // 8) % 3 == 2
    return "Q6_K" if more else None


@dataclass(frozen=True)
class _Recipe:
    base: str
    roles: Mapping[Role, _Choice] = field(default_factory=dict)
    output: str = "Q6_K"


def _tiny(base: str, wider: str, attention_output: str) -> _Recipe:
    roles: dict[Role, _Choice] = {
        "embedding": _always(wider),
        "value": _grouped("Q4_K", wider),
        "down": _first(wider, part=8),
        "attention_output": _always(attention_output),
    }
    return _Recipe(base, roles, output="Q5_K")


_MEDIUM: dict[Role, _Choice] = {"value": _ends_and_every_third, "down": _ends_and_every_third}
_RECIPES = {
    **{kind: _Recipe(kind, output=kind) for kind in ("F32", "F16", "BF16", "Q8_0")},
    **{kind: _Recipe(kind) for kind in ("Q6_K", "Q5_1", "Q5_0", "Q4_1", "Q4_0")},
    "Q5_K_M": _Recipe("Q5_K", _MEDIUM),
    "Q5_K_S": _Recipe("Q5_K"),
    "Q4_K_M": _Recipe("Q4_K", _MEDIUM),
    "Q4_K_S": _Recipe("Q4_K", {"value": _first("Q5_K", layers=4), "down": _first("Q5_K", part=8)}),
    "IQ4_NL": _Recipe("IQ4_NL", {"value": _grouped("Q5_K")}),
    "IQ4_XS": _Recipe("IQ4_XS", {"value": _grouped("Q5_K")}),
    "Q3_K_L": _Recipe(
        "Q3_K", dict.fromkeys(("value", "down", "attention_output"), _always("Q5_K"))
    ),
    "Q3_K_M": _Recipe(
        "Q3_K",
        {
            "value": _first("Q5_K", layers=2, rest="Q4_K"),
            "down": _first("Q5_K", part=16, rest="Q4_K"),
            "attention_output": _always("Q4_K"),
        },
    ),
    "Q3_K_S": _Recipe("Q3_K"),
    "IQ3_M": _Recipe(
        "IQ3_S",
        {
            "value": _always("Q4_K"),
            "down": _first("Q4_K", part=8),
            "attention_output": _always("Q4_K"),
        },
    ),
    "IQ3_S": _Recipe("IQ3_S", {"value": _grouped("Q4_K")}),
    "Q2_K": _Recipe(
        "Q2_K",
        {
            "value": _grouped("Q4_K", "Q3_K"),
            "down": _always("Q3_K"),
            "attention_output": _always("Q3_K"),
        },
    ),
    "IQ2_M": _tiny("IQ2_S", "IQ3_S", "IQ3_S"),
    "IQ2_XS": _tiny("IQ2_XS", "Q2_K", "IQ2_XS"),
    "IQ2_XXS": _tiny("IQ2_XXS", "Q2_K", "IQ2_XXS"),
    "IQ1_M": _tiny("IQ1_M", "Q2_K", "IQ2_XXS"),
    "IQ1_S": _tiny("IQ1_S", "Q2_K", "IQ2_XXS"),
    "MXFP4_MOE": _Recipe("Q8_0", dict.fromkeys(EXPERT_ROLES, _always("MXFP4")), output="Q8_0"),
}
RECIPES = tuple(_RECIPES)
_ALIASES = {"FP32": "F32", "FP16": "F16", "Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M"}
# For a row that is no multiple of the type's block.
_FALLBACKS = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}


def recipe_named(name: str) -> str | None:
    name = _ALIASES.get(name.upper(), name.upper())
    return name if name in _RECIPES else None


def requantized(model: Model, name: str) -> Model:
    tensors = tuple(
        replace(t, size=TYPES[_type(model, _RECIPES[name], t)].size(t.parameters))
        for t in model.tensors
    )
    return replace(model, tensors=tensors, quantization=Quantization(name), weights_exact=False)


def _type(model: Model, recipe: _Recipe, tensor: Tensor) -> str:
    if tensor.role == "small":
        return "F32"
    kind = _wanted(model, recipe, tensor)
    if tensor.row % TYPES[kind].block:
        kind = _FALLBACKS.get(kind, "IQ4_NL")
    return "F16" if tensor.row % TYPES[kind].block else kind


def _wanted(model: Model, recipe: _Recipe, tensor: Tensor) -> str:
    role = tensor.role
    if role == "output" or (role == "embedding" and model.tied):
        return recipe.output
    if role == "experts_down" and role not in recipe.roles:
        role = "down"
    # With eight experts, attention is so small a part that it keeps most of its bits.
    if model.experts == 8 and role in ("key", "value") and recipe.output == "Q6_K":
        return "Q8_0"
    choice = recipe.roles.get(role)
    return (choice and choice(model, tensor.layer or 0)) or recipe.base
