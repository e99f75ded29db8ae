"""From a model's name to a verified endpoint."""

from collections.abc import Sequence
from pathlib import Path

from fleet.engines import engine_named
from fleet.engines.launcher import EngineOptions
from fleet.host.access import open_site
from fleet.inventory import load
from fleet.jobs.serve import options as parse
from fleet.jobs.serve.options import Number, ServeOptions
from fleet.jobs.serve.procedure import Procedure
from fleet.progress import SILENT, Progress
from fleet.quantities import parse_duration, parse_share, parse_tokens
from fleet.records.serving import Serving
from fleet.records.shape import Shape


def serve_model(
    *,
    host: str,
    model: str,
    engine: str | None = None,
    name: str | None = None,
    port: Number = None,
    bind: str = "127.0.0.1",
    api_key_file: str | None = None,
    context_length: Number = None,
    gpus: str | Sequence[int] | None = None,
    tensor_parallel: Number = None,
    quant: str | None = None,
    kv_type: str | None = None,
    slots: Number = None,
    gpu_layers: Number = None,
    gpu_memory_utilization: str | float | None = None,
    gemm: str | None = None,
    gemm_csv: Sequence[str] = (),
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
    engine_args: Sequence[str] = (),
    env: Sequence[str] = (),
    scope: str | None = None,
    models_dir: str | None = None,
    boot_timeout: str | float | None = None,
    max_latency: str | float | None = None,
    dry: bool = False,
    inventory: str | Path | None = None,
    progress: Progress = SILENT,
) -> Serving:
    """Serve a model on a host. The arguments are the options of `fleet serve`.

    A launch that fails is a result, with `failure` set. A FleetError means that none was tried.
    """
    extras = EngineOptions(
        gpu=bool(gpu),
        no_gpu=bool(no_gpu),
        backend=parse.one_of("--backend", backend, ("cpu", "cuda", "rocm", "wgpu")),
        batch=bool(batch),
        no_cors=bool(no_cors),
        no_metrics=bool(no_metrics),
        trace=bool(trace),
        trace_level=parse.optional_text("--trace-level", trace_level),
        profile=bool(profile),
        otlp_endpoint=parse.optional_text("--otlp-endpoint", otlp_endpoint),
        no_fp8_cache=bool(no_fp8_cache),
        api_key_file=parse.host_path("--api-key-file", api_key_file),
        gemm=parse.one_of("--gemm", gemm, ("triton", "asm")),
        gemm_csv=tuple(filter(None, (parse.host_path("--gemm-csv", path) for path in gemm_csv))),
    )
    plain, secrets = parse.variables(env)
    share = parse.optional(parse_share, "--gpu-memory-utilization", gpu_memory_utilization)
    shape = Shape(
        context_per_slot=parse.optional(parse_tokens, "--context-length", context_length),
        tensor_parallel=parse.whole("--tensor-parallel", tensor_parallel),
        slots=parse.whole("--slots", slots),
        kv_type=kv_type or None,
        gpu_layers=parse.whole("--gpu-layers", gpu_layers),
        gpu_memory_utilization=share,
    )
    options = ServeOptions(
        model=parse.text("--model", model),
        name=parse.service_name(name, model),
        engine=engine_named(engine).name if engine else None,
        port=parse.whole("--port", port, 1, 65535),
        bind=parse.address(bind),
        shape=shape,
        gpus=parse.indexes(gpus),
        quant=quant or None,
        extras=extras,
        args=parse.engine_words(engine_args),
        env=plain,
        secrets=secrets,
        scope=parse.one_of("--scope", scope, ("system", "user")),
        models_dir=parse.host_path("--models-dir", models_dir),
        boot_timeout_s=parse.optional(parse_duration, "--boot-timeout", boot_timeout),
        max_latency_s=parse.optional(parse_duration, "--max-latency", max_latency),
    )
    with open_site(load(inventory), host, progress, any_destination=True) as site:
        return Procedure(site, options, dry, progress).run()
