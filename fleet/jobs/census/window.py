"""From a passed pre-flight to the folder that the host runs."""

import secrets
from dataclasses import replace

from fleet.checks import probes
from fleet.checks.probes import ProbeSetup
from fleet.host.scripts import Setting
from fleet.jobs.census.arm_rules import arm_url
from fleet.jobs.census.manifest import CensusManifest, Subject
from fleet.jobs.census.preflight import PreparedArm, Ready
from fleet.records.census import Census, Dropped
from fleet.records.store import new_run_id
from fleet.records.window import Restore, WindowSummary
from fleet.service.capture import LaunchEdits, launch_settings
from fleet.service.http import StepTable, endpoint
from fleet.window.opening import Budget, Bundle, bundle, restore_budget, summarise

MAX_LOG_BYTES = 128 * 1024**2
"""An arm that logs more than this is ended."""

_CPU_DRIFT_DEPTH = 2048


def census_bundle(ready: Ready) -> Bundle:
    target, engine = ready.scene.target, ready.scene.recipe.engine
    budget = _budget(ready)
    names = [entrant.arm.name for entrant in ready.entrants]
    summary = summarise(target, new_run_id(), "census", budget, names)
    manifest = _manifest(ready, summary)
    liveness, table = engine.api.liveness(), StepTable()
    described = engine.api.describe()
    settings: dict[str, Setting] = {
        "PAUSE": target.service.pause,
        "ENDPOINT_0": endpoint(ready.answer.url, liveness),
        "ARMS": len(names),
        "ARM_NAMES": names,
        "ARM_PORT": ready.entrants[0].inspected.trial.port,
        "ARM_COMMAND": target.service.command,
        "GPUS": sorted({index for entrant in ready.entrants for index in entrant.gpus}),
        "BOOT_S": max(1, round(manifest.boot_timeout_s)),
        "PROBE_S": max(1, round(manifest.probe_timeout_s)),
        "PAGE_BYTES": target.account.page_bytes,
        "MAX_LOG_BYTES": MAX_LOG_BYTES,
        "LIMIT_MARK": 10**12 + secrets.randbelow(10**12),
        "STEPS_AFTER": table.add(described),
        **launch_settings([_launch(entrant) for entrant in ready.entrants], first=1),
    }
    for number, subject in enumerate(manifest.subjects):
        steps = (step for step in probes.steps(engine, subject.setup) if step not in described)
        settings[f"STEPS_{number}"] = table.add((*described, liveness.token, *steps))
    for number, entrant in enumerate(ready.entrants, 1):
        settings[f"ENDPOINT_{number}"] = endpoint(arm_url(entrant.inspected), liveness)
    files = {"manifest.json": manifest.model_dump_json(), **table.files()}
    settings |= table.settings()
    unit = ready.scene.around.service.unit
    return bundle(target, summary, budget, "census/window.sh", settings, files, unit)


def _budget(ready: Ready) -> Budget:
    request, service = ready.request, ready.scene.target.service
    return Budget(
        max_downtime_s=request.max_downtime_s,
        restore_s=restore_budget(service, ready.forecast.restart_s),
        reserve_s=_reserve(ready),
        before_s=max(120, service.probe_timeout_s),
        wait_idle_s=request.wait_idle_s,
    )


def _reserve(ready: Ready) -> float:
    """A guess at production's boot may not take more than half of the window."""
    wanted, allowed = 1.5 * ready.forecast.restart_s + 1.5, ready.request.max_downtime_s
    return min(wanted, allowed if ready.forecast.runs else allowed / 2)


def _launch(entrant: PreparedArm) -> LaunchEdits:
    launch, extra = entrant.inspected.trial.launch, entrant.inspected.gate.ledger_env
    return replace(launch, variables={**extra, **launch.variables})


def _manifest(ready: Ready, summary: WindowSummary) -> CensusManifest:
    report, scene, request = ready.report, ready.scene, ready.request
    service = scene.target.service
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
        hardware=scene.hardware(ready.production.gpus),
        configuration=scene.around.service.configuration,
        margin_mib=service.margin_mib,
        max_downtime_s=request.max_downtime_s,
        expected_downtime_s=report.expected_downtime_s,
        restore=Restore(state="unknown"),
        baseline=ready.production.arm if scene.active else None,
        arms=tuple(entrant.arm for entrant in ready.entrants),
        dropped=(*report.dropped, *failing),
        goal=request.goal,
        warnings=report.warnings,
    )
    return CensusManifest(
        census=census,
        subjects=tuple(_subject(ready, entrant) for entrant in (ready.production, *ready.entrants)),
        boot_timeout_s=request.boot_timeout_s or service.boot_timeout_s,
        probe_timeout_s=service.probe_timeout_s,
    )


def _subject(ready: Ready, entrant: PreparedArm) -> Subject:
    service = ready.scene.target.service
    setup = ProbeSetup(
        names=service.probes,
        settings=entrant.inspected.settings,
        prompts=service.prompts,
        fill_slots=ready.request.fill_slots,
        model=ready.answer.served.model if entrant is ready.production else None,
        drift_depth=_drift_depth(ready),
        baseline=entrant is ready.production,
    )
    return Subject(
        setup=setup, gpus=entrant.gpus, on_gpu=bool(ready.production.inspected.gate.devices)
    )


def _drift_depth(ready: Ready) -> int:
    """The smallest slot among production and the arms, so that all read the same text."""
    slots = [entrant.arm.requested.context_per_slot for entrant in ready.entrants]
    known = [size for size in (ready.answer.served.shape.context_per_slot, *slots) if size]
    if not ready.production.gpus:
        known.append(_CPU_DRIFT_DEPTH)
    return min(known, default=0)
