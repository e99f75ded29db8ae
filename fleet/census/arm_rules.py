"""Pre-flight's rules about one arm. Each is a pure function of the facts."""

import difflib
from collections.abc import Iterator

from fleet.census.host_rules import launch_problems
from fleet.census.inspection import Inspected
from fleet.census.recipe import Recipe
from fleet.host.gpus import Gpu
from fleet.host.gpus.masks import MASKS, apply_masks
from fleet.host.http import is_loopback, local_url
from fleet.host.rights import Concern
from fleet.host.surroundings import Surroundings

_IDLE_MIB = 1024
"""A card with no listed process that holds more than this is somebody's."""


def arm_problems(
    recipe: Recipe, around: Surroundings, production: Inspected, arm: Inspected
) -> Iterator[Concern]:
    keys = recipe.service.keys
    for key in arm.trial.overrides.keys() & {keys.port, keys.log, recipe.service.env_file_var}:
        yield Concern(f"it sets {key}, which the census sets itself", "Take that key out.")
    for key in _unread(recipe, arm):
        if near := _nearest(recipe, key):
            yield Concern(f"the script never reads {key}: a likely typo", f"Did you mean {near}?")
    yield from launch_problems(arm)
    if arm.command is None:
        return
    if arm.gate.borrowed and arm.argv[0] not in production.argv:
        yield Concern(arm.gate.borrowed)
    yield from _placement(recipe, arm)
    yield from _devices(production, arm)
    yield from _other_gpus(recipe, around, production, arm)


def arm_warnings(recipe: Recipe, production: Inspected, arm: Inspected) -> Iterator[str]:
    unread = list(_unread(recipe, arm))
    for key in unread:
        if not _nearest(recipe, key):
            yield f"the script never reads {key}: a likely typo"
    if arm.command is None:
        return
    if not unread:
        yield from _without_effect(recipe, production, arm)
    if arm.settings.bind and not is_loopback(arm.settings.bind):
        yield f"it will listen on {arm.settings.bind}, because no variable sets the address"
    if arm.settings.log and arm.settings.log == production.settings.log:
        yield "it will write to production's log file, of which a copy is kept"
    if arm.gate.method == "help":
        yield "this binary cannot check a command, so only its flags' names were checked"


def arm_url(arm: Inspected) -> str:
    return local_url(arm.settings.bind, arm.trial.port or 0)


def gpus_of(
    recipe: Recipe, around: Surroundings, production: Inspected, arm: Inspected
) -> tuple[Gpu, ...]:
    """Production's, unless the arm has a mask of its own. A build for the CPU has none."""
    if arm.command and any(mask in arm.trial.overrides for mask in MASKS):
        masked = apply_masks(around.gpus.gpus, arm.command.env)
        return tuple(gpu for gpu in masked if gpu.visible is not False)
    cpu_only = arm.gate.devices == () and production.gate.devices == ()
    env = production.command.env if production.command else around.service.values
    return around.production_gpus(recipe.service.gpus, None if cpu_only else env)


def _unread(recipe: Recipe, arm: Inspected) -> Iterator[str]:
    keys = recipe.service.keys
    for key in recipe.changes(arm.trial.overrides).variables:
        known = key in recipe.facts.names_read or recipe.engine.commandline.reads_variable(key)
        if not known and key not in (keys.port, keys.log):
            yield key


def _nearest(recipe: Recipe, key: str) -> str | None:
    usual = recipe.service.keys.model_dump().values() if recipe.direct else ()
    names = {name.upper(): name for name in (*recipe.facts.names_read, *usual)}
    near = difflib.get_close_matches(key.upper(), names, n=1, cutoff=0.75)
    return names[near[0]] if near else None


def _placement(recipe: Recipe, arm: Inspected) -> Iterator[Concern]:
    if arm.settings.port != arm.trial.port:
        yield Concern(
            f"it would not listen on a spare port: {recipe.service.keys.port} does not move it",
            "Name the variable that sets the port under `keys`, and check `env_file`.",
        )
    added = arm.trial.launch.add
    if added and not set(added) <= set(arm.argv):
        yield Concern(
            f"the script does not pass {added[0]} on to the server",
            'Set a variable that the script reads, or end its command with "$@".',
        )


def _devices(production: Inspected, arm: Inspected) -> Iterator[Concern]:
    ours, theirs = production.gate.devices, arm.gate.devices
    if not ours or theirs is None or (theirs and arm.trial.overrides.keys() & set(MASKS)):
        return
    seen = [device.description for device in theirs]
    # Two backends may name one card differently, but they agree on roughly its size.
    sizes = [device.total_mib for device in theirs if device.total_mib]
    for device in ours:
        alike = any(abs(size - (device.total_mib or 0)) < size / 10 for size in sizes)
        if device.description not in seen and not alike:
            yield Concern(
                f"{arm.argv[0]} does not see {device.description}, which production uses",
                f"It lists {', '.join(seen) or 'no GPU'}. Check its backend and its libraries.",
            )
            return


def _other_gpus(
    recipe: Recipe, around: Surroundings, production: Inspected, arm: Inspected
) -> Iterator[Concern]:
    if not arm.trial.overrides.keys() & set(MASKS):
        return
    indexes = {gpu.index for gpu in gpus_of(recipe, around, production, production)}
    for gpu in gpus_of(recipe, around, production, arm):
        free = gpu.processes == () and gpu.used_mib is not None and gpu.used_mib < _IDLE_MIB
        if gpu.index not in indexes and not free:
            yield Concern(f"it would use GPU {gpu.index}, which is not production's and not idle")


def _without_effect(recipe: Recipe, production: Inspected, arm: Inspected) -> Iterator[str]:
    """A script may read a key and then overwrite it."""
    if not arm.captured.command or not production.command:
        return
    variables = recipe.changes(arm.trial.overrides).variables
    changed = [key for key, value in variables.items() if recipe.facts.values.get(key) != value]
    if not changed or any(map(recipe.engine.commandline.reads_variable, changed)):
        return
    own = (str(arm.settings.port), arm.settings.log, arm.settings.bind)
    new = [w for w in arm.argv if w not in production.argv and w.rpartition("=")[2] not in own]
    if (
        not new
        and len(arm.argv) == len(production.argv)
        and arm.settings.shape == production.settings.shape
    ):
        yield f"{', '.join(changed)} changes nothing in the command that the script runs"
