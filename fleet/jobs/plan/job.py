"""The plan job: find the devices, read the model's header, and plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.capacity.choice import check_options, choose_engine
from fleet.capacity.fit import MOST_CONTEXT, MOST_SLOTS
from fleet.capacity.hardware import MOST_DEVICES, own_memory, parse_hardware
from fleet.capacity.planner import plan
from fleet.engines import engine_named
from fleet.engines.memory import PlannedShape
from fleet.errors import BadInput
from fleet.jobs.plan.machine import Machine, on_site, own_gpus
from fleet.models.fields import MOST_LAYERS
from fleet.models.gguf import is_tagged
from fleet.models.reader import read_model
from fleet.progress import SILENT, Progress
from fleet.records.plan import Plan

if TYPE_CHECKING:
    from fleet.host.access import Site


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
        )
    if quant and found.format == "gguf" and is_tagged(Path(found.source).name, quant):
        # It picked the file, and may be a publisher's own name, such as UD-Q4_K_XL.
        shape = shape.having(quantization=None)
    chosen = named or choose_engine(found, machine.devices[0], shape, machine.engines)
    corrections, notes = None, machine.notes
    if site:
        from fleet.capacity.history import corrections_for

        corrections = corrections_for(site.name, chosen, found, machine.devices, kv_type)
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


def _check(
    shape: PlannedShape, host: str | None, service: str | None, *, gpu: bool, hardware: str | None
) -> None:
    if sum(map(bool, (host, gpu, hardware))) > 1:
        raise BadInput("Give only one of --host, --gpu and --hardware.")
    if service and not host:
        raise BadInput("--service needs --host.")
    for option, value, least, most in (
        ("--seq-len", shape.context_per_slot, 1, MOST_CONTEXT),
        ("--batch-size", shape.slots, 1, MOST_SLOTS),
        ("--tensor-parallel", shape.tensor_parallel, 1, MOST_DEVICES),
        ("--gpu-memory-utilization", shape.gpu_memory_utilization, 0.01, 1),
        ("--gpu-layers", shape.gpu_layers, 0, MOST_LAYERS),
        ("--cpu-moe", shape.cpu_moe, 0, MOST_LAYERS),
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
