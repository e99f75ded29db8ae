"""The plan job: find the devices, read the model's header, and plan."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.capacity.choice import check_options, choose_engine, has_preferred
from fleet.capacity.fit import MOST_CONTEXT, MOST_SLOTS
from fleet.capacity.hardware import MOST_DEVICES, on_nodes, own_memory, parse_hardware
from fleet.capacity.nodes import over_nodes
from fleet.capacity.planner import Corrections, chosen_fit, plan
from fleet.engines import Engine, engine_named
from fleet.engines.memory import PlannedShape
from fleet.errors import BadInput
from fleet.jobs.plan.machine import Machine, installed_engines, on_site, own_gpus
from fleet.models.description import Model
from fleet.models.fields import MOST_LAYERS
from fleet.models.gguf import is_tagged
from fleet.models.reader import read_model
from fleet.progress import SILENT, Progress
from fleet.records.plan import Plan

if TYPE_CHECKING:
    from fleet.host.access import Site

_MOST_DRAFTED = 1024
_SPLIT_MODES = ("none", "layer", "row", "tensor")


def make_plan(
    *,
    model: str | Path,
    host: str | None = None,
    service: str | None = None,
    gpu: bool = False,
    hardware: str | None = None,
    engine: str | None = None,
    seq_len: int = 4096,
    batch_size: int = 1,
    kv_type: str | None = None,
    quant: str | None = None,
    mmproj: str | Path | None = None,
    tensor_parallel: int | None = None,
    gpu_memory_utilization: float | None = None,
    gpu_layers: int | None = None,
    cpu_moe: int = 0,
    micro_batch: int | None = None,
    shared_pool: bool = False,
    swa_full: bool = False,
    no_flash_attention: bool = False,
    build: int | None = None,
    draft: str | Path | None = None,
    mtp: bool = False,
    draft_tokens: int | None = None,
    lora: Sequence[str | Path] = (),
    override_tensor: Sequence[str] = (),
    cpu_ffn: int = 0,
    no_kv_offload: bool = False,
    moe_cache_mib: int = 0,
    split_mode: str | None = None,
    max_sequences: int | None = None,
    nodes: int = 1,
    pipeline_parallel: int | None = None,
    inventory: str | Path | None = None,
    progress: Progress = SILENT,
) -> Plan:
    """What fits, and how fast it runs, from a model's headers. It changes nothing anywhere."""
    shape = PlannedShape(
        context_per_slot=seq_len,
        slots=batch_size,
        kv_type=kv_type,
        quantization=quant,
        tensor_parallel=tensor_parallel,
        gpu_memory_utilization=gpu_memory_utilization,
        shared_pool=bool(shared_pool),
        gpu_layers=gpu_layers,
        cpu_moe=cpu_moe,
        micro_batch=micro_batch,
        flash_attention=not no_flash_attention,
        swa_full=bool(swa_full),
        build=build,
        mtp=bool(mtp),
        draft_tokens=draft_tokens,
        override_tensor=tuple(_listed(override_tensor)),
        cpu_ffn=cpu_ffn,
        kv_offload=not no_kv_offload,
        moe_cache_mib=moe_cache_mib,
        split_mode=split_mode,
        max_sequences=max_sequences,
        nodes=nodes,
        pipeline_parallel=1 if pipeline_parallel is None else pipeline_parallel,
    )
    _check(shape, host, service, gpu=gpu, hardware=hardware)
    named = engine_named(engine) if engine else None
    if named:
        check_options(named, shape)
    with _site(host, inventory, progress) as site:
        machine = on_site(site, service) if site else _here(gpu=gpu, hardware=hardware)
        found = read_model(
            str(model),
            host=site.host if site else None,
            quant=quant,
            projector=str(mmproj) if mmproj else None,
            draft=str(draft) if draft else None,
            adapters=_listed(lora),
        )
        if quant and found.format == "gguf" and is_tagged(Path(found.source).name, quant):
            # It picked the file, and may be a publisher's own name, such as UD-Q4_K_XL.
            shape = shape.having(quantization=None)
        device, engines = machine.devices[0], machine.engines
        if site and not (named or service or has_preferred(found, device, engines)):
            engines += installed_engines(site)
        chosen = named or choose_engine(found, device, shape, engines)
        _check_companions(found, chosen, shape)
        if nodes > 1 and not machine.devices[0].is_gpu:
            raise BadInput("--nodes needs GPUs.", "Give one host's cards, as --hardware 8xH100.")
        shape = over_nodes(shape, machine.devices, stages=pipeline_parallel)
        machine = replace(machine, devices=on_nodes(machine.devices, nodes))
        corrections, notes = None, machine.notes
        if site:
            shape, corrections = _as_on_site(site, machine, chosen, found, shape)
            if not (found.on_host or found.repository):
                notes += (f"The model was read on this machine: that path is not on {site.name}.",)
    return plan(
        found,
        chosen,
        machine.devices,
        shape,
        source=machine.source,
        freed_mib=machine.freed_mib,
        corrections=corrections,
        notes=notes,
    )


def _as_on_site(
    site: "Site", machine: Machine, engine: Engine, model: Model, shape: PlannedShape
) -> tuple[PlannedShape, Corrections]:
    """With the rules of the host's own build, and what it and its censuses say of this model."""
    from fleet.capacity.history import corrections_for
    from fleet.jobs.plan.installed import engines_compute, installed_build

    installed, asked = installed_build(site.host, engine, machine), shape.build
    shape = shape.having(build=asked or installed.build)
    found = corrections_for(site.name, engine, model, machine.devices, shape, installed.stamp)
    found = found or Corrections(build=shape.build)
    if asked:
        return shape, replace(found, computes=())
    shape = shape.having(build=found.build)
    fit = chosen_fit(model, engine, machine.devices, shape, found)
    if installed.tool and not fit.problem and not fit.compute_is_engines:
        figure = engines_compute(site.host, engine, machine, installed.tool, fit)
        found = replace(found, computes=(figure, *found.computes) if figure else found.computes)
    return shape, found


def _listed(given: Sequence[str | Path]) -> list[str]:
    """As llama.cpp takes them: repeated, or joined by commas."""
    items = [given] if isinstance(given, str | Path) else given
    return [part for item in items for part in str(item).split(",") if part]


def _check_companions(model: Model, engine: Engine, shape: PlannedShape) -> None:
    if shape.mtp and not (model.draft_layers or model.draft):
        raise BadInput(f"--mtp: {model.name} has no multi-token prediction layers.")
    if model.draft and "mtp" not in engine.memory.options:
        raise BadInput(f"--draft: fleet has no rules for a draft model on {engine.title}.")
    if model.adapter_tensors and "override_tensor" not in engine.memory.options:
        raise BadInput(f"--lora: fleet has no rules for adapters on {engine.title}.")


def _check(
    shape: PlannedShape, host: str | None, service: str | None, *, gpu: bool, hardware: str | None
) -> None:
    if sum(map(bool, (host, gpu, hardware))) > 1:
        raise BadInput("Give only one of --host, --gpu and --hardware.")
    if service and not host:
        raise BadInput("--service needs --host.")
    if shape.split_mode not in (None, *_SPLIT_MODES):
        raise BadInput(f"--split-mode must be one of {', '.join(_SPLIT_MODES)}.")
    for option, value, least, most in (
        ("--seq-len", shape.context_per_slot, 1, MOST_CONTEXT),
        ("--batch-size", shape.slots, 1, MOST_SLOTS),
        ("--tensor-parallel", shape.tensor_parallel, 1, MOST_DEVICES),
        ("--gpu-memory-utilization", shape.gpu_memory_utilization, 0.01, 1),
        ("--gpu-layers", shape.gpu_layers, 0, MOST_LAYERS),
        ("--cpu-moe", shape.cpu_moe, 0, MOST_LAYERS),
        ("--cpu-ffn", shape.cpu_ffn, 0, MOST_LAYERS),
        ("--draft-tokens", shape.draft_tokens, 0, _MOST_DRAFTED),
        ("--moe-cache-mib", shape.moe_cache_mib, 0, MOST_CONTEXT),
        ("--max-sequences", shape.max_sequences, shape.slots, MOST_SLOTS),
        ("--nodes", shape.nodes, 1, MOST_DEVICES),
        ("--pipeline-parallel", shape.pipeline_parallel, 1, MOST_DEVICES),
        ("--micro-batch", shape.micro_batch, 1, MOST_CONTEXT),
    ):
        if value is not None and not least <= value <= most:
            raise BadInput(f"{option} must be from {least} to {most:,}, not {value}.")


@contextmanager
def _site(
    host: str | None, inventory: str | Path | None, progress: Progress
) -> Iterator["Site | None"]:
    if not host:
        yield None
        return
    from fleet.host.access import open_site
    from fleet.inventory import load

    with open_site(load(inventory), host, progress, any_destination=True) as site:
        progress.step(f"Looking at {site.name}")
        yield site


def _here(*, gpu: bool, hardware: str | None) -> Machine:
    if hardware:
        return Machine(parse_hardware(hardware), "what-if")
    return own_gpus() if gpu else Machine((own_memory(),), "this machine")
