"""One model of a router or of Ollama: choosing it, and seeing and changing its own settings."""

from collections.abc import Iterator
from dataclasses import replace

from fleet.engines import flags
from fleet.engines.api import ListedModel
from fleet.errors import BadInput, Refused
from fleet.records.audit import Finding
from fleet.service.editing import CannotEdit
from fleet.service.findings import caution, refusal
from fleet.service.launch import Changes, Launch
from fleet.service.state import NextLaunch, ServiceState

_NAMED = 12


def chosen_model(state: ServiceState, name: str | None) -> ListedModel | None:
    """By default the inventory's, else the only one that is loaded, else the only one there is."""
    if not state.many_models:
        if name and name not in (state.served.model, state.known_settings.model):
            raise BadInput(
                "--model chooses among the models of a router or of Ollama, and this has one.",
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


def presets_path(state: ServiceState) -> str | None:
    path = state.known_settings.presets if state.many_models else None
    return path and state.located(path)


def in_presets(state: ServiceState, changes: Changes) -> tuple[Changes, dict[str, str]]:
    """The changes that are left for the command, and the presets file with the others made."""
    presets, launch, path = state.engine.commandline.presets, state.next.launch, presets_path(state)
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
    try:
        return rest, {path: presets.edited(state.definition.files[path], state.model.name, own)}
    except BadInput as error:
        raise CannotEdit(error.message, fix=error.fix) from error


def of_the_model(state: ServiceState, one: NextLaunch, changes: Changes) -> NextLaunch:
    """A launch as the chosen model gets it. Its own arguments are those that the router lists."""
    model, presets = state.model, state.engine.commandline.presets
    if model is None or one.launch is None:
        return one
    launch: Launch = replace(one.launch, model_file=model.path)
    if presets:
        own = flags.edited(model.arguments, changes.edits)
        launch = replace(one.launch, command=presets.combined(one.launch.command, own))
    return replace(one, launch=launch)


def model_findings(state: ServiceState) -> Iterator[Finding]:
    if (path := presets_path(state)) and state.files.rewritten(path):
        yield refusal(
            "argv-drift",
            f"{path} has changed since the router read it, so it might not come back as it is.",
            "Restart it yourself if that is meant.",
        )
    if state.model and not state.model.resident:
        message = f"{state.model.name} is not loaded, so there is no baseline to compare with."
        yield caution("unchecked", message)


def unbounded_findings(state: ServiceState) -> Iterator[Finding]:
    """For arms that would run beside production."""
    if len(state.models) > 1:
        message = "Production may load another model at any time, so no room beside it is sure."
        yield refusal("no-fit", message, "Leave out --no-outage.")


def reach_findings(state: ServiceState, changes: Changes) -> Iterator[Finding]:
    """A change outside the model's own section is a change to models that were not measured."""
    if state.model and len(state.models) > 1:
        rest, _ = in_presets(state, changes)
        names = (*(flag for edit in rest.edits for flag in edit.add[:1]), *rest.variables)
        if names:
            message = f"{', '.join(names)} will hold for every model, not just {state.model.name}"
            yield caution("arm-key", message)
