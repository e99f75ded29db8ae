"""The number formats of Transformers checkpoints, and the bytes that a tensor takes in each."""

from dataclasses import replace
from math import ceil

from fleet.models.description import Quantization, Tensor
from fleet.models.fields import Fields

_GROUPED_INT4 = 4 + 16 / 128
BITS = {
    "F32": 32.0,
    "F16": 16.0,
    "BF16": 16.0,
    "FP8": 8.0,
    "MXFP8": 8 + 8 / 32,
    "INT8": 8.0,
    "MXFP4": 4 + 8 / 32,
    "NVFP4": 4 + 8 / 16,
    "INT4": _GROUPED_INT4,
    "AWQ": _GROUPED_INT4 + 4 / 128,
    "GPTQ": _GROUPED_INT4 + 4 / 128,
}
"""For each weight, with its share of scales and zero points."""
GROUPS = {"MXFP8": 32, "MXFP4": 32, "NVFP4": 16, "INT4": 128, "AWQ": 128, "GPTQ": 128}
_NEVER_QUANTIZED = ("embedding", "lookup", "output", "small", "vision")
_BYTE_SCALED = ("MXFP8", "MXFP4", "NVFP4")
_WITH_ZEROS = ("awq", "gptq", "auto-round")


def scheme_from(settings: Fields, weights: Fields) -> Quantization:
    """`weights` are one group's rules, or else the `settings` themselves."""
    name = _name(settings, weights)
    block = weights.get("weight_block_size", "block_structure")
    blocked = name == "FP8" and isinstance(block, list) and bool(block)
    given = block[0] if blocked else weights.get("group_size", "q_group_size")
    group = given if isinstance(given, int) and given > 0 else None
    if given != -1 and weights.text("strategy") not in ("channel", "tensor"):
        group = group or GROUPS.get(name)
    bits = 8 + 32 / (group or 128) ** 2 if blocked else _bits(name, group, settings, weights)
    return Quantization(name, group=group, block_scaled=blocked, bits=bits)


def bits_of(scheme: Quantization) -> float | None:
    return scheme.bits or BITS.get(scheme.name)


def sized(tensor: Tensor, bits: float) -> Tensor:
    return replace(tensor, size=ceil(tensor.parameters * bits / 8))


def stored(tensor: Tensor, scheme: Quantization) -> Tensor:
    """The tensor as a conversion of the whole model would leave it."""
    plain = tensor.role in _NEVER_QUANTIZED and not scheme.is_float
    return sized(tensor, 16 if plain else bits_of(scheme) or 16)


def _name(settings: Fields, weights: Fields) -> str:
    method = settings.text("quant_algo", "quant_method").upper()
    number = weights.text("dtype", "type").upper()
    bits = weights.count("num_bits", "bits", "w_bit")
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "INT4" if settings.get("load_in_4bit") else "INT8"
    if bits >= 16:
        return "BF16"
    microscaled = "MX" in method or weights.get("group_size") == 32
    if (number == "FLOAT" and bits == 4) or (not bits and "FP4" in (number or method)):
        return "MXFP4" if microscaled else "NVFP4"
    if (number == "FLOAT" and bits == 8) or "FP8" in (number or method):
        return "MXFP8" if microscaled else "FP8"
    if "FP4" in method + number:
        return "MXFP4" if microscaled else "NVFP4"
    if bits == 8 or "INT8" in method + number:
        return "INT8"
    if bits in (0, 4) and (family := next((f for f in ("AWQ", "GPTQ") if f in method), None)):
        return family
    return f"INT{bits}" if bits else "INT4" if "INT4" in number else method or "UNKNOWN"


def _bits(name: str, group: int | None, settings: Fields, weights: Fields) -> float | None:
    if name in _BYTE_SCALED:
        return int(name[-1]) + 8 / (group or GROUPS[name])
    if settings.get("load_in_4bit"):
        return 4 + (8 if settings.get("bnb_4bit_use_double_quant") else 32) / 64
    width = 4 if name in ("AWQ", "GPTQ") else int(name[3:]) if name[3:].isdecimal() else 0
    if not (width and name.startswith(("INT", "AWQ", "GPTQ"))):
        return None
    zeros = settings.text("quant_method") in _WITH_ZEROS or weights.get("symmetric") is False
    return width + ((16 + width * zeros) / group if group else 0)
