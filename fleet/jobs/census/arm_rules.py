"""Pre-flight's rules about measuring, and about each arm."""

from collections.abc import Iterator

from fleet.capacity.free_gpus import is_unused
from fleet.checks.gate import CheckedLaunch, launch_findings, not_checked, unseen_launch
from fleet.checks.keys import key_findings, unknown_to_the_build
from fleet.checks.losses import lost_flags, lost_protections
from fleet.engines.flags import dashed, uses
from fleet.host.gpus import Gpu
from fleet.host.gpus.masks import MASKS
from fleet.jobs.census.arms import Candidate
from fleet.records.audit import Finding
from fleet.service.findings import caution, refusal
from fleet.service.http import is_loopback
from fleet.service.launch import Changes
from fleet.service.overrides import changes_for
from fleet.service.runtimes import arm_runner
from fleet.service.state import ServiceState
from fleet.service.target import Target

SAME_AS_PRODUCTION = "it changes nothing, so it is the same as production"


def arm_findings(
    target: Target,
    state: ServiceState,
    production: CheckedLaunch,
    arm: CheckedLaunch,
    own: Changes,
    port: int,
) -> Iterator[Finding]:
    """`own` are the changes that the operator asked for, and `port` is the spare one."""
    keys = state.service.keys
    for key in own.variables.keys() & {keys.port, keys.log, state.service.env_file_var}:
        yield refusal(
            "arm-key", f"it sets {key}, which the census sets itself", "Take that key out."
        )
    yield from (unseen := list(unseen_launch(state, arm.next)))
    if unseen:
        return
    yield from launch_findings(arm)
    yield from _placement(state, arm, port)
    yield from change_findings(target, state, production, arm, own)
    if arm.next.exact and production.command:
        yield from _losses(production, arm, own)


def change_findings(
    target: Target, state: ServiceState, production: CheckedLaunch, arm: CheckedLaunch, own: Changes
) -> Iterator[Finding]:
    """Whether each of the changes takes effect, and on GPUs that the service may use."""
    yield from key_findings(target, state, own, arm.next)
    yield from unknown_to_the_build(own, arm.gate.variables)
    if arm.gate.borrowed and arm.argv[0] not in production.argv:
        yield refusal("arm-libraries", arm.gate.borrowed)
    yield from _flags_passed_on(arm, own)
    yield from _devices(production, arm)
    yield from _other_gpus(target, state, production, arm)
    for why in set(not_checked(arm)) - set(not_checked(production)):
        yield caution("unchecked", why)
    if arm.gate.method == "help":
        message = "this binary cannot check a command, so only its flags' names were checked"
        yield caution("unchecked", message)


def unchanged(
    state: ServiceState, production: CheckedLaunch, arm: CheckedLaunch, written: Candidate
) -> Iterator[Finding]:
    """Warn of an arm that equals production, such as a bare `--arm q4_0`."""
    own = changes_for(state, written.overrides)
    if any(state.values.get(key) != value for key, value in own.variables.items()):
        return
    if written.overrides and arm.portable != production.portable:
        return
    types = (state.engine.commandline.full_kv_type, *state.engine.memory.smaller_kv_types)
    meant = written.name in types and written.name != production.settings.kv_type
    hint = f". Did you mean '{written.name} {state.service.keys.kv_type}={written.name}'?"
    yield caution("arm-same", SAME_AS_PRODUCTION + hint if meant else SAME_AS_PRODUCTION)


def gpus_of(state: ServiceState, production: CheckedLaunch, arm: CheckedLaunch) -> tuple[Gpu, ...]:
    """Production's, unless the arm has a mask of its own. A build for the CPU has none."""
    if _masks(arm) != _masks(production):
        return _visible(state, arm)
    cpu_only = arm.gate.devices == () and production.gate.devices == ()
    env = production.command.env if production.command else state.values
    return state.gpus(None if cpu_only else env)


def _losses(production: CheckedLaunch, arm: CheckedLaunch, own: Changes) -> Iterator[Finding]:
    old, new = production.next.launch, arm.next.launch
    if old and new and (flags := lost_flags(old, new, own)):
        yield caution("arm-loses", f"it loses production's {', '.join(flags)}")
    for what in lost_protections(old, new) if old and new else ():
        yield caution("arm-loses", f"it goes without {what}, so `promote` needs --allow-open")


def _placement(state: ServiceState, arm: CheckedLaunch, port: int) -> Iterator[Finding]:
    if arm.settings.port != port:
        yield refusal(
            "arm-port",
            f"it would not listen on a spare port: {state.service.keys.port} does not move it",
            "Name the variable that sets the port under `keys`, and check `env_file`.",
        )
    if arm.settings.bind and not is_loopback(arm.settings.bind):
        yield caution("arm-port", f"it will listen on {arm.settings.bind}, which cannot be changed")


def _flags_passed_on(arm: CheckedLaunch, own: Changes) -> Iterator[Finding]:
    given = {dashed(flag): value for flag, value in uses(arm.argv)}
    for edit in own.edits:
        values = [given[flag] for flag in map(dashed, edit.aliases) if flag in given]
        arrived = set(edit.add) <= set(arm.argv) or (edit.add[1:] or (None,))[0] in values
        if not (arrived or edit.after):
            yield refusal(
                "arm-flag",
                f"the script does not pass {edit.add[0]} on to the server",
                'Set a variable that the script reads, or end its command with "$@".',
            )


def _devices(production: CheckedLaunch, arm: CheckedLaunch) -> Iterator[Finding]:
    ours, theirs = production.gate.devices, arm.gate.devices
    if not ours or theirs is None or (theirs and _masks(arm) != _masks(production)):
        return
    seen = [device.description for device in theirs]
    # Two backends may name one card differently, but they agree on roughly its size.
    sizes = [device.total_mib for device in theirs if device.total_mib]
    for device in ours:
        alike = any(abs(size - (device.total_mib or 0)) < size / 10 for size in sizes)
        if device.description not in seen and not alike:
            yield refusal(
                "arm-gpu",
                f"{arm.argv[0]} does not see {device.description}, which production uses",
                f"It lists {', '.join(seen) or 'no GPU'}. Check its backend and its libraries.",
            )
            return


def _other_gpus(
    target: Target, state: ServiceState, production: CheckedLaunch, arm: CheckedLaunch
) -> Iterator[Finding]:
    """Refuse an arm that could use a busy or faulty GPU that is not production's."""
    placing = state.engine.commandline.placing_flags
    ours, theirs = ([u for u in uses(one.argv) if u[0] in placing] for one in (production, arm))
    confined, held = "confined" in state.details, arm_runner(state).starts_arms(target)
    if confined and held:
        return
    own = {gpu.index for gpu in gpus_of(state, production, production)}
    differs = confined or ours != theirs or _masks(arm) != _masks(production)
    for gpu in _visible(state, arm) if differs else ():
        if gpu.index not in own and (gpu.fault or not is_unused(gpu)):
            yield refusal(
                "arm-gpu",
                f"it could use GPU {gpu.index}, which is not production's, and is busy or faulty",
                "Keep it off that card with CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES.",
            )


def _visible(state: ServiceState, launch: CheckedLaunch) -> tuple[Gpu, ...]:
    return state.visible_gpus(launch.command.env) if launch.command else ()


def _masks(launch: CheckedLaunch) -> list[str | None]:
    return [launch.command.env.get(mask) if launch.command else None for mask in MASKS]
