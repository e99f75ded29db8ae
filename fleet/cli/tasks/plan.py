"""`plan`: what fits, and how fast it runs."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from invoke.context import Context

from fleet.cli.command import command, required
from fleet.progress import SILENT, Progress

_COUNTS = (
    *("tensor_parallel", "gpu_layers", "cpu_moe", "micro_batch", "build", "draft_tokens"),
    *("cpu_ffn", "moe_cache_mib", "max_sequences", "nodes", "pipeline_parallel"),
)


@command(
    {
        "model": "A .gguf, .safetensors or .apr file, a folder, a config.json, or hf://org/repo.",
        "host": "Plan for this host's GPUs as they are now. Any SSH destination will do.",
        "service": "The service whose memory counts as free, where the host has several.",
        "gpu": "Plan for this machine's GPUs.",
        "hardware": "A what-if, such as 8xMI300X or 2x24GiB. Default: this machine's RAM.",
        "engine": "llamacpp, vllm, atom or apr. Default: by the model's format and the hardware.",
        "seq_len": "Tokens of context for each slot, as 8192 or 128k. Default: 4096.",
        "batch_size": "The number of slots, each with its own cache. Default: 1.",
        "kv_type": "The cache's type, as q8_0 or fp8. Default: the engine's own.",
        "quant": "Size the weights as Q4_K_M, FP8 and so on; or pick that GGUF of a repository.",
        "mmproj": "A multimodal projector to load beside a GGUF model.",
        "tensor_parallel": "The number of GPUs to use. Default: the fewest that fit.",
        "gpu_memory_utilization": "vLLM and ATOM: the share of each GPU to take. Default: 0.9.",
        "gpu_layers": "llama.cpp: the layers to put on GPUs, as -ngl. Default: all.",
        "cpu_moe": "llama.cpp: the layers whose experts stay in main memory, as --n-cpu-moe.",
        "micro_batch": "llama.cpp: its -ub. Default: 512.",
        "shared_pool": "llama.cpp: the slots share one cache of --seq-len tokens, as -kvu.",
        "swa_full": "llama.cpp: sliding-window layers get a full-length cache.",
        "no_flash_attention": "llama.cpp: plan for -fa off.",
        "build": "Follow this build's rules, as 7700 or vLLM's 0.35. Default: the host's, or new.",
        "draft": "A draft model to load beside it, as -md.",
        "mtp": "Draft with the model's own multi-token prediction layers.",
        "draft_tokens": "The tokens that --mtp drafts at once. Default: 3.",
        "lora": "llama.cpp: an adapter to load. May be repeated.",
        "override_tensor": "llama.cpp: PATTERN=CPU or PATTERN=CUDA0, as -ot. May be repeated.",
        "cpu_ffn": "llama.cpp: the layers whose dense weights stay in main memory, as --n-cpu-ffn.",
        "no_kv_offload": "llama.cpp: the cache stays in main memory, as -nkvo.",
        "moe_cache_mib": "llama.cpp: its GPU cache for experts that stay in main memory.",
        "split_mode": "llama.cpp: none, layer, row or tensor, as -sm. Default: layer.",
        "max_sequences": "vLLM and ATOM: their --max-num-seqs.",
        "nodes": "vLLM: spread the model over this many hosts, each with this hardware.",
        "pipeline_parallel": "vLLM: the number of stages. Default: one for each host.",
    },
    repeated=["lora", "override_tensor"],
)
def plan(
    context: Context,
    model: str = "",
    host: str = "",
    service: str = "",
    gpu: bool = False,
    hardware: str = "",
    engine: str = "",
    seq_len: str = "4096",
    batch_size: str = "1",
    kv_type: str = "",
    quant: str = "",
    mmproj: str = "",
    tensor_parallel: str = "",
    gpu_memory_utilization: str = "",
    gpu_layers: str = "",
    cpu_moe: str = "",
    micro_batch: str = "",
    shared_pool: bool = False,
    swa_full: bool = False,
    no_flash_attention: bool = False,
    build: str = "",
    draft: str = "",
    mtp: bool = False,
    draft_tokens: str = "",
    lora: list[str] | None = None,
    override_tensor: list[str] | None = None,
    cpu_ffn: str = "",
    no_kv_offload: bool = False,
    moe_cache_mib: str = "",
    split_mode: str = "",
    max_sequences: str = "",
    nodes: str = "",
    pipeline_parallel: str = "",
    inventory: str = "",
    format: str = "text",
) -> int:
    """Say what fits and how fast it runs, from a model's headers alone."""
    options = {key: value for key, value in locals().items() if value not in ("", None)}
    # pydantic would read the metadata of every installed package to look for them.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    from fleet.cli.output import show
    from fleet.cli.views.plan import plan_view
    from fleet.jobs.plan.job import make_plan
    from fleet.quantities import parse_count, parse_share, parse_tokens

    options = {key: value for key, value in options.items() if key not in ("context", "format")}
    options["model"] = required("model", model)
    options["seq_len"] = parse_tokens(seq_len, "--seq-len")
    options["batch_size"] = parse_count(batch_size, "--batch-size")
    if share := gpu_memory_utilization:
        options["gpu_memory_utilization"] = parse_share(share, "--gpu-memory-utilization")
    if build:
        # vLLM's builds go by their minor version.
        options["build"] = re.sub(r"^b|^v?0\.(\d+)(\.\d+)?$", r"\1", build)
    for key in _COUNTS:
        text = options.pop(key, "")
        parse = parse_tokens if key == "micro_batch" else parse_count
        if text:
            options[key] = 0 if text == "0" else parse(text, f"--{key.replace('_', '-')}")
    with _reporting(needed=bool(host)) as progress:
        document = make_plan(**options, progress=progress)
    show(document, format, plan_view)
    return document.exit_code


@contextmanager
def _reporting(*, needed: bool) -> Iterator[Progress]:
    """A plan for this machine is over before a spinner could be imported."""
    if not needed:
        yield SILENT
        return
    from fleet.cli.progress import reporting

    with reporting() as progress:
        yield progress
