"""A machine's devices as they are now, and as they would be once its service has stopped."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from posixpath import normpath
from typing import TYPE_CHECKING

from fleet.capacity.hardware import beside, devices_of, held_mib, limited, main_memory, unusable
from fleet.engines.memory import Device
from fleet.errors import Refused

if TYPE_CHECKING:
    from fleet.host.access import Site
    from fleet.host.command import Command
    from fleet.host.gpus import GpuSurvey
    from fleet.service.memory_limits import MemoryLimit


@dataclass(frozen=True)
class Machine:
    devices: tuple[Device, ...]
    source: str
    freed_mib: float | None = None
    engines: tuple[str, ...] = ()
    """The engines that the inventory gives the host, or that of the service which was named."""
    pids: Collection[int] = ()
    """The processes of the service whose memory counts as free."""
    notes: tuple[str, ...] = ()
    survey: GpuSurvey | None = None
    commands: Mapping[str, Command] = field(default_factory=dict)
    """By engine, the command that the host's service runs outside any container."""
    serving: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """That service's name, by its engine and its model's path or repository."""


def own_gpus() -> Machine:
    from fleet.host.gpus import survey
    from fleet.host.local import LocalHost

    found = survey(LocalHost())
    if not (found.gpus or found.problem):
        raise Refused(
            "This machine has no GPU that nvidia-smi, amd-smi, rocm-smi or KFD shows.",
            "Leave --gpu out to plan for its RAM, or give a what-if such as --hardware RTX-4090.",
        )
    return machine_of(found, "this machine")


def on_site(site: Site, service_name: str | None) -> Machine:
    from fleet.host.gpus import survey
    from fleet.service.inspect import inspect_as_login
    from fleet.service.memory_limits import memory_limit

    services = site.entry.services
    engines = (*(service.engine for service in services.values()), *site.entry.engines)
    if not service_name and len(services) != 1:
        seen = survey(site.host)
        found = replace(machine_of(seen, site.name), survey=seen)
        hint = "No service's memory is counted as free: name one with --service."
        return replace(
            found, engines=engines, notes=(*found.notes, hint) if services else found.notes
        )
    name, service = site.service(service_name)
    state = inspect_as_login(site.host, service)
    pids, private_mib = state.pids, sum(each.private_mib for each in state.processes.values())
    found = machine_of(state.host.gpus, site.name, pids, private_mib, memory_limit(state))
    unseen = f"{name} runs, but no memory here is listed as its own, so none is counted as free."
    notes = (*found.notes, unseen) if pids and not found.freed_mib else found.notes
    launch = state.running or state.next.launch
    model = launch and (launch.settings.model_file or launch.settings.model)
    models = (model, normpath(state.located(model))) if model else ()
    native = launch and not launch.container
    return replace(
        found,
        engines=(service.engine,) if service_name else engines,
        pids=pids,
        notes=notes,
        survey=state.host.gpus,
        commands={service.engine: launch.command} if launch and native else {},
        serving={(service.engine, each): name for each in models},
    )


def machine_of(
    survey: GpuSurvey,
    where: str,
    pids: Collection[int] = (),
    private_mib: float = 0,
    limit: MemoryLimit | None = None,
) -> Machine:
    """The emptiest cards come first, as a plan uses the first ones."""
    ram = None
    if survey.ram_total_mib is not None and survey.ram_available_mib is not None:
        ram = main_memory(survey.ram_total_mib, survey.ram_available_mib + private_mib)
        ram = limited(ram, limit.mib, limit.source) if limit else ram
    if not survey.gpus and not survey.problem:
        if ram is None:
            raise Refused(f"{where} has no GPU, and did not report its main memory.")
        return Machine((ram,), where, round(private_mib, 2) or None)
    notes = [
        f"GPU {gpu.index} is left out: {why}." for gpu in survey.gpus if (why := unusable(gpu))
    ]
    notes += [f"{survey.problem}."] if survey.problem else []
    if not (devices := devices_of(survey.gpus, pids)):
        raise Refused(
            f"No GPU on {where} can be planned for. {' '.join(notes)}",
            "Give the cards as a what-if, such as --hardware 2x24GiB.",
        )
    freed = sum(held_mib(gpu, pids) for gpu in survey.gpus if not unusable(gpu))
    emptiest = sorted(devices, key=lambda device: -round(device.free_mib / 1024))
    return Machine(beside(emptiest, ram), where, freed or None, notes=tuple(notes))
