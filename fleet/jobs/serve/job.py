"""From a model's name to a verified endpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fleet.engines import engine_named
from fleet.engines.launcher import EngineOptions
from fleet.host.access import open_site
from fleet.inventory import load
from fleet.jobs.serve import options as parse
from fleet.jobs.serve.listing import find_listed
from fleet.jobs.serve.options import Number, ServeOptions
from fleet.jobs.serve.procedure import Procedure
from fleet.progress import SILENT, Progress
from fleet.quantities import parse_duration, parse_share, parse_tokens
from fleet.records.serving import Serving
from fleet.records.shape import Shape

_NOT_OPTIONS = ("host", "dry", "inventory", "progress")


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
    options = read_options({k: v for k, v in locals().items() if k not in _NOT_OPTIONS})
    with open_site(load(inventory), host, progress, any_destination=True) as site:
        listed = find_listed(site, options.name, "Choose another --name.")
        return Procedure(site, replace(options, name=listed.name), listed, dry, progress).run()


def read_options(given: Mapping[str, Any]) -> ServeOptions:
    """From the arguments of `serve_model`, of which any but `model` may be missing."""
    get, model, tables = given.get, given["model"], given.get("gemm_csv", ())
    extras = EngineOptions(
        gpu=bool(get("gpu")),
        no_gpu=bool(get("no_gpu")),
        backend=parse.one_of("--backend", get("backend"), ("cpu", "cuda", "rocm", "wgpu")),
        batch=bool(get("batch")),
        no_cors=bool(get("no_cors")),
        no_metrics=bool(get("no_metrics")),
        trace=bool(get("trace")),
        trace_level=parse.optional_text("--trace-level", get("trace_level")),
        profile=bool(get("profile")),
        otlp_endpoint=parse.optional_text("--otlp-endpoint", get("otlp_endpoint")),
        no_fp8_cache=bool(get("no_fp8_cache")),
        api_key_file=parse.host_path("--api-key-file", get("api_key_file")),
        gemm=parse.one_of("--gemm", get("gemm"), ("triton", "asm")),
        gemm_csv=tuple(filter(None, (parse.host_path("--gemm-csv", path) for path in tables))),
    )
    plain, secrets = parse.variables(get("env", ()))
    share = parse.optional(parse_share, "--gpu-memory-utilization", get("gpu_memory_utilization"))
    shape = Shape(
        context_per_slot=parse.optional(parse_tokens, "--context-length", get("context_length")),
        tensor_parallel=parse.whole("--tensor-parallel", get("tensor_parallel")),
        slots=parse.whole("--slots", get("slots")),
        kv_type=get("kv_type") or None,
        gpu_layers=parse.whole("--gpu-layers", get("gpu_layers")),
        gpu_memory_utilization=share,
    )
    # A secret's value stays out of what the host records.
    recorded = {**given, "env": [f"{name}={value}" for name, value in plain.items()]}
    return ServeOptions(
        given={key: _as_data(value) for key, value in recorded.items() if value},
        model=parse.text("--model", model),
        name=parse.service_name(get("name"), model),
        engine=engine_named(given["engine"]).name if get("engine") else None,
        port=parse.whole("--port", get("port"), 1, 65535),
        bind=parse.address(get("bind", "127.0.0.1")),
        shape=shape,
        gpus=parse.indexes(get("gpus")),
        quant=get("quant") or None,
        extras=extras,
        drops_key=get("api_key_file") == "",
        args=parse.engine_words(get("engine_args", ())),
        env=plain,
        secrets=secrets,
        scope=parse.one_of("--scope", get("scope"), ("system", "user")),
        models_dir=parse.host_path("--models-dir", get("models_dir")),
        boot_timeout_s=parse.optional(parse_duration, "--boot-timeout", get("boot_timeout")),
        max_latency_s=parse.optional(parse_duration, "--max-latency", get("max_latency")),
    )


def _as_data(value: object) -> object:
    if isinstance(value, (list, tuple)):
        return list(map(_as_data, value))
    return value if isinstance(value, (int, float)) else str(value)
