"""The plan job: find the devices, read the model's header, and plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.capacity.choice import check_options, choose_engine
from fleet.capacity.hardware import (
    beside,
    main_memory,
    on_nodes,
    over_nodes,
    own_memory,
    parse_hardware,
)
from fleet.capacity.planner import Corrections, chosen_fit, plan
from fleet.engines import Engine, engine_named
from fleet.engines.memory import PlannedShape
from fleet.errors import BadInput
from fleet.jobs.options import python_api
from fleet.jobs.plan.machine import Machine, on_site, own_gpus
from fleet.jobs.plan.options import PlanOptions
from fleet.models.description import Model
from fleet.models.gguf import is_tagged
from fleet.models.reader import read_model
from fleet.progress import SILENT, Progress
from fleet.records.plan import Plan
from fleet.values import updated

if TYPE_CHECKING:
    from fleet.host.access import Site


@python_api(PlanOptions, required="model")
def make_plan(options: PlanOptions, *, progress: Progress = SILENT) -> Plan:
    """What fits, and how fast it runs, from a model's headers. It changes nothing anywhere."""
    shape, quant, nodes = _shape(options), options.quant, options.nodes
    _check(options)
    named = engine_named(options.engine) if options.engine else None
    if named:
        check_options(named, shape)
    with _site(options.host, options.inventory, progress) as site:
        machine = on_site(site, options.service or None) if site else _here(options)
        found = read_model(
            options.model,
            host=site.host if site else None,
            quant=quant or None,
            projector=options.mmproj or None,
            draft=options.draft or None,
            adapters=options.lora,
        )
        if quant and found.format == "gguf" and is_tagged(Path(found.source).name, quant):
            # It picked the file, and may be a publisher's own name, such as UD-Q4_K_XL.
            shape = shape.having(quantization=None)
        engines, served = machine.engines, None
        if site and not (named or options.service):
            from fleet.jobs.plan.as_served import installed_engines, served_engine

            engines += installed_engines(site)
            served = served_engine(site, found, engines, options)
        chosen = named or choose_engine(found, machine.devices[0], shape, engines, served)
        _check_companions(found, chosen, shape)
        if nodes > 1 and not machine.devices[0].is_gpu:
            raise BadInput("--nodes needs GPUs.", "Give one host's cards, as --hardware 8xH100.")
        shape = over_nodes(shape, machine.devices, stages=options.pipeline_parallel)
        machine = replace(machine, devices=on_nodes(machine.devices, nodes))
        corrections, notes = None, machine.notes
        if site:
            shape, corrections = _as_on_site(site, machine, chosen, found, shape)
            if not (found.on_host or found.repository):
                notes += (f"The model was read on this machine: that path is not on {site.name}.",)
    made = plan(
        found,
        chosen,
        machine.devices,
        shape,
        source=machine.source,
        freed_mib=machine.freed_mib,
        corrections=corrections,
        notes=notes,
    )
    model = found.repository or found.source
    return updated(made, served_by=machine.serving.get((chosen.name, model)))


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


def _shape(options: PlanOptions) -> PlannedShape:
    return PlannedShape(
        context_per_slot=options.seq_len,
        slots=options.batch_size,
        kv_type=options.kv_type or None,
        quantization=options.quant or None,
        tensor_parallel=options.tensor_parallel,
        gpu_memory_utilization=options.gpu_memory_utilization,
        shared_pool=options.shared_pool,
        gpu_layers=options.gpu_layers,
        cpu_moe=options.cpu_moe,
        micro_batch=options.micro_batch,
        flash_attention=not options.no_flash_attention,
        swa_full=options.swa_full,
        build=options.build,
        mtp=options.mtp,
        draft_tokens=options.draft_tokens,
        override_tensor=options.override_tensor,
        cpu_ffn=options.cpu_ffn,
        kv_offload=not options.no_kv_offload,
        moe_cache_mib=options.moe_cache_mib,
        split_mode=options.split_mode,
        max_sequences=options.max_sequences,
        nodes=options.nodes,
        pipeline_parallel=1 if options.pipeline_parallel is None else options.pipeline_parallel,
    )


def _check_companions(model: Model, engine: Engine, shape: PlannedShape) -> None:
    if shape.mtp and not (model.draft_layers or model.draft):
        raise BadInput(f"--mtp: {model.name} has no multi-token prediction layers.")
    if model.draft and "mtp" not in engine.memory.options:
        raise BadInput(f"--draft: fleet has no rules for a draft model on {engine.title}.")
    if model.adapter_tensors and "override_tensor" not in engine.memory.options:
        raise BadInput(f"--lora: fleet has no rules for adapters on {engine.title}.")


def _check(options: PlanOptions) -> None:
    if sum(map(bool, (options.host, options.gpu, options.hardware))) > 1:
        raise BadInput("Give only one of --host, --gpu and --hardware.")
    if options.ram is not None and not options.hardware:
        raise BadInput("--ram needs --hardware.", "A real machine's main memory is measured.")
    if options.service and not options.host:
        raise BadInput("--service needs --host.")
    if (most := options.max_sequences) and most < options.batch_size:
        raise BadInput(f"--max-sequences must be at least --batch-size, not {most}.")


@contextmanager
def _site(host: str, inventory: str, progress: Progress) -> Iterator["Site | None"]:
    if not host:
        yield None
        return
    from fleet.host.access import open_site
    from fleet.inventory import load

    with open_site(load(inventory), host, progress, any_destination=True) as site:
        progress.step(f"Looking at {site.name}")
        yield site


def _here(options: PlanOptions) -> Machine:
    if options.hardware:
        ram = None if options.ram is None else main_memory(options.ram, options.ram)
        return Machine(beside(parse_hardware(options.hardware), ram), "what-if")
    return own_gpus() if options.gpu else Machine((own_memory(),), "this machine")
