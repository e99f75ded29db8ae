"""What the engine on a host says of its own build, and of a model's compute buffers."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleet.capacity.fit import ComputeFigure, Fit
from fleet.capacity.free_gpus import why_busy
from fleet.engines import Engine
from fleet.host.base import Host
from fleet.host.command import Command
from fleet.host.gpus.masks import mask_for, no_room
from fleet.host.scripts import Sections, script
from fleet.jobs.plan.machine import Machine
from fleet.rendering import Setting

_LIMIT_S = 20


@dataclass(frozen=True)
class InstalledBuild:
    build: int | None = None
    stamp: tuple[int, int] | None = None
    """The program's size and time, by which a census of the same one is known."""
    tool: str | None = None


def installed_build(host: Host, engine: Engine, machine: Machine) -> InstalledBuild:
    tool, command = engine.memory.sizing_tool, machine.commands.get(engine.name)
    if not (tool and machine.survey):
        return InstalledBuild()
    program = command.argv[0] if command else tool.server
    checks = engine.commandline.checks(command or Command((program,)))
    asked = {
        name.upper(): engine.commandline.shielded(checks[name]).argv
        for name in ("version", "help")
        if name in checks
    }
    hidden = _libraries(command) | mask_for((), machine.survey)
    said = _run(host, hidden, {"PROGRAM": program, "TOOL": tool.program, **asked})
    stamp, found = (*said["found"].words, "", "")[:2]
    size, _, modified = stamp.partition(" ")
    if not (size.isdecimal() and modified.isdecimal() and "help" in said):
        return InstalledBuild(tool=found or None)
    version = engine.memory.version_in(said["version"].text)
    build = engine.memory.build_of(version, said["help"].text)
    return InstalledBuild(build, (int(size), int(modified)), found or None)


def engines_compute(
    host: Host, engine: Engine, machine: Machine, program: str, fit: Fit
) -> ComputeFigure | None:
    """Asks the engine's sizing tool, which opens a context on each GPU. So they must be free."""
    tool, survey, gpu = engine.memory.sizing_tool, machine.survey, fit.devices[0].is_gpu
    if not (tool and survey and fit.model.on_host and fit.model.weights_exact):
        return None
    if fit.model.format not in fit.memory.formats:
        return None
    if fit.having(**dict(tool.comparable(fit.shape))).estimated_compute != fit.estimated_compute:
        return None
    cards = [one for one in survey.gpus if gpu and one.index in {d.index for d in fit.devices}]
    mask = mask_for(cards, survey)
    shared = any(why_busy(card, machine.pids) for card in cards)
    if gpu and (shared or no_room(survey, mask)):
        return None
    words = tool.arguments(fit.model.files[0].name, fit.shape, gpu=gpu)
    check = engine.commandline.shielded(Command((program, *words)))
    variables = _libraries(machine.commands.get(engine.name)) | mask
    said = _run(host, variables, {"SIZING": check.argv})["sizing"]
    given = tool.compute_mib(said.text, gpu=gpu)
    if len(given) != len(fit.devices):
        return None
    return ComputeFigure(fit.estimated_compute, given, tool.program)


def _libraries(command: Command | None) -> dict[str, str]:
    path = command.env.get("LD_LIBRARY_PATH") if command else None
    return {"LD_LIBRARY_PATH": path} if path else {}


def _run(host: Host, variables: Mapping[str, str], given: Mapping[str, Setting]) -> Sections:
    settings: dict[str, Setting] = {
        **dict.fromkeys(("PROGRAM", "TOOL"), ""),
        **dict.fromkeys(("VERSION", "HELP", "SIZING"), ()),
        "LIMIT_S": _LIMIT_S,
        "VARIABLES": [f"{name}={value}" for name, value in variables.items()],
        **given,
    }
    return host.run(script("plan/engine.sh", settings), timeout=3 * _LIMIT_S + 30)
