"""From a model's name to a verified endpoint."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from fleet.engines import engine_named
from fleet.engines.launcher import EngineOptions
from fleet.errors import BadInput
from fleet.host.access import Site, open_site
from fleet.inventory import Loaded, load
from fleet.jobs.serve import options as parse
from fleet.jobs.serve.listing import find_listed
from fleet.jobs.serve.options import Number, ServeOptions
from fleet.jobs.serve.procedure import Procedure
from fleet.progress import SILENT, Progress
from fleet.quantities import parse_duration, parse_share, parse_tokens
from fleet.records.serving import Serving
from fleet.records.shape import Shape

MOST_HOSTS = 64

_NOT_OPTIONS = ("host", "group", "dry", "inventory", "progress")


def serve_model(
    *,
    host: str | Sequence[str] = (),
    model: str,
    group: str | Sequence[str] = (),
    engine: str | None = None,
    name: str | None = None,
    port: Number = None,
    bind: str = "127.0.0.1",
    api_key_file: str | None = None,
    context_length: Number = None,
    gpus: str | Sequence[int] | None = None,
    tensor_parallel: Number = None,
    pipeline_parallel: Number = None,
    interface: str | None = None,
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
    given = {key: value for key, value in locals().items() if key not in _NOT_OPTIONS}
    with open_hosts(load(inventory), host, group, progress, given) as sites:
        options = read_options(given, [site.name for site in sites])
        if options.hosts:
            from fleet.jobs.serve.nodes.job import serve_on_nodes

            return serve_on_nodes(sites, dict.fromkeys(options.hosts, options), dry, progress)
        listed = find_listed(sites[0], options.name, "Choose another --name.")
        return Procedure(sites[0], replace(options, name=listed.name), listed, dry, progress).run()


@contextmanager
def open_hosts(
    loaded: Loaded,
    host: str | Sequence[str],
    group: str | Sequence[str],
    progress: Progress,
    given: Mapping[str, Any],
) -> Iterator[list[Site]]:
    """In the order of their ranks. `given` is checked first, since the lab takes time to start."""
    hosts, groups = ([one] if isinstance(one, str) else one for one in (host, group))
    names = list(dict.fromkeys([*hosts, *(loaded.select((), groups) if groups else ())]))
    if not names or not all(names):
        raise BadInput("--host or --group is required.")
    if len(names) > MOST_HOSTS:
        raise BadInput(f"The limit is {MOST_HOSTS} hosts for one model, and this is {len(names)}.")
    read_options(given, names)
    with ExitStack() as opened:
        each = (open_site(loaded, name, progress, any_destination=True) for name in names)
        sites = {site.name: site for site in map(opened.enter_context, each)}
        yield list(sites.values())


def read_options(given: Mapping[str, Any], hosts: Sequence[str] = ()) -> ServeOptions:
    """From the arguments of `serve_model`, of which any but `model` may be missing."""
    if len(hosts) == 1 and (given.get("pipeline_parallel") or given.get("interface")):
        raise BadInput("--pipeline-parallel and --interface need more than one --host.")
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
        hosts=tuple(hosts) if hosts[1:] else (),
        pipeline_parallel=parse.whole("--pipeline-parallel", get("pipeline_parallel"), 1, 512),
        interface=parse.interface(get("interface")),
    )


def _as_data(value: object) -> object:
    if isinstance(value, (list, tuple)):
        return list(map(_as_data, value))
    return value if isinstance(value, (int, float)) else str(value)
