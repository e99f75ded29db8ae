"""One model of a router, Ollama or llama-swap: choosing it, and its own settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from fleet.engines import flags
from fleet.engines.api import ListedModel
from fleet.engines.model_commands import CommandPerModel, ModelsFile
from fleet.errors import BadInput, Refused
from fleet.records.audit import Finding
from fleet.service.editing.survey import names_read
from fleet.service.editing.text import CannotEdit
from fleet.service.findings import caution, refusal
from fleet.service.launch import Changes, Launch
from fleet.service.state import NextLaunch, ServiceState

_NAMED = 12


def chosen_model(state: ServiceState, name: str | None) -> ListedModel | None:
    """By default the inventory's, else the only one that is loaded, else the only one there is."""
    if not state.many_models:
        if name and name not in (state.served.model, state.known_settings.model):
            raise BadInput(
                "--model chooses among the models of a server of many, and this has one.",
                "To measure another model, give an arm MODEL=PATH.",
            )
        return None
    if not state.models:
        raise Refused(
            "The server lists no model, so there is none to measure.",
            "Start it, and check it with `fleet audit`.",
        )
    names = [model.name for model in state.models]
    listed = ", ".join(names[:_NAMED]) + (", …" if len(names) > _NAMED else "")
    if name := name or state.service.model:
        for model in state.models:
            if model.is_named(name):
                return model
        raise BadInput(f"The server has no model {name!r}.", f"Choose from {listed}.")
    loaded = [model for model in state.models if model.resident]
    if len(candidates := loaded or state.models) == 1:
        return candidates[0]
    raise BadInput(f"{len(loaded)} of its models are loaded.", f"Give --model, one of {listed}.")


def require_own_command(state: ServiceState, model: ListedModel) -> None:
    """Behind a proxy, an arm is a change to the model's command, so that must be understood."""
    line = state.engine.commandline
    if not isinstance(line, CommandPerModel):
        return
    for problem in state.model_problems:
        if problem.code == "config-unreadable":
            raise Refused(problem.message, "Correct that file on the host.")
    if state.models_file is None:
        raise Refused(
            f"{state.engine.title}'s models are in no one file that can be read on the host.",
            "fleet changes a model only in the file of -config, outside any container.",
        )
    if model.name not in {each.name for each in state.configured_models}:
        raise Refused(f"{state.presets_path} has no model {model.name} any more.")
    if not line.understands(model):
        raise Refused(
            f"The cmd of {model.name} does not begin with llama-server.",
            "fleet measures and changes only such models of a proxy.",
        )


def in_presets(state: ServiceState, changes: Changes) -> tuple[Changes, dict[str, str]]:
    """The changes that are left for the command, and the presets file with the others made."""
    line, launch, path = state.engine.commandline, state.next.launch, state.presets_path
    if isinstance(line, CommandPerModel) and state.model and path and (file := state.models_file):
        rest, file, variables = _in_command(state, line, state.model, file, changes)
        with _as_an_edit():
            return rest, {path: line.with_variables(file, state.model.name, variables)}
    presets = line.presets
    if not (presets and launch and state.model):
        return changes, {}
    own = [edit for edit in changes.edits if path and presets.takes(edit, launch.command)]
    rest = replace(changes, edits=tuple(edit for edit in changes.edits if edit not in own))
    if launch.with_changes(rest).settings.model != launch.settings.model:
        fix = "Add the file as a model of its own, and measure that with --model."
        raise CannotEdit("a router that is given a model is a router no more", fix=fix)
    if not (own and path):
        return changes, {}
    if launch.container or path not in state.definition.files:
        why = "is inside a container" if launch.container else "cannot be read, or is over 256 KiB"
        raise CannotEdit(f"the presets file {path} {why}")
    with _as_an_edit():
        return rest, {path: presets.edited(state.definition.files[path], state.model.name, own)}


def in_an_arms_presets(state: ServiceState, changes: Changes) -> tuple[Changes, list[str]]:
    """As `in_presets`, with the text of the arm's own file if it needs one."""
    line = state.engine.commandline
    if isinstance(line, CommandPerModel) and state.model and (file := state.models_file):
        rest, file, variables = _in_command(state, line, state.model, file, changes)
        return rest, [line.for_an_arm(file, state.model.name, variables)]
    rest, edited = in_presets(state, changes)
    return rest, list(edited.values())


def _in_command(
    state: ServiceState,
    line: CommandPerModel,
    model: ListedModel,
    file: ModelsFile,
    changes: Changes,
) -> tuple[Changes, ModelsFile, dict[str, str]]:
    """What is left for the proxy, the file with the model's command changed, and its variables."""
    own = [edit for edit in changes.edits if not line.is_the_proxys(edit)]
    scripts = names_read(state.definition)
    variables = {
        name: value
        for name, value in changes.variables.items()
        if name in model.env or (line.reads_variable(name) and name not in scripts)
    }
    rest = replace(
        changes,
        variables={name: v for name, v in changes.variables.items() if name not in variables},
        edits=tuple(edit for edit in changes.edits if edit not in own),
        binary=None,
    )
    with _as_an_edit():
        text = line.with_command(file, model.name, own, changes.binary)
    return rest, replace(file, text=text), variables


@contextmanager
def _as_an_edit() -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise CannotEdit(error.message, fix=error.fix) from error


def of_the_model(state: ServiceState, one: NextLaunch, changes: Changes) -> NextLaunch:
    """A launch as the chosen model gets it. Its own arguments are those that the router lists."""
    model, line = state.model, state.engine.commandline
    if model is None or one.launch is None:
        return one
    if isinstance(line, CommandPerModel):
        edits = (edit for edit in changes.edits if not line.is_the_proxys(edit))
        argv = flags.edited((changes.binary or model.arguments[0], *model.arguments[1:]), edits)
        model = replace(model, arguments=argv, env={**model.env, **changes.variables})
        command = line.as_served(one.launch.command, model)
        return replace(one, launch=replace(one.launch, command=command))
    launch: Launch = replace(one.launch, model_file=model.path)
    if presets := line.presets:
        own = flags.edited(model.arguments, changes.edits)
        launch = replace(one.launch, command=presets.combined(one.launch.command, own))
    return replace(one, launch=launch)


def model_findings(state: ServiceState) -> Iterator[Finding]:
    if (path := state.presets_path) and state.files.rewritten(path):
        yield refusal(
            "argv-drift",
            f"{path} has changed since the server started, so it might not come back as it is.",
            "Restart it yourself if that is meant.",
        )
    if state.model and not state.model.resident:
        message = f"{state.model.name} is not loaded, so there is no baseline to compare with."
        yield caution("unchecked", message)


def unbounded_findings(state: ServiceState) -> Iterator[Finding]:
    """For arms that would run beside production."""
    # Two proxies would also give their models the same ports.
    if len(state.models) > 1 or state.api.loads_when_asked:
        message = "Production may load another model at any time, so no room beside it is sure."
        yield refusal("no-fit", message, "Leave out --no-outage.")


def reach_findings(state: ServiceState, changes: Changes) -> Iterator[Finding]:
    """A change outside the model's own section is a change to models that were not measured."""
    if state.model and len(state.models) > 1:
        rest, _ = in_an_arms_presets(state, changes)
        names = (*(flag for edit in rest.edits for flag in edit.add[:1]), *rest.variables)
        if names:
            message = f"{', '.join(names)} will hold for every model, not just {state.model.name}"
            yield caution("arm-key", message)
