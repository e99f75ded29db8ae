"""Pre-flight's rules about one arm. Each is a pure function of the facts."""

import difflib
from collections.abc import Iterator

from fleet.checks.rights import Concern
from fleet.engines.flags import uses
from fleet.host.gpus import Gpu
from fleet.host.gpus.masks import MASKS, apply_masks
from fleet.host.gpus.values import IDLE_MIB
from fleet.jobs.census.host_rules import launch_problems
from fleet.jobs.census.inspection import Inspected
from fleet.jobs.census.recipe import Recipe
from fleet.service.http import is_loopback, local_url
from fleet.service.surroundings import Surroundings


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
    yield from _lost_keys(recipe, production, arm)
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
        yield "it will write to production's log file" + ", of which a copy is kept" * bool(
            recipe.log
        )
    if arm.gate.method == "help":
        yield "this binary cannot check a command, so only its flags' names were checked"


def arm_url(arm: Inspected) -> str:
    return local_url(arm.settings.bind, arm.trial.port or 0)


def gpus_of(
    recipe: Recipe, around: Surroundings, production: Inspected, arm: Inspected
) -> tuple[Gpu, ...]:
    """Production's, unless the arm has a mask of its own. A build for the CPU has none."""
    if arm.command and _masks(arm) != _masks(production):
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
    if not ours or theirs is None or (theirs and _masks(arm) != _masks(production)):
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
    own = {gpu.index for gpu in gpus_of(recipe, around, production, production)}
    for gpu in _within_reach(recipe, around, production, arm):
        free = gpu.processes == () and gpu.used_mib is not None and gpu.used_mib < IDLE_MIB
        if gpu.index not in own and not free:
            yield Concern(
                f"it could use GPU {gpu.index}, which is not production's and not idle",
                "Keep it off that card with CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES.",
            )


def _within_reach(
    recipe: Recipe, around: Surroundings, production: Inspected, arm: Inspected
) -> Iterator[Gpu]:
    """Where it chooses its cards as production does, it gets the same ones."""
    placing = recipe.engine.commandline.placing_flags
    ours, theirs = ([u for u in uses(one.argv) if u[0] in placing] for one in (production, arm))
    # An arm runs outside production's cgroup, so the unit's DeviceAllow= does not hold it.
    confined = around.service.unit.get("confined")
    if arm.command and (confined or ours != theirs or _masks(arm) != _masks(production)):
        masked = apply_masks(around.gpus.gpus, arm.command.env)
        yield from (gpu for gpu in masked if gpu.visible is not False)


def _masks(launch: Inspected) -> list[str | None]:
    return [launch.command.env.get(mask) if launch.command else None for mask in MASKS]


def _lost_keys(recipe: Recipe, production: Inspected, arm: Inspected) -> Iterator[Concern]:
    """Otherwise production's shape would be measured under the arm's name."""
    if not (arm.captured.command and production.command):
        return
    variables = recipe.changes(arm.trial.overrides).variables
    before, after = _by_role(production), _by_role(arm)
    for role, now in after.items():
        key = getattr(recipe.service.keys, role)
        value = variables.get(key)
        changed = value not in (None, recipe.facts.values.get(key), *map(str, now))
        # A script may take the context for one slot, and multiply it.
        changed &= role != "context" or value != str(arm.settings.shape.context_per_slot)
        if changed and now == before[role]:
            yield Concern(
                f"{key}={value} does not reach the server",
                "Set the variable from which the script builds its command, or correct `keys`.",
            )


def _by_role(launch: Inspected) -> dict[str, tuple[object, ...]]:
    settings, shape = launch.settings, launch.settings.shape
    whole = (shape.context_per_slot or 0) * (shape.slots or 1)
    return {
        "binary": launch.argv[:1],
        "model": (settings.model,),
        "context": (whole,) if not shape.shared_pool else (shape.context_per_slot,),
        "slots": (shape.slots,),
        "kv_type": (settings.kv_type,),
    }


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
