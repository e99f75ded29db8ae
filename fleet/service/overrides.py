"""How an arm's keys and flags change the service, in its place or beside it."""

from collections.abc import Mapping
from dataclasses import replace

from fleet.engines.commandline import Role
from fleet.engines.flags import FlagEdit, uses
from fleet.inventory.names import is_flag
from fleet.inventory.schema import Keys
from fleet.service.config_file import in_config
from fleet.service.definition import Definition
from fleet.service.editing.copies import private_copy
from fleet.service.editing.killers import without_killers
from fleet.service.editing.rewriting import rewrite
from fleet.service.editing.survey import names_read
from fleet.service.editing.text import CannotEdit
from fleet.service.http import is_loopback
from fleet.service.launch import Changes
from fleet.service.many_models import in_an_arms_presets, in_presets
from fleet.service.runtimes import arm_runner
from fleet.service.state import ServiceState

LOOPBACK = "127.0.0.1"
IMAGE = "IMAGE"
"""The key with which an arm names another image."""

_SETTINGS: tuple[Role, ...] = ("model", "context", "slots", "kv_type")


def changes_for(state: ServiceState, overrides: Mapping[str, str]) -> Changes:
    """Where nothing reads one of the usual keys, it stands for its flag."""
    line, keys, read = state.engine.commandline, state.service.keys, names_read(state.definition)
    roles = {getattr(keys, role): role for role in _SETTINGS}
    for role in _SETTINGS:
        # An engine that is set by variables takes a setting under its own name and the usual one.
        for name in [*line.role_variables(role, "")][:1]:
            roles |= {name: role, getattr(Keys(), role): role}
    variables: dict[str, str] = {}
    binary = image = None
    in_container = bool(state.next.launch and state.next.launch.container)
    edits: list[FlagEdit] = []
    for key, value in overrides.items():
        literal = key not in read and not line.reads_variable(key)
        if is_flag(key):
            edits.append(line.set_flag(key, value))
        elif meant := arm_runner(state).variable_changes(key, value):
            edits += meant.edits
            variables |= meant.variables
            image = meant.image or image
        elif key == IMAGE and in_container:
            image = value
            variables |= {key: value} if key in read else {}
        elif literal and key == keys.binary:
            binary = value
        elif literal and key in roles and (found := _set_role(state, roles[key], value)):
            edits += found
        elif key in roles and key not in read and (own := line.role_variables(roles[key], value)):
            variables = {**own, **variables}
        else:
            variables[key] = value
    for edit in [edit for edit in edits if _is_set_by_its_variable(state, edit)]:
        edits.remove(edit)
        variables = {edit.variable or "": edit.add[-1] if edit.add[1:] else "1", **variables}
    return Changes(variables, tuple(edits), binary, image)


def _is_set_by_its_variable(state: ServiceState, edit: FlagEdit) -> bool:
    """A flag would win over the engine's own variable, and leave that dead in the owner's file."""
    launch = state.next.launch
    if not (launch and edit.add and edit.variable in launch.command.env) or state.many_models:
        return False
    return not any(flag in edit.spellings for flag, _ in uses(launch.command.argv))


def changed(state: ServiceState, changes: Changes) -> Definition:
    """As production would be after a promotion."""
    changes, config = in_config(state, changes)
    definition = _rewritten(state, changes)
    return replace(definition, files={**definition.files, **config})


def _rewritten(state: ServiceState, changes: Changes) -> Definition:
    """The same launch, with every flag on the command line and any config file as it is."""
    changes, presets = in_presets(state, changes)
    definition = arm_runner(state).definition_with(changes.image)
    definition = rewrite(definition, state.engine, changes, state.next.launch)
    return replace(definition, files={**definition.files, **presets})


def in_place(state: ServiceState, changes: Changes, own: str) -> Definition:
    """A private copy of that, on production's own port and log, which is only for the sandbox."""
    changes, presets = _with_own_presets(state, changes, own)
    copy = private_copy(state.definition, _rewritten(state, changes), own)
    return replace(copy, files={**copy.files, **presets})


def beside(
    state: ServiceState, changes: Changes, port: int, own: str
) -> tuple[Definition, Changes]:
    """A private copy that runs on a spare loopback port with its own log, and all its changes."""
    changes, presets = _with_own_presets(state, changes, own)
    moved = _moved(state, changes, port, own)
    try:
        definition = _rewritten(state, moved)
    except CannotEdit:
        # A script that cannot be followed may still take its port from a variable.
        moved = replace(moved, edits=changes.edits, aside=())
        definition = _rewritten(state, moved)
    outputs = state.processes[state.pid].outputs if state.pid else ()
    logs = [path for path in (state.log, *outputs) if path and not path.startswith("/dev/")]
    # In a network of its own, the server keeps a port that has the same number as the host's.
    apart = not state.service.unit and state.container["network"] not in ("", "host")
    moves = {} if apart else {str(state.service.port): str(port)}
    copy = private_copy(state.definition, without_killers(definition), own, moves=moves, logs=logs)
    return replace(copy, files={**copy.files, **presets}), moved


def _with_own_presets(
    state: ServiceState, changes: Changes, own: str
) -> tuple[Changes, dict[str, str]]:
    rest, edited = in_an_arms_presets(state, changes)
    copies = {f"{own}/presets.ini": text for text in edited}
    pointing = tuple(edit for path in copies for edit in _set_role(state, "presets", path))
    return replace(rest, edits=(*rest.edits, *pointing), aside=pointing), copies


def _moved(state: ServiceState, changes: Changes, port: int, own: str) -> Changes:
    launch, keys, read = state.next.launch, state.service.keys, names_read(state.definition)
    settings = launch.settings if launch else state.settings
    container = launch.container if launch else None
    # A published port is moved outside the container, and the server keeps its own.
    published = bool(container and (container.mappings or state.has_own_address))
    if container and not published and container.network != "host":
        raise CannotEdit(
            "its container publishes no port of its own, so an arm could not be reached",
            "Publish the server's port on 127.0.0.1.",
        )
    exposed = not published and not is_loopback(settings.bind)
    variables = {
        name: LOOPBACK for name, v in state.values.items() if exposed and v == settings.bind
    }
    variables |= changes.variables
    edits = list(changes.edits)
    if keys.port in read:
        variables[keys.port] = str(port)
    if not published:
        edits += _set_role(state, "port", str(port))
        variables |= state.engine.commandline.role_variables("port", str(port))
        edits += _set_role(state, "bind", LOOPBACK) if exposed else ()
    if keys.log in read:
        variables[keys.log] = f"{own}/server.log"
    if settings.log:
        logging = _set_role(state, "log", f"{own}/server.log")
        # A script may throw the server's other output away. A container has no such folder.
        to_file = state.next.isolated and container is None
        edits += logging if to_file else (replace(edit, add=()) for edit in logging)
    aside = (*changes.aside, *edits[len(changes.edits) :])
    return replace(changes, variables=variables, edits=tuple(edits), aside=aside)


def _set_role(state: ServiceState, role: Role, value: str) -> tuple[FlagEdit, ...]:
    launch = state.next.launch
    return state.engine.commandline.set_role(role, value, launch.command.argv if launch else ())
