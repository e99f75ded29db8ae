"""The options of plan."""

import math
import re
from typing import Any, TypeVar

from fleet.errors import BadInput
from fleet.jobs import options as shared
from fleet.jobs.options import (
    JobOptions,
    Parser,
    count,
    one_of,
    share,
    strings,
    switch,
    text,
    tokens,
    value,
)
from fleet.quantities import MOST_CONTEXT, MOST_DEVICES, MOST_LAYERS, MOST_SLOTS, parse_mib

N = TypeVar("N", int, float)

_MOST_DRAFTED = 1024
_MOST_CACHE_MIB = 2**24


def _number(parse: Parser[N], least: float = 0, most: float = math.inf) -> Parser[N]:
    """Unlike `parse`, it reads zero, and takes the API's numbers as they are."""

    def read(raw: Any, flag: str) -> N:
        number: N = 0 if raw == "0" else parse(raw, flag) if isinstance(raw, str) else raw
        if not least <= number <= most:
            raise BadInput(f"{flag} must be from {least} to {most:,}, not {number}.")
        return number

    return read


_tokens = _number(tokens, 1, MOST_CONTEXT)
_slots = _number(count, 1, MOST_SLOTS)
_devices = _number(count, 1, MOST_DEVICES)
_layers = _number(count, 0, MOST_LAYERS)


def _build(raw: object, flag: str) -> int:
    """vLLM's builds go by their minor version."""
    return _number(count)(re.sub(r"^b|^v?0\.(\d+)(\.\d+)?$", r"\1", str(raw)), flag)


def _size(raw: object, flag: str) -> float:
    return parse_mib(str(raw), flag)


def _list(raw: object, flag: str) -> tuple[str, ...]:
    """As llama.cpp takes them: repeated, or joined by commas."""
    return tuple(part for item in strings(raw) for part in item.split(",") if part)


class PlanOptions(JobOptions):
    model = text(
        "A .gguf, .safetensors or .apr file, a folder, a config.json, or hf://org/repo.",
        required=True,
    )
    host = text("Plan for this host's GPUs as they are now. Any SSH destination will do.")
    service = text("The service whose memory counts as free, where the host has several.")
    gpu = switch("Plan for this machine's GPUs.")
    hardware = text("A what-if, such as 8xMI300X or 2x24GiB. Default: this machine's RAM.")
    ram = value("With --hardware: the main memory beside those GPUs, as 64GiB.", _size)
    engine = text("llamacpp, vllm, sglang, atom or apr. Default: by the format and the hardware.")
    seq_len = value("Tokens of context for each slot, as 8192 or 128k.", _tokens, default=4096)
    batch_size = value("The number of slots, each with its own cache.", _slots, default=1)
    kv_type = text("The cache's type, as q8_0 or fp8. Default: the engine's own.")
    quant = text("Size the weights as Q4_K_M, FP8 and so on; or pick that GGUF of a repository.")
    mmproj = text("A multimodal projector to load beside a GGUF model.")
    tensor_parallel = value("The number of GPUs to use. Default: the fewest that fit.", _devices)
    gpu_memory_utilization = value(
        "vLLM, SGLang and ATOM: the share of each GPU. Default: 0.9, or SGLang's own.",
        _number(share, 0.01, 1),
    )
    gpu_layers = value("llama.cpp: the layers to put on GPUs, as -ngl. Default: all.", _layers)
    cpu_moe = value(
        "llama.cpp: the layers whose experts stay in main memory, as --n-cpu-moe.",
        _layers,
        default=0,
    )
    micro_batch = value("llama.cpp: its -ub. Default: 512.", _tokens)
    shared_pool = switch("llama.cpp: the slots share one cache of --seq-len tokens, as -kvu.")
    swa_full = switch("llama.cpp: sliding-window layers get a full-length cache.")
    no_flash_attention = switch("llama.cpp: plan for -fa off.")
    build = value(
        "Follow this build's rules, as 7700 or vLLM's 0.35. Default: the host's, or new.", _build
    )
    draft = text("A draft model to load beside it, as -md.")
    mtp = switch("Draft with the model's own multi-token prediction layers.")
    draft_tokens = value(
        "The tokens that --mtp drafts at once. Default: 3.", _number(count, 0, _MOST_DRAFTED)
    )
    lora = value("llama.cpp: an adapter to load. May be repeated.", _list, default=())
    override_tensor = value(
        "llama.cpp: PATTERN=CPU or PATTERN=CUDA0, as -ot. May be repeated.", _list, default=()
    )
    cpu_ffn = value(
        "llama.cpp: the layers whose dense weights stay in main memory, as --n-cpu-ffn.",
        _layers,
        default=0,
    )
    no_kv_offload = switch("llama.cpp: the cache stays in main memory, as -nkvo.")
    moe_cache_mib = value(
        "llama.cpp: its GPU cache for experts that stay in main memory.",
        _number(count, 0, _MOST_CACHE_MIB),
        default=0,
    )
    split_mode = value(
        "llama.cpp: none, layer, row or tensor, as -sm. Default: layer.",
        one_of("none", "layer", "row", "tensor"),
    )
    max_sequences = value("vLLM, SGLang and ATOM: the most requests that run at once.", _slots)
    nodes = value(
        "vLLM: spread the model over this many hosts, each with this hardware.", _devices, default=1
    )
    pipeline_parallel = value("vLLM: the number of stages. Default: one for each host.", _devices)
    inventory = shared.INVENTORY
