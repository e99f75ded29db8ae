"""The file of flags that a server's command names, such as vLLM's `--config`.

An arm leaves the file alone and gives its flags on the command line, which overrides the file. A
promotion writes them into the file, unless the command line has them already.
"""

import posixpath
from dataclasses import replace

from fleet.engines import flags
from fleet.engines.flags import FlagEdit
from fleet.service.editing.survey import names_read
from fleet.service.launch import Changes, Launch
from fleet.service.state import NextLaunch, ServiceState


def config_path(state: ServiceState, launch: Launch | None) -> str | None:
    """Where the host has the launch's file. None for one that lies in an image."""
    path = launch.settings.config if launch else None
    # The host hides the secrets only of a file that is named as YAML.
    if not (launch and path and path.endswith((".yaml", ".yml"))):
        return None
    folder = launch.command.cwd or state.definition.folder
    return posixpath.normpath(posixpath.join(folder, path))


def configured(state: ServiceState, one: NextLaunch) -> NextLaunch:
    """With what its file says. One in an image can only be read through the running server."""
    file, launch, running = state.engine.commandline.config_file, one.launch, state.running
    if not (file and launch):
        return one
    if (text := state.definition.files.get(config_path(state, launch) or "")) is not None:
        return replace(one, launch=launch.with_config(file.read(text)))
    if running and file.named(running.command.argv) == file.named(launch.command.argv):
        return replace(one, launch=launch.with_config(state.config))
    return one


def edited_config(state: ServiceState) -> str | None:
    """The running server's file, if that has been written since the server read it."""
    path = state.settings.config
    return path if path and state.files.rewritten(state.located(path)) else None


def in_config(state: ServiceState, changes: Changes) -> tuple[Changes, dict[str, str]]:
    """The changes that are left for the command, and the file with the others made."""
    config, launch = state.engine.commandline.config_file, state.next.launch
    path = config_path(state, launch)
    if not (config and launch and path and path in state.definition.files):
        return changes, {}
    # A script's variable may lead to another file, or put a flag on the command line.
    if names_read(state.definition) & changes.variables.keys():
        return changes, {}
    if config.named(launch.with_changes(changes).command.argv) != config.named(launch.command.argv):
        return changes, {}
    text, left = state.definition.files[path], []
    for edit in changes.edits:
        if not _on_the_command_line(launch, edit) and (edited := config.edited(text, edit)):
            text = edited
        else:
            left.append(edit)
    return replace(changes, edits=tuple(left)), {path: text}


def config_flags(state: ServiceState, changes: Changes) -> frozenset[str]:
    """The words that a promotion writes into the file, which no command line will show."""
    left = in_config(state, changes)[0].edits
    return frozenset(word for edit in changes.edits if edit not in left for word in edit.add)


def _on_the_command_line(launch: Launch, edit: FlagEdit) -> bool:
    argv = launch.command.argv
    return flags.edited(argv, [replace(edit, add=())]) != argv
