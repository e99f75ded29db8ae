"""Pre-flight's rules about measuring on this host. Each is a pure function of the facts."""

import re
from collections.abc import Iterator

from fleet.errors import Refused
from fleet.measure.sharing import is_contention
from fleet.records.audit import Finding
from fleet.service.capture import SANDBOX_FOLDER
from fleet.service.editing.effects import side_effects
from fleet.service.editing.killers import KILLERS
from fleet.service.editing.survey import programs_called
from fleet.service.findings import caution, refusal
from fleet.service.runtimes import arm_runner
from fleet.service.state import ServiceState
from fleet.service.target import Target

_ENDS = "ends or controls processes with"
_FINDER = re.compile(r"(?m)^[^#\n]*?(?<![\w.$-])(pgrep|pidof|ps) ")


def measuring_findings(target: Target, state: ServiceState) -> Iterator[Finding]:
    yield from (lacking := list(arm_runner(state).findings(target)))
    explained = state.obstacles or any(each.severity == "critical" for each in lacking)
    if state.unseen and not explained:
        yield refusal(
            "weak-guard",
            f"{target.account.user} cannot read {state.unseen}, which arms need.",
            "Use an account that can have the system guard.",
        )
    yield from _scripts(state)
    yield from _gpus(state)
    yield from _pausing(target, state)
    yield from _load(state)


def refuse_ranks(name: str, hosts: int) -> None:
    if hosts > 1:
        raise Refused(
            f"{name} spans {hosts} hosts, and a census stops, measures and restores only one.",
            "Nothing was changed. Try a shape with `fleet plan --nodes`, and apply it with "
            "`fleet serve`, which goes back if it fails.",
        )


def _scripts(state: ServiceState) -> Iterator[Finding]:
    effects = side_effects(state.definition, SANDBOX_FOLDER)
    code = "\n".join((*state.definition.files.values(), *state.definition.words))
    if f"{_ENDS} kill" in effects and (finder := _FINDER.search(code)):
        yield refusal(
            "script",
            f"The script may kill what {finder[1]} finds, and an arm would end other servers.",
            "Use pkill, which does nothing in an arm, or leave stopping to the service.",
        )
    for word in sorted(programs_called(state.definition) - {"pgrep", "pidof"}):
        if word in KILLERS:
            message = f"The script calls {word}. An arm's call does nothing, but production's runs."
            yield caution("script", message)
        elif not (word in ("docker", "podman") and _runs_its_container(state)):
            yield refusal(
                "script",
                f"The script hands its server to {word}, where an arm could not be ended safely.",
                "Run it in the foreground; for a container, a unit with an attached `run`.",
            )


def _runs_its_container(state: ServiceState) -> bool:
    """The window then runs an arm's container itself, with no script."""
    launch = state.next.launch if state.next.exact else None
    return bool(state.container and launch and launch.container)


def _gpus(state: ServiceState) -> Iterator[Finding]:
    survey = state.host.gpus
    if survey.problem or not state.host.gpus_listed:
        why = survey.problem or "they were not listed in time"
        yield refusal("gpu-failed", f"The GPUs cannot be read: {why}.", "Check the driver.")
    if absent := sorted(set(state.service.gpus or ()) - {gpu.index for gpu in survey.gpus}):
        message = f"The host shows no GPU {absent[0]}."
        yield refusal("gpu-missing", message, "Check `gpus` in the inventory.")


def _pausing(target: Target, state: ServiceState) -> Iterator[Finding]:
    for name, processes in state.host.pausable.items():
        if not processes:
            message = f"No process named {name} is running now, so there may be nothing to pause."
            yield caution("pause", message)
        if "denied" in processes.values():
            yield refusal(
                "pause",
                f"{target.account.user} may not pause {name}, which is another account's.",
                "Take it out of `pause`, or use an account that can have the system guard.",
            )
        if "ours" in processes.values():
            yield refusal(
                "pause", f"Pausing {name} would pause fleet too.", "Take it out of `pause`."
            )


def _load(state: ServiceState) -> Iterator[Finding]:
    host = state.host
    held = {pid for processes in host.pausable.values() for pid in processes} | set(state.pids)
    others = sorted((b for b in host.busy if b.pid not in held), key=lambda b: -b.cores)
    cores = sum(busy.cores for busy in others)
    if is_contention(cores, host.cpus):
        names = ", ".join(dict.fromkeys(busy.name for busy in others[:3]))
        message = f"{names}: {cores:.1f} of {host.cpus} CPUs are busy, which skews rates."
        yield caution("contention", message)
