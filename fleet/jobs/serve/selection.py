"""Which engine serves the model, on which devices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from fleet.capacity.choice import engines_for
from fleet.capacity.fit import Fit
from fleet.capacity.free_gpus import FreeGpus
from fleet.capacity.hardware import devices_of, main_memory
from fleet.engines import LAUNCHABLE, Engine, engine_named
from fleet.engines.launcher import Build
from fleet.engines.memory import Device
from fleet.errors import BadInput, FleetError, Refused
from fleet.host.gpus import Gpu, GpuSurvey
from fleet.jobs.serve import reasons
from fleet.jobs.serve.installed import InstalledEngine
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.sizing import ShapeSearch, pools_of
from fleet.models.description import Model
from fleet.quantities import format_mib, format_tokens
from fleet.records.serving import Choice

ReadBuild = Callable[[InstalledEngine], Build]

_VENDOR_OF = {"cuda": "nvidia", "rocm": "amd"}
_NOTHING_CHANGED = "Nothing was changed."


@dataclass(frozen=True)
class Resources:
    engines: Mapping[str, InstalledEngine | str]
    survey: GpuSurvey
    cards: FreeGpus
    freed_ram_mib: float = 0

    @property
    def has_gpus(self) -> bool:
        return bool(self.survey.gpus or self.survey.problem)

    @property
    def ram(self) -> Device:
        free = (self.survey.ram_available_mib or 0) + self.freed_ram_mib
        return main_memory(self.survey.ram_total_mib or 0, free)


@dataclass(frozen=True)
class Selection:
    engine: Engine
    installed: InstalledEngine
    build: Build
    fit: Fit
    gpus: tuple[Gpu, ...]
    choices: tuple[Choice, ...]
    warnings: tuple[str, ...]


def select(
    options: ServeOptions, model: Model, resources: Resources, probe: ReadBuild
) -> Selection:
    """Returns the first engine that can serve the model. One on a GPU beats any on the CPU."""
    _check_context(options, model)
    rejected: list[FleetError] = []
    on_cpu, shortfall = [], None
    for engine in _candidates(options, model, resources):
        try:
            search = _prepare(engine, options, model, resources, probe)
        except FleetError as error:
            rejected.append(error)
            continue
        if resources.has_gpus and not options.on_cpu and not search.pools[0][0].is_gpu:
            on_cpu.append(search)
        elif fit := search.best():
            return _selection(search, fit, resources, rejected)
        else:
            rejected.append(Refused(f"It does not fit {engine.title}: {reasons.obstacle(search)}."))
            shortfall = shortfall or search
    for search in on_cpu if shortfall is None else ():
        if fit := search.best():
            return _selection(search, fit, resources, rejected)
        shortfall = search
    raise _too_large(shortfall, resources) if shortfall else _no_engine(rejected)


def _check_context(options: ServeOptions, model: Model) -> None:
    context = options.shape.context_per_slot
    if context and model.context_limit and context > model.context_limit:
        raise BadInput(
            f"--context-length {format_tokens(context)} is beyond the model's limit.",
            f"Ask for at most {model.context_limit}.",
        )


def _candidates(options: ServeOptions, model: Model, resources: Resources) -> Sequence[Engine]:
    able = engines_for(model)
    titles = " or ".join(engine.title for engine in LAUNCHABLE if engine in able)
    asked = engine_named(options.engine) if options.engine else None
    if asked and asked not in able:
        raise BadInput(f"{asked.title} does not load {model.format}.", f"Use {titles}.")
    if asked and (refusal := asked.launcher.refusal(options.engine_specific)):
        raise BadInput(f"{asked.title} {refusal}.", "Leave that out, or choose another --engine.")
    found = [engine for engine in ([asked] if asked else able) if engine.name in resources.engines]
    if not found:
        present = (
            ", ".join(e.title for e in LAUNCHABLE if e.name in resources.engines) or "no engine"
        )
        raise Refused(
            f"This {model.format} model needs {asked.title if asked else titles}, "
            f"and the host has {present}.",
            "Install one, and say under `engines` in the inventory where it lives.",
        )
    return found


def _prepare(
    engine: Engine, options: ServeOptions, model: Model, resources: Resources, probe: ReadBuild
) -> ShapeSearch:
    installed = resources.engines[engine.name]
    if isinstance(installed, str):
        raise Refused(f"{engine.title} is missing: {installed}.")
    if refusal := engine.launcher.refusal(options.engine_specific):
        raise BadInput(f"{engine.title} {refusal}.")
    if model.task not in engine.launcher.tasks:
        raise Refused(f"{engine.title} is only started to generate, and not to {model.task}.")
    build = probe(installed)
    if build.problem:
        raise Refused(f"{engine.title} cannot be used: {build.problem}.")
    if refusal := engine.launcher.refusal(options.engine_specific, build):
        raise BadInput(f"This {engine.title} {refusal}.")
    devices = _devices(engine, build, options, resources)
    if build.architectures and model.classes and build.architectures.isdisjoint(model.classes):
        raise Refused(f"{engine.title} cannot load {model.classes[0]}.")
    # The host's own list of architectures has the last word over fleet's.
    asked = replace(model, classes=()) if build.architectures else model
    if problem := engine.memory.load_problem(asked, devices[0]):
        raise Refused(f"{problem}.")
    return ShapeSearch(installed, build, model, options, pools_of(engine, devices))


def _devices(
    engine: Engine, build: Build, options: ServeOptions, resources: Resources
) -> Sequence[Device]:
    backend, cards = options.extras.backend, resources.cards
    vendors = {"nvidia", "amd", "cpu"} if build.runs_on is None else set(build.runs_on)
    if backend and backend in vendors - {"cpu"}:
        vendors |= {"nvidia", "amd"}
    if backend in _VENDOR_OF:
        vendors &= {_VENDOR_OF[backend]}
    usable = [gpu for gpu in cards.free if gpu.vendor in vendors]
    if usable and not options.on_cpu:
        return devices_of(usable)
    if resources.has_gpus and not cards.free and not options.on_cpu:
        raise Refused(
            f"No GPU is free ({cards.describe_taken() or resources.survey.problem}).",
            "Free one, or give --no-gpu to serve from main memory.",
        )
    if options.needs_gpu or options.gpus or "cpu" not in vendors:
        lack = "the host's GPUs" if resources.has_gpus and not options.on_cpu else "the CPU"
        if options.needs_gpu and not resources.has_gpus:
            raise Refused("A GPU was asked for, and the host has none.")
        as_asked = f" as --backend {backend}" if backend else ""
        raise Refused(f"This {engine.title} cannot run on {lack}{as_asked}.")
    return (resources.ram,)


def _selection(
    search: ShapeSearch, fit: Fit, resources: Resources, rejected: list[FleetError]
) -> Selection:
    engine, options = search.engine, search.options
    on_host = fit.footprint.host.total
    if on_host > resources.ram.free_mib and resources.survey.ram_available_mib is not None:
        raise Refused(
            f"{format_mib(on_host)} of the model would stay in main memory, "
            f"of which {format_mib(resources.ram.free_mib)} is free.",
            f"{_NOTHING_CHANGED} Use a smaller quantization.",
        )
    used = {device.index for device in fit.devices}
    free = {gpu.index: gpu for gpu in resources.cards.free}
    gpus = tuple(free[index] for index in sorted(free) if index in used)
    why = "; ".join(error.message.removesuffix(".") for error in rejected)
    why = reasons.ASKED if options.engine else why or f"it is here, and loads {search.model.format}"
    first = reasons.choice("engine", engine.title, why, "--engine")
    unasked_cpu = resources.has_gpus and not gpus and not options.on_cpu
    on_cpu = f"This {engine.title} cannot use the host's GPUs, and runs on the CPU."
    warnings = (
        *([on_cpu] if unasked_cpu else []),
        *(f"{r[0].upper()}{r[1:]}." for r in fit.memory.risks(fit.model, fit.devices, fit.shape)),
        *search.model.notes,
    )
    choices = (first, _gpu_choice(gpus, options, resources), *reasons.choices(search, fit))
    return Selection(engine, search.installed, search.build, fit, gpus, choices, warnings)


def _gpu_choice(gpus: Sequence[Gpu], options: ServeOptions, resources: Resources) -> Choice:
    if not gpus:
        why = "the engine cannot use the host's" if resources.has_gpus else "the host has none"
        reason = reasons.ASKED if options.on_cpu else why
        return reasons.choice("GPUs", "none", reason, "--gpu, --no-gpu")
    count = f"{len(resources.cards.free)} of {len(resources.survey.gpus)} are free"
    reason = "; ".join(filter(None, (count, resources.cards.describe_taken())))
    return reasons.choice("GPUs", ", ".join(str(gpu.index) for gpu in gpus), reason, "--gpus")


def _too_large(search: ShapeSearch, resources: Resources) -> Refused:
    pool = search.pools[0]
    where = f"{len(pool)} free × {pool[0].name}" if pool[0].is_gpu else "main memory"
    lines = [f"{search.model.name} cannot be served from {where}: {reasons.obstacle(search)}."]
    if resources.cards.taken and pool[0].is_gpu:
        lines.append(f"Not free: {resources.cards.describe_taken()}.")
    ways = reasons.would_fit(search, len(resources.survey.gpus))
    advice = f"It would fit with {'; or '.join(ways)}." if ways else "Use a smaller model."
    return Refused("\n".join(lines), f"{_NOTHING_CHANGED} {advice}")


def _no_engine(rejected: Sequence[FleetError]) -> FleetError:
    kind = BadInput if all(isinstance(error, BadInput) for error in rejected) else Refused
    fix = next((error.fix for error in rejected if error.fix), "")
    lines = dict.fromkeys(error.message for error in rejected)
    return kind("\n".join(lines), f"{_NOTHING_CHANGED} {fix}".strip())
