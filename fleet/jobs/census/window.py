"""From a passed pre-flight to the folder that the host runs."""

import posixpath
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from fleet.host.exchange import Step
from fleet.jobs.census.baseline import control_can_wait, needs_baseline, route_checks
from fleet.jobs.census.beside import shares_a_device
from fleet.jobs.census.preflight import PreparedArm, Ready
from fleet.jobs.census.timing import clock_settings, drift_depth
from fleet.measure import probes
from fleet.measure.probes import ProbeSetup
from fleet.quantities import MIB
from fleet.records.census import Census, Dropped
from fleet.records.files import FileIdentity
from fleet.records.manifest import CensusManifest, Sharing, Subject
from fleet.records.store import new_run_id
from fleet.records.window import Restore, WindowSummary
from fleet.rendering import Setting
from fleet.service.capture import launch_settings
from fleet.service.containers.arms import container_arm_settings
from fleet.service.definition import Definition
from fleet.service.editing.effects import side_effects
from fleet.service.endpoints import as_changed, as_it_runs
from fleet.service.http import Endpoint, StepTable, api_url, local_url
from fleet.service.launch import Changes
from fleet.service.memory_limits import memory_limit
from fleet.service.overrides import beside
from fleet.service.runtimes import arm_runner
from fleet.service.state import ServiceState
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.opening import Budget, Bundle, bundle, restore_budget, summarise

MAX_LOG_BYTES = 128 * 1024**2
"""An arm that logs more than this is ended."""

GIVE_WAY_S = 3600
"""A census that gives way ends after this long, unless --wait-idle is longer."""

_ANSWER_S = 10


def census_bundle(ready: Ready, *, watched: bool = True) -> Bundle:
    budget = budget_for(ready)
    names = [each.arm.name for each in ready.arms]
    summary = summarise(ready.target, new_run_id(), "census", budget, names)
    more = {} if watched else {"LONG_PROBES": [""] * len(ready.long_probes)}
    manifest = manifest_for(ready, summary)
    if watched and ready.control and ready.request.first_fit:
        waits = control_can_wait(ready.target.service, ready.state)
        manifest = updated(manifest, control_waits=waits)
    return arms_bundle(ready, summary, budget, manifest, more)


def arms_bundle(
    ready: Ready,
    summary: WindowSummary,
    budget: Budget,
    manifest: CensusManifest,
    more: Mapping[str, Setting],
    *,
    load_first: bool = False,
) -> Bundle:
    """Each arm gets the probes that the manifest names for it. `more` replaces usual settings."""
    target, state, engine, names = ready.target, ready.state, ready.state.engine, summary.arms
    api, table = engine.api.about(manifest.subjects[0].setup.settings), StepTable()
    described, token = api.describe(), api.liveness().token
    # Ollama may load its model anew for a request, and only then has the shape that is measured.
    first = (token, *described) if state.many_models else (*described, token)
    settings: dict[str, Setting] = {
        "PAUSE": target.service.pause,
        "ENDPOINT_0": as_it_runs(state),
        "ARMS": len(names),
        "ARM_NAMES": names,
        "ARM_PORTS": [_port(ready, number) for number in range(1, len(ready.launched) + 1)],
        "ARM_COMMAND": target.service.command,
        "COMMAND_ARMS": len(names),
        "GPUS": sorted({index for each in ready.launched for index in each.gpus}),
        "BOOT_S": max(1, round(manifest.boot_timeout_s)),
        "PROBE_S": max(1, round(manifest.probe_timeout_s)),
        "PAGE_BYTES": target.account.page_bytes,
        **process_settings(_log_limit(ready)),
        "STEPS_AFTER": table.add(described if state.serves_its_model else ()),
        "CONTROL": len(ready.launched) if ready.control else None,
        "LAST_ARM": len(ready.launched) if manifest.control_waits else len(names),
        "PROBE_WHEN_DRAINED": needs_baseline(target.service, state),
        "NEXT_ARM": "in-order-unless-told" if ready.request.first_fit else "in-order",
        "LONG_PROBES": ready.long_probes,
        "REPLAYS_A_FILE": bool(ready.load and ready.load.lines),
        "ANSWER_CS": _ANSWER_S * 100,
        "WARM": list(_cold_files(ready)),
        **clock_settings(ready.forecast),
    }
    production, *others = filter(None, (*manifest.subjects, manifest.control))

    def probing(subject: Subject) -> list[Step]:
        steps = [step for step in probes.steps(engine, subject.setup) if step not in described]
        return sorted(steps, key=lambda step: load_first and step.probe != "load")

    for number, subject in enumerate(others, 1):
        settings[f"STEPS_{number}"] = table.add((*first, *probing(subject)))
    running = manifest.census.baseline is not None
    routes = route_checks(api, production.setup, probing(production))
    settings |= {
        "STEPS_0": table.add(described if running else ()),
        "DRAINED_STEPS": table.add((*first, *probing(production))),
        "ROUTE_STEPS": table.add(routes if running and not ready.request.no_outage else ()),
    }
    for number, each in enumerate(ready.launched, 1):
        folder, port = f"{target.state}/windows/{summary.run_id}", _port(ready, number)
        settings |= arm_settings(target, state, each, number, folder, port)
        settings[f"ENDPOINT_{number}"] = arm_endpoint(state, each, port)
    files = {"manifest.json": manifest.model_dump_json(), **table.files()}
    settings |= table.settings()
    if ready.request.no_outage:
        settings |= {
            "BESIDE": True,
            "DRAIN": None,
            "UNDRAIN": None,
            **room_settings(ready.launched),
        }
    limits = arm_runner(state).guard_properties(target)
    settings |= more
    return bundle(target, summary, budget, "census/window.sh", settings, files, limits)


def process_settings(max_log_bytes: int = MAX_LOG_BYTES) -> dict[str, Setting]:
    """What any window needs that starts arms: their logs' limit, and a mark on their processes."""
    return {"MAX_LOG_BYTES": max_log_bytes, "LIMIT_MARK": 10**12 + secrets.randbelow(10**12)}


def _log_limit(ready: Ready) -> int:
    """Every arm's log together may take half of the space that is free."""
    free_mib = ready.state.host.state_free_mib
    share = MAX_LOG_BYTES if free_mib is None else free_mib * 1024**2 // (2 * len(ready.launched))
    return min(MAX_LOG_BYTES, share)


def budget_for(ready: Ready) -> Budget:
    request, service = ready.request, ready.target.service
    if request.no_outage:
        each_s = (request.boot_timeout_s or service.boot_timeout_s) + 3 * service.probe_timeout_s
        arms_s = len(ready.launched) * each_s
        return Budget(
            max_downtime_s=arms_s,
            restore_s=restore_budget(service, ready.forecast.restart_s),
            before_s=max(120, service.probe_timeout_s),
            beside_s=arms_s,
        )
    load_s = request.max_downtime_s if ready.load and service.drain else 0
    # A balancer is drained before production is measured, and the requests are awaited again later.
    drain_s = service.drain_timeout_s + request.wait_idle_s if service.drain else 0
    return Budget(
        max_downtime_s=request.max_downtime_s,
        restore_s=restore_budget(service, ready.forecast.restart_s),
        reserve_s=_reserve(ready),
        before_s=max(120, service.probe_timeout_s) + load_s + drain_s,
        wait_idle_s=request.wait_idle_s,
        give_way_s=max(GIVE_WAY_S, request.wait_idle_s) if request.give_way else 0,
    )


def room_settings(arms: Sequence[PreparedArm]) -> dict[str, Setting]:
    """For arms beside production: what each needs to begin, and what must stay free."""

    def pairs(sizes: Iterable[tuple[str, float]]) -> list[str]:
        return [word for name, mib in sizes for word in (name.replace(" ", ""), str(round(mib)))]

    floors = {claim.device: claim.margin for each in arms for claim in each.claims}
    needs = {
        f"NEEDS_{number}": pairs((claim.device, claim.need + claim.margin) for claim in each.claims)
        for number, each in enumerate(arms, 1)
    }
    return {"FLOORS": pairs(floors.items()), **needs}


def _reserve(ready: Ready) -> float:
    """A guess at production's boot may not take more than half of the window."""
    wanted, allowed = 1.5 * ready.forecast.restart_s + 1.5, ready.request.max_downtime_s
    return min(wanted, allowed if ready.forecast.runs else allowed / 2)


def _port(ready: Ready, number: int) -> int:
    """Each arm has its own port: one build's closed connections can block another's bind."""
    launch = ready.launched[number - 1].checked.next.launch
    return ready.ports[0 if launch and launch.container else number - 1]


def arm_endpoint(state: ServiceState, prepared: PreparedArm, port: int) -> Endpoint:
    settings = prepared.checked.settings
    return as_changed(state, api_url(local_url(settings.bind, port), settings))


def arm_settings(
    target: Target,
    state: ServiceState,
    prepared: PreparedArm,
    number: int,
    folder: str,
    port: int,
    *,
    ledger: bool = True,
) -> dict[str, Setting]:
    """How the window in `folder` launches it. With `ledger`, it logs its buffers."""
    launch = prepared.checked.next.launch
    variables = {
        **(prepared.checked.gate.ledger_env if ledger else {}),
        **prepared.changes.variables,
    }
    if (downloads := state.engine.commandline.downloads) and prepared.checked.settings.model_file:
        variables |= downloads.offline
    changes = replace(prepared.changes, variables=variables)
    own = f"{folder}/arms/{number}/own"
    if launch and launch.container:
        added = {n: v for n, v in variables.items() if n not in prepared.changes.variables}
        launch, run_id = launch.with_changes(Changes(added)), posixpath.basename(folder)
        return container_arm_settings(state, launch, number, run_id, own)
    copy, _ = beside(state, changes, port, own)
    path = f"{folder}/arms/bin:{copy.environment.get('PATH', '')}"
    copy = replace(copy, environment={**copy.environment, "PATH": path})
    more = {
        "CLIENT": (),
        "WRITES": _first_write(state, prepared, copy, own),
        **arm_runner(state).settings(target, copy),
    }
    return launch_settings(number, copy, more)


def _first_write(state: ServiceState, arm: PreparedArm, copy: Definition, own: str) -> str | None:
    """A change to files that the launch is seen to make, as words that follow its name."""
    log = arm.checked.settings.log
    if arm.checked.gate.empties or (log and log == state.settings.log):
        return "writes production's log"
    files = {**state.definition.files, **copy.files}
    effects = side_effects(replace(copy, files=files), own)
    return next((one for one in effects if one.startswith(("changes files", "writes"))), None)


def manifest_for(ready: Ready, summary: WindowSummary) -> CensusManifest:
    report, state, request = ready.report, ready.state, ready.request
    service = ready.target.service
    failing = (
        Dropped(
            name=arm.name, reason="; ".join(p.message for p in report.problems if p.arm == arm.name)
        )
        for arm in report.arms
        if not arm.ok
    )
    census = Census(
        run_id=summary.run_id,
        host=report.host,
        service=summary.service,
        engine=service.engine,
        started_at=summary.opened_at,
        guard=summary.guard,
        hardware=state.host.hardware(ready.production.gpus),
        configuration=state.configuration,
        margin_mib=service.margin_mib,
        max_downtime_s=0 if request.no_outage else request.max_downtime_s,
        no_outage=request.no_outage,
        expected_downtime_s=report.expected_downtime_s,
        restore=Restore(state="unknown"),
        model=state.model.name if state.model else None,
        task=state.task,
        baseline=ready.production.arm if state.serves_its_model else None,
        arms=tuple(each.arm for each in ready.arms),
        dropped=(*report.dropped, *failing),
        goal=request.goal,
        load=ready.load.load if ready.load else None,
        replay=ready.load.replay.summary if ready.load and ready.load.replay else None,
        slo=ready.load.slo if ready.load else (),
        warnings=report.warnings,
    )
    return CensusManifest(
        census=census,
        subjects=tuple(_subject(ready, each) for each in (ready.production, *ready.arms)),
        control=_subject(ready, ready.control) if ready.control else None,
        boot_timeout_s=request.boot_timeout_s or service.boot_timeout_s,
        probe_timeout_s=service.probe_timeout_s,
    )


def _subject(ready: Ready, each: PreparedArm) -> Subject:
    service = ready.target.service
    setup = ProbeSetup(
        names=service.probes,
        settings=ready.state.of_its_kind(each.checked.settings),
        prompts=service.prompts,
        fill_slots=ready.request.fill_slots,
        model=ready.state.served.model if each is ready.production else None,
        drift_depth=drift_depth(ready.sizer, [each.arm for each in ready.arms]),
        baseline=each is ready.production or each is ready.control,
        load=ready.load,
    )
    checked, state = ready.production.checked, ready.state
    on_gpu = state.files.maps_a_gpu if checked.no_room else bool(checked.gate.devices)
    # Ollama lists no devices, and uses whatever GPU it may.
    on_gpu |= state.many_models and checked.gate.devices is None and bool(each.gpus)
    return Subject(
        setup=setup,
        gpus=each.gpus,
        on_gpu=on_gpu,
        sharing=_sharing(ready, each),
        memory_limit_mib=limit.mib if (limit := memory_limit(state)) else None,
    )


def _sharing(ready: Ready, each: PreparedArm) -> Sharing | None:
    if not ready.request.no_outage or each is ready.production:
        return None
    return Sharing(
        same_device=shares_a_device(ready.production.gpus, each.gpus),
        others_mib=ready.room.others_mib(),
        production_ram_mib=ready.room.production_ram_mib,
    )


def _cold_files(ready: Ready) -> Iterator[str]:
    """Each file that production does not use, and the MiB that must be available to read it in."""

    def files(each: PreparedArm) -> list[FileIdentity]:
        identity = each.arm.identity
        return list(filter(None, (identity.model, *identity.other_files)))

    warm = {file.path: file for file in files(ready.production) if ready.state.active}
    # What is cached counts as available, and production's restart should find its own there.
    needed = sum(file.size_bytes for file in warm.values()) / MIB + ready.target.service.margin_mib
    for file in (file for each in ready.arms for file in files(each)):
        if file.path not in warm:
            warm[file.path] = file
            needed += file.size_bytes / MIB
            yield from (arm_runner(ready.state).host_path(file.path), str(round(needed)))
