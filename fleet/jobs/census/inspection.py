"""What a launch would run, and what its engine and its files say about that. Nothing is stopped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fleet.engines.commandline import Gate
from fleet.host.command import Command
from fleet.jobs.census.recipe import Recipe
from fleet.records.census import Identity
from fleet.records.shape import Settings
from fleet.service.capture import Captured, LaunchEdits, capture
from fleet.service.checks import Checked, run_checks
from fleet.service.target import Target


@dataclass(frozen=True)
class Trial:
    overrides: Mapping[str, str]
    launch: LaunchEdits
    port: int | None = None
    """The spare port, for a launch that is not in production's place."""


@dataclass(frozen=True)
class Inspected:
    trial: Trial
    captured: Captured
    command: Command | None = None
    """A guess, where the capture gave none."""
    settings: Settings = field(default_factory=Settings)
    gate: Gate = field(default_factory=lambda: Gate("none"))
    identity: Identity = field(default_factory=Identity)
    missing: tuple[str, ...] = ()
    """Files that it needs and that the service's user cannot read."""

    @property
    def argv(self) -> tuple[str, ...]:
        return self.command.argv if self.command else ()


def inspect(target: Target, recipe: Recipe, trials: Sequence[Trial]) -> list[Inspected]:
    captures = capture(target, [trial.launch for trial in trials], direct=recipe.direct)
    found = [_read(recipe, trial, said) for trial, said in zip(trials, captures, strict=True)]
    known = [(one, _for_checks(recipe, one.command)) for one in found if one.command]
    if not known:
        return found
    checked = run_checks(
        target,
        (check for _, c in known for check in recipe.engine.commandline.checks(c).values()),
        ((command, path) for one, command in known for path in one.settings.files),
        ((command, command.argv[0]) for _, command in known),
    )
    return [_judged(recipe, one, checked) for one in found]


def _read(recipe: Recipe, trial: Trial, captured: Captured) -> Inspected:
    command = captured.command and recipe.unwrapped(captured.command)
    if command is None and (not captured.isolated or recipe.service.flags is not None):
        command = recipe.without_capture(trial.overrides, trial.port)
    if command is None:
        return Inspected(trial, captured)
    return Inspected(trial, captured, command, recipe.engine.commandline.read(command))


def _for_checks(recipe: Recipe, command: Command) -> Command:
    """Without the script's own keys, arms of one binary share most of their checks."""
    service, reads = recipe.service, recipe.engine.commandline.reads_variable
    keys = {*service.keys.model_dump().values(), service.env_file_var}
    env = {name: value for name, value in command.env.items() if reads(name) or name not in keys}
    return replace(command, env=env)


def _judged(recipe: Recipe, one: Inspected, checked: Checked) -> Inspected:
    if one.command is None:
        return one
    line, command = recipe.engine.commandline, _for_checks(recipe, one.command)
    gate = line.gate(command, checked.outcomes(line.checks(command)))
    files = {path: checked.file(command, path) for path in one.settings.files}
    model = files.get(one.settings.model or "")
    identity = Identity(
        binary=checked.program(command, command.argv[0]),
        version=gate.version,
        model=model,
        other_files=tuple(file for file in files.values() if file and file is not model),
    )
    missing = tuple(path for path, file in files.items() if file is None)
    return replace(one, gate=gate, identity=identity, missing=missing)
