"""Whether each of an arm's keys has an effect, as trial starts with and without it show."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import replace

from fleet.engines.flags import uses
from fleet.host.scripts import ScriptRunner
from fleet.records.audit import Finding
from fleet.service.capture import SANDBOX_FOLDER, follow
from fleet.service.editing.effects import acts_beside_the_command
from fleet.service.editing.survey import names_read, whole_code
from fleet.service.editing.text import CannotEdit
from fleet.service.findings import caution, refusal
from fleet.service.launch import Changes, Launch, portable
from fleet.service.overrides import in_place
from fleet.service.state import NextLaunch, ServiceState

_UNDERSTOOD = "Set the variable from which the script builds its command, or give the flag."


def key_findings(
    runner: ScriptRunner, state: ServiceState, changes: Changes, changed: NextLaunch
) -> Iterator[Finding]:
    """`changed` is the launch with all the changes. A key may repeat production's own value."""
    line, launch = state.engine.commandline, changed.launch
    read = names_read(state.definition)
    # A variable of a Compose file may reach a flag, the image and the container's environment.
    elsewhere = {changes.image, *(word for edit in changes.edits for word in edit.add)}
    elsewhere = elsewhere if launch and launch.container else set()
    keys = {
        key: value
        for key, value in changes.variables.items()
        if value not in elsewhere and not _is_productions(state, key, value)
    }
    own = [key for key in keys if line.reads_variable(key) and key not in read]
    if launch:
        yield from (found for key in own for found in _overridden(launch, key, keys[key], changed))
    others = [key for key in keys if key not in own]
    if launch and changed.exact:
        doubtful = [key for key in others if not _is_seen(state, launch, key, changes)]
        idle = _idle(runner, state, changes, doubtful)
    else:
        listed = " ".join((*(state.service.flags or ()), *state.service.keys.model_dump().values()))
        idle = [key for key in others if key not in (*read, *re.findall(r"\w+", listed))]
    for key in idle:
        if key not in read:
            yield _unread(state, key)
        elif line.reads_variable(key) and launch and launch.command.env.get(key) == keys[key]:
            yield from _overridden(launch, key, keys[key], changed)
        elif acts_beside_the_command(state.definition, state.engine, key):
            yield caution("arm-key", f"{key} changes nothing in the server's own command")
        else:
            yield refusal("arm-key", f"{key}={keys[key]} does not reach the server", _UNDERSTOOD)


def unknown_to_the_build(changes: Changes, known: frozenset[str]) -> Iterator[Finding]:
    """`known` are the variables in llama-server's help, which leaves out their negations."""
    for key in changes.variables if known else ():
        if key.startswith("LLAMA_ARG_") and known.isdisjoint((key, key.replace("_NO_", "_", 1))):
            near = difflib.get_close_matches(key, known, n=1, cutoff=0.85)
            fix = f"Did you mean {near[0]}?" if near else "See its --help."
            yield refusal("arm-key", f"this build does not read {key}", fix)


def _is_productions(state: ServiceState, key: str, value: str) -> bool:
    launch = state.next.launch
    given = {**state.values, **(launch.command.env if launch else {})}
    if key in given:
        return given[key] == value
    written = rf"""(\b{key}=|\$\{{{key}:?[-=])["']?{re.escape(value)}(["'}}\s;]|$)"""
    return re.search(written, whole_code(state.definition)) is not None


def _is_seen(state: ServiceState, launch: Launch, key: str, changes: Changes) -> bool:
    """Its value is a word that production's command lacks, and that no other change gives."""
    value, before = changes.variables[key], state.next.launch
    others = [v for name, v in changes.variables.items() if name != key]
    others += [word for edit in changes.edits for word in edit.add]
    is_new = before is not None and value in launch.argv and value not in before.argv
    return is_new and value not in others and key in names_read(state.definition)


def _idle(
    runner: ScriptRunner, state: ServiceState, changes: Changes, keys: list[str]
) -> list[str]:
    """Those of the keys without which the server would be started just the same."""
    if not keys:
        return []
    fewer = ({name: v for name, v in changes.variables.items() if name != key} for key in keys)
    trials = [changes, *(replace(changes, variables=variables) for variables in fewer)]
    try:
        copies = [(in_place(state, trial, SANDBOX_FOLDER), trial) for trial in trials]
    except CannotEdit:
        return []
    whole, *without = (_started(one) for one in follow(runner, state, copies))
    return [key for key, one in zip(keys, without, strict=True) if whole and _same(whole, one, key)]


def _started(one: NextLaunch) -> Launch | None:
    return one.launch if one.exact else None


def _same(one: Launch, other: Launch | None, key: str) -> bool:
    def given(launch: Launch) -> tuple[object, ...]:
        reads, command = launch.engine.commandline.reads_variable, launch.command
        variables = {name: v for name, v in command.env.items() if reads(name) and name != key}
        return launch.wrappers, portable(launch.engine, command.argv), command.cwd, variables

    return other is not None and given(one) == given(other)


def _overridden(launch: Launch, key: str, value: str, changed: NextLaunch) -> Iterator[Finding]:
    """About a variable that the server reads itself."""
    line = launch.engine.commandline
    if changed.exact and value not in launch.command.env.get(key, ""):
        yield refusal("arm-key", f"{key}={value} does not reach the server", _UNDERSTOOD)
    for flag, given in uses(launch.command.argv):
        if line.set_flag(flag, given or "").variable == key and given not in (None, value):
            message = f"{key} has no effect, because the command has {flag}"
            yield refusal("arm-key", message, f"Give the arm {flag}={value}.")


def _unread(state: ServiceState, key: str) -> Finding:
    usual = state.service.keys.model_dump().values()
    names = {name.upper(): name for name in (*names_read(state.definition), *usual)}
    near = difflib.get_close_matches(key.upper(), names, n=1, cutoff=0.75)
    fix = f"Did you mean {names[near[0]]}?" if near else _UNDERSTOOD
    return refusal("arm-key", f"neither the script nor the server reads {key}", fix)
