"""Pre-flight's rules about the host and production. Each is a pure function of the facts."""

from collections.abc import Iterator

from fleet.checks.rights import Concern, logout_risk, missing_rights
from fleet.jobs.census.inspection import Inspected
from fleet.jobs.census.recipe import Recipe
from fleet.service.surroundings import Surroundings
from fleet.service.target import Target

MIN_DISK_MIB = 200

_STEADY = ("active", "inactive")
_WILL_BOOT = ("enabled", "static", "indirect", "generated", "alias")


def unusable(target: Target, around: Surroundings) -> Iterator[Concern]:
    """What makes any further check pointless."""
    service, facts = target.service, around.service
    if service.unit and facts.unit.get("LoadState") != "loaded":
        state = facts.unit.get("LoadState") or "not known to systemd"
        yield Concern(
            f"The {service.scope} unit {service.unit} is {state}.",
            "Check `unit` and `scope` in the inventory.",
        )
    elif not service.script and not facts.exec_start:
        yield Concern(
            "Nothing says how the server is launched.",
            "Set `script` in the inventory to the script that runs it in the foreground.",
        )
    for problem in facts.file_problems:
        yield Concern(problem, "Correct it on the host. fleet does not repair that file.")


def host_problems(target: Target, around: Surroundings) -> Iterator[Concern]:
    service, facts = target.service, around.service
    yield from missing_rights(target.account, service, target.guard, facts.dependents)
    if facts.state not in _STEADY:
        yield Concern(f"Production's state is {facts.state}.", "Wait until it has settled.")
    if "yes" in (facts.unit.get("RefuseManualStart"), facts.unit.get("RefuseManualStop")):
        yield Concern(f"{service.unit} refuses a manual start or stop.")
    if around.disk_free_mib is not None and around.disk_free_mib < MIN_DISK_MIB:
        yield Concern(
            f"Only {around.disk_free_mib} MiB are free under {target.state}.",
            f"A window needs {MIN_DISK_MIB} MiB for its logs.",
        )


def measuring_problems(target: Target, around: Surroundings) -> Iterator[Concern]:
    facts = around.service
    if facts.unit.get("unreadable"):
        yield Concern(
            f"{target.account.user} cannot read {facts.unit['unreadable']}, which arms need.",
            "Use an account that can have the system guard.",
        )
    for program in sorted(facts.names_read & {"docker", "podman", "tmux"}):
        yield Concern(
            f"The script hands its server to {program}, where an arm could not be ended safely.",
            "Run it in the script's foreground; for a container, put `docker run` in ExecStart.",
        )
    if around.gpus.problem:
        yield Concern(f"The GPUs cannot be read: {around.gpus.problem}.", "Check the driver.")
    present = {gpu.index for gpu in around.gpus.gpus}
    if absent := sorted(set(target.service.gpus or ()) - present):
        yield Concern(f"The host shows no GPU {absent[0]}.", "Check `gpus` in the inventory.")
    for name, processes in around.pausable.items():
        if "denied" in processes.values():
            yield Concern(
                f"{target.account.user} may not pause {name}, which is another account's.",
                "Take it out of `pause`, or use an account that can have the system guard.",
            )
        if "ours" in processes.values():
            yield Concern(f"Pausing {name} would pause fleet too.", "Take it out of `pause`.")


def restart_problems(recipe: Recipe, production: Inspected) -> Iterator[Concern]:
    """Whether production, once stopped, would come back as it is."""
    fix = "Correct that first, or the restore would fail."
    for problem in launch_problems(production):
        yield Concern(f"Production could not start again: {problem.message}", problem.fix or fix)
    port = production.settings.port
    if production.command and port not in (None, recipe.service.port):
        yield Concern(
            f"Production would start on port {port}, and the inventory says {recipe.service.port}.",
            fix,
        )
    if recipe.running and production.captured.command:
        now, then = recipe.engine.commandline.read(recipe.running).model, production.settings.model
        if now and then and now != then:
            yield Concern(
                f"Production runs {now}, and would come back with {then}.",
                "Restart it yourself if that is meant, or put the configuration back.",
            )


def launch_problems(launch: Inspected) -> Iterator[Concern]:
    if launch.command is None and launch.captured.isolated:
        yield Concern(
            f"the script ends without starting the server: {launch.captured.why_not}",
            "If it needs the network or sudo, list its arguments under `flags` in the inventory.",
        )
    elif launch.command is None:
        yield Concern(
            f"its command cannot be seen on this host: {launch.captured.why_not}",
            "List the script's arguments under `flags` in the inventory.",
        )
    yield from map(Concern, launch.gate.problems)
    for path in launch.missing:
        yield Concern(f"{path} is missing, or the service's user cannot read it")


def host_warnings(target: Target, around: Surroundings) -> Iterator[str]:
    service, facts = target.service, around.service
    if risk := logout_risk(target.account, target.guard):
        yield f"{risk.message} {risk.fix}"
    if facts.state == "inactive":
        yield "Production is not running. It will be left that way."
    elif service.unit and facts.unit.get("UnitFileState") not in _WILL_BOOT:
        yield f"{service.unit} is not enabled, so a reboot would leave it down."
    if facts.unit.get("NeedDaemonReload") == "yes":
        yield f"{service.unit} changed on disk, and systemd has not reloaded it."
    if facts.unit.get("TriggeredBy"):
        yield f"{facts.unit['TriggeredBy']} may start production, which would end the window."
    if facts.dependents:
        yield f"{', '.join(facts.dependents)} will stop with production, and be started again."


def measuring_warnings(target: Target, around: Surroundings) -> Iterator[str]:
    facts, account = around.service, target.account
    if not target.as_root and account.uid and facts.unit["user"] != account.user:
        owner = facts.unit["user"]
        yield f"Arms will run as {account.user}. To run as {owner} they need the system guard."
    for word in sorted(facts.names_read & {"pkill", "killall"}):
        yield f"The script calls {word}. An arm's plain call does nothing, but production's runs."
    for word in sorted(facts.names_read & {"pgrep", "pidof"}):
        yield f"The script calls {word}. If it ends what that finds, an arm will too."
    for name, processes in around.pausable.items():
        if not processes:
            yield f"No process named {name} is running now, so there may be nothing to pause."
    held = {pid for processes in around.pausable.values() for pid in processes} | set(facts.pids)
    others = sorted((b for b in around.busy if b.pid not in held), key=lambda b: -b.cores)
    cores = sum(busy.cores for busy in others)
    if is_contention(cores, around.cpus):
        names = ", ".join(dict.fromkeys(busy.name for busy in others[:3]))
        yield f"{names}: {cores:.1f} of {around.cpus} CPUs are busy, which skews rates."


def production_warnings(recipe: Recipe, production: Inspected) -> Iterator[str]:
    if production.command and not production.captured.command:
        source = "the running server" if recipe.service.flags is None else "the inventory"
        yield f"The script cannot be run in isolation here, so flags were taken from {source}."
    elif recipe.running and production.command:
        now = recipe.engine.commandline.read(recipe.running)
        then = production.settings
        if (now.shape, now.kv_type, now.projector) != (then.shape, then.kv_type, then.projector):
            yield "Production's configuration changed since it started. It will come back changed."


def is_contention(cores: float, cpus: int | None) -> bool:
    return cpus is not None and cores > max(0.6, cpus / 4)
