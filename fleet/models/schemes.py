"""The number formats of Transformers checkpoints, and the bytes that a tensor takes in each."""

from dataclasses import replace
from math import ceil

from fleet.models.description import EXPERT_ROLES, Quantization, Tensor
from fleet.models.fields import Fields

_GROUPED_INT4 = 4 + 16 / 128
BITS = {
    "F32": 32.0,
    "F16": 16.0,
    "BF16": 16.0,
    "FP8": 8.0,
    "INT8": 8.0,
    "MXFP4": 4 + 8 / 32,
    "NVFP4": 4 + 8 / 16,
    "INT4": _GROUPED_INT4,
    "AWQ": _GROUPED_INT4 + 4 / 128,
    "GPTQ": _GROUPED_INT4 + 4 / 128,
}
"""For each weight, with its share of scales and zero points."""
GROUPS = {"MXFP4": 32, "NVFP4": 16, "INT4": 128, "AWQ": 128, "GPTQ": 128}
_FLOATS = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}
_NEVER_QUANTIZED = ("embedding", "lookup", "output", "small", "vision")


def scheme_of(config: Fields, modelopt: Fields) -> Quantization:
    """`modelopt` is hf_quant_config.json, the only sign of NVIDIA's quantized checkpoints."""
    given = config.section("quantization_config", "compression_config")
    if not given.values:
        given = modelopt.section("quantization")
    if not given.values:
        return Quantization(_FLOATS.get(config.text("torch_dtype", "dtype"), "BF16"))
    weights = _weight_rules(given)
    name = _name(given, weights)
    block = weights.get("weight_block_size", "block_structure")
    blocked = name == "FP8" and isinstance(block, list) and bool(block)
    group = _group(block[0] if blocked else weights.get("group_size", "q_group_size"))
    return Quantization(
        name,
        group=group if weights.get("group_size") == -1 else group or GROUPS.get(name),
        block_scaled=blocked,
        experts_only=given.text("quant_method") == "mxfp4",
        kv_type="fp8" if given.text("kv_cache_quant_algo") == "FP8" else None,
    )


def stored(tensor: Tensor, scheme: Quantization) -> Tensor:
    """The tensor at the size that a scheme gives it."""
    plain = tensor.role in _NEVER_QUANTIZED or (
        scheme.experts_only and tensor.role not in EXPERT_ROLES
    )
    bits = 16.0 if plain and not scheme.is_float else BITS.get(scheme.name, 16.0)
    if scheme.block_scaled and not plain:
        bits += 32 / 128**2
    return replace(tensor, size=ceil(tensor.parameters * bits / 8))


def _weight_rules(given: Fields) -> Fields:
    groups = given.section("config_groups")
    first = groups.section(next(iter(groups.values), ""))
    nested = (first.section("weights"), given.section("global_quant_config").section("weight"))
    return next((rules for rules in nested if rules.values), given)


def _name(given: Fields, weights: Fields) -> str:
    method = given.text("quant_algo", "quant_method").upper()
    number = weights.text("dtype", "type").upper()
    bits = weights.count("num_bits", "bits", "w_bit")
    if given.get("load_in_4bit") or given.get("load_in_8bit"):
        return "INT4" if given.get("load_in_4bit") else "INT8"
    if "FP4" in method + number or (number == "FLOAT" and bits == 4):
        return "MXFP4" if "MX" in method or weights.get("group_size") == 32 else "NVFP4"
    if "FP8" in method + number or (number == "FLOAT" and bits == 8):
        return "FP8"
    if bits == 8 or "INT8" in method + number:
        return "INT8"
    if bits in (0, 4) and (family := next((f for f in ("AWQ", "GPTQ") if f in method), None)):
        return family
    return f"INT{bits}" if bits else method or "UNKNOWN"


def _group(value: object) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
