"""Could a proxy start each of its models, from the commands in its file? None is loaded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleet.checks.gate import check_launches, launch_findings
from fleet.engines.api import ListedModel
from fleet.engines.model_commands import CommandPerModel
from fleet.errors import BadInput
from fleet.host.scripts import ScriptRunner
from fleet.records.audit import Finding
from fleet.service.findings import found
from fleet.service.launch import Launch
from fleet.service.run_checks import run_checks
from fleet.service.state import NextLaunch, ServiceState
from fleet.values import updated


def with_model_checks(
    runner: ScriptRunner, state: ServiceState, models: Sequence[ListedModel], seconds: int = 120
) -> ServiceState:
    """With `model_problems`, about the file and these models."""
    line, launch, file = state.engine.commandline, state.next.launch, state.models_file
    if not (isinstance(line, CommandPerModel) and launch):
        return state
    if file is None:
        message = "Its models' commands were not checked: they are in no one file that can be read."
        return replace(state, model_problems=(found("unchecked", message),))
    try:
        names = {model.name for model in line.configured(file)}
    except BadInput as error:
        message = f"It would not start from {state.presets_path}: {error.message}."
        # A variable may be set by a script that could not be tried.
        code = "config-unreadable" if state.next.exact else "unchecked"
        return replace(state, model_problems=(found(code, message, state.presets_path),))
    known = [model for model in models if model.name in names and model.arguments]
    problems = (*_drift(state, names), *_commands(runner, state, line, launch, known, seconds))
    return replace(state, model_problems=problems)


def _drift(state: ServiceState, configured: set[str]) -> Iterator[Finding]:
    """It only logs a file that it rejects, so the file may be other than what runs."""
    now = {model.name: model.arguments for model in state.models if model.name in configured}
    for model in state.api.models(state.replies, 0) or ():
        if model.resident and model.arguments and model.arguments != now.get(model.name):
            message = f"{model.name} runs with another command than {state.presets_path} gives it."
            yield found("argv-drift", message, model.name)
    if state.presets_path and state.files.rewritten(state.presets_path):
        message = f"{state.presets_path} has changed since the start, and may have been rejected."
        yield found("unchecked", message, fix="Look for `failed to reload config` in its log.")


def _commands(
    runner: ScriptRunner,
    state: ServiceState,
    line: CommandPerModel,
    proxy: Launch,
    models: Sequence[ListedModel],
    seconds: int,
) -> Iterator[Finding]:
    commands = {model.name: line.as_served(proxy.command, model) for model in models}
    servers = [model.name for model in models if line.understands(model)]
    launches = [NextLaunch(Launch(state.engine, commands[name]), exact=True) for name in servers]
    results = check_launches(runner, state, launches, devices=False, seconds=seconds)
    for name, checked in zip(servers, results, strict=True):
        late = [found("incomplete", "Its command was not checked in time.")]
        for each in late if checked.timed_out else launch_findings(checked):
            subject = f"{name} {each.subject or ''}".strip()
            yield updated(each, message=f"{name}: {each.message}", subject=subject)
    if others := {name: command for name, command in commands.items() if name not in servers}:
        looked = run_checks(runner, (), (), ((one, one.argv[0]) for one in others.values()))
        for name, one in others.items():
            if looked.program(one, one.argv[0]) is None:
                yield found("binary-missing", f"{name}: {one.argv[0]} is missing.", name)
