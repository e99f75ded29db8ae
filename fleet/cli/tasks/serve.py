"""The tasks that serve a model and take it away again."""

from collections.abc import Callable

from invoke.context import Context

from fleet.cli.command import command, is_dry, required
from fleet.cli.tasks.operate import run_operation

_HOST = "The host's name in the inventory, or any SSH destination."
_LOOPBACK = "127.0.0.1"


@command(
    {
        "host": f"{_HOST} Repeat it to spread one model over several, with vLLM.",
        "group": "A group in the inventory, for all of its hosts together.",
        "model": "A name on the hub, as org/repo or org/repo:Q4_K_M, or a path on the host. "
        "Without it, the model that --name names is changed and keeps its other options.",
        "engine": "atom, vllm, llamacpp or apr. Default: the first of these that can.",
        "name": "The service's name. Default: the model's.",
        "port": "Default: the first free one from 8000.",
        "bind": "The address to listen on. Default: 127.0.0.1.",
        "api_key_file": "A file on the host whose first line is the API key.",
        "context_length": "Tokens for one request, as 32k. Default: the longest that fits.",
        "gpus": "The cards to choose from, as 0,1, numbered as nvidia-smi or amd-smi does.",
        "tensor_parallel": "The number of ranks. Default: the smallest that leaves 32k tokens.",
        "pipeline_parallel": "On several hosts: the number of stages. Default: one for each.",
        "interface": "On several hosts: where ranks talk, as eth1 or 10.0.0.0/24. "
        "Default: the fastest private subnet that they share.",
        "quant": "fp8, fp4 or none; for a GGUF repository, the file, as Q4_K_M.",
        "kv_type": "The KV cache's type. Default: full precision where it fits.",
        "slots": "Requests that are served at once.",
        "gpu_layers": "llama.cpp: the layers to put on GPUs.",
        "gpu_memory_utilization": "vLLM and ATOM: the share of each card. Default: 0.9.",
        "gemm": "ATOM: triton or asm. Default: by the cards and CK.",
        "gemm_csv": "ATOM: a tuned table on the host, to load as well. Repeatable.",
        "gpu": "Put all of the model on GPUs, or refuse.",
        "no_gpu": "Serve from main memory.",
        "backend": "cpu, cuda, rocm or wgpu.",
        "batch": "Batch requests.",
        "no_cors": "Allow no cross-origin requests.",
        "no_metrics": "Turn metrics off.",
        "trace": "Trace inference.",
        "trace_level": "apr: how much to trace.",
        "profile": "apr: profile requests.",
        "otlp_endpoint": "Where to send traces.",
        "no_fp8_cache": "Keep caches out of FP8.",
        "engine_args": "More words for the engine, as '--threads 4'. Repeatable.",
        "env": "NAME=VALUE for the engine, or NAME to pass on yours. Repeatable.",
        "scope": "system or user. Default: system where sudo allows it.",
        "models_dir": "The folder on the host for downloads. Default: the hub's cache.",
        "boot_timeout": "How long a boot may take. Default: 10m, 30m for vLLM and 45m for ATOM.",
        "max_latency": "The longest that 32 tokens may take. Default: 30s, or 2m on a CPU.",
        "yes": "Do not ask before replacing a running service.",
    },
    repeated=("host", "group", "gemm_csv", "engine_args", "env"),
    dashed=("engine_args",),
)
def serve(
    context: Context,
    host: list[str] | None = None,
    model: str | None = None,
    engine: str | None = None,
    name: str | None = None,
    port: str | None = None,
    bind: str = _LOOPBACK,
    api_key_file: str | None = None,
    context_length: str | None = None,
    gpus: str | None = None,
    tensor_parallel: str | None = None,
    quant: str | None = None,
    kv_type: str | None = None,
    slots: str | None = None,
    gpu_layers: str | None = None,
    gpu_memory_utilization: str | None = None,
    gemm: str | None = None,
    gemm_csv: list[str] | None = None,
    gpu: bool = False,
    no_gpu: bool = False,
    backend: str | None = None,
    batch: bool = False,
    no_cors: bool = False,
    no_metrics: bool = False,
    trace: bool = False,
    trace_level: str | None = None,
    profile: bool = False,
    otlp_endpoint: str | None = None,
    no_fp8_cache: bool = False,
    engine_args: list[str] | None = None,
    env: list[str] | None = None,
    scope: str | None = None,
    models_dir: str | None = None,
    boot_timeout: str | None = None,
    max_latency: str | None = None,
    yes: bool = False,
    inventory: str | None = None,
    format: str = "text",
    group: list[str] | None = None,
    pipeline_parallel: str | None = None,
    interface: str | None = None,
) -> int:
    """Serve a model as a systemd unit: choose its shape, launch it and test it."""
    options = {key: value for key, value in locals().items() if value is not None}
    from fleet.cli.output import show
    from fleet.cli.progress import reporting
    from fleet.cli.views.serve import serving_text
    from fleet.jobs.serve.amend import amend_model
    from fleet.jobs.serve.job import serve_model
    from fleet.records.serving import Serving

    for key in ("context", "yes", "format"):
        del options[key]
    # The default is this very object, and an address that was typed is another.
    if bind is _LOOPBACK:
        del options["bind"]
    required("host", "".join(host or group or ()))
    required("model", model or name)
    job: Callable[..., Serving] = serve_model if model else amend_model
    options = {key: value for key, value in options.items() if value or key != "model"}
    with reporting(yes=yes) as progress:
        result = job(**options, dry=is_dry(context), progress=progress)
        for warning in result.warnings:
            progress.warn(warning)
    show(result, format, serving_text)
    return result.exit_code


@command(
    {
        "host": _HOST,
        "name": "The served model's name.",
        "service": "The same as --name.",
        "keep": "Remove nothing, so that `start` can start it again. For any service.",
        "yes": "Do not ask first.",
    }
)
def stop(
    context: Context,
    host: str | None = None,
    name: str | None = None,
    service: str | None = None,
    keep: bool = False,
    yes: bool = False,
    inventory: str | None = None,
    format: str = "text",
) -> int:
    """Stop a served model, and remove its unit and its inventory entry."""
    from fleet.cli.output import show
    from fleet.cli.progress import reporting
    from fleet.cli.views.serve import stopped_text
    from fleet.jobs.serve.stop import stop_model

    if keep:
        where = (host or "", name or service or "", inventory or "")
        return run_operation(context, "stop", where, format, yes=yes)
    with reporting(yes=yes) as progress:
        result = stop_model(
            host=required("host", host),
            name=required("name", name or service),
            dry=is_dry(context),
            inventory=inventory,
            progress=progress,
        )
    show(result, format, stopped_text)
    return 0
