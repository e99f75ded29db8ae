"""`plan`: what fits, and how fast it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from invoke.context import Context

from fleet.cli.command import command, required
from fleet.progress import SILENT, Progress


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
        "build": "llama.cpp: follow this build's rules, as 7700. Default: a recent build's.",
    }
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
    inventory: str = "",
    format: str = "text",
) -> int:
    """Say what fits and how fast it runs, from a model's headers alone."""
    from fleet.cli.output import show
    from fleet.cli.views.plan import plan_view
    from fleet.jobs.plan.job import make_plan
    from fleet.quantities import parse_count, parse_share, parse_tokens

    def given(parse: Callable[[str, str], int], text: str, option: str) -> int | None:
        if not text:
            return None
        return 0 if text == "0" else parse(text, option)

    asked = gpu_memory_utilization
    share = parse_share(asked, "--gpu-memory-utilization") if asked else None
    with _reporting(needed=bool(host)) as progress:
        document = make_plan(
            model=required("model", model),
            host=host,
            service=service,
            gpu=gpu,
            hardware=hardware,
            engine=engine,
            seq_len=parse_tokens(seq_len, "--seq-len"),
            batch_size=parse_count(batch_size, "--batch-size"),
            kv_type=kv_type or None,
            quant=quant or None,
            mmproj=mmproj,
            tensor_parallel=given(parse_count, tensor_parallel, "--tensor-parallel"),
            gpu_memory_utilization=share,
            gpu_layers=given(parse_count, gpu_layers, "--gpu-layers"),
            cpu_moe=given(parse_count, cpu_moe, "--cpu-moe") or 0,
            micro_batch=given(parse_tokens, micro_batch, "--micro-batch"),
            shared_pool=shared_pool,
            swa_full=swa_full,
            no_flash_attention=no_flash_attention,
            build=given(parse_count, build.removeprefix("b"), "--build"),
            inventory=inventory,
            progress=progress,
        )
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
