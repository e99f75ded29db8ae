"""Everything that can be checked with nothing stopped."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from fleet.checks.rights import Concern, control_commands
from fleet.host.access import Site
from fleet.jobs.census import arm_rules, host_rules
from fleet.jobs.census.arms import BASELINE, Candidate, written_arms
from fleet.jobs.census.forecast import Forecast, earlier_runs, forecast
from fleet.jobs.census.goal import arms_for_goal
from fleet.jobs.census.inspection import Inspected, Trial
from fleet.jobs.census.options import CensusOptions
from fleet.jobs.census.production import Answer, Scene, question, set_scene
from fleet.jobs.census.report import CheckedArm, Preflight, PreflightFailed, Problem
from fleet.jobs.census.sizing import Sizer
from fleet.progress import Progress
from fleet.quantities import format_duration
from fleet.records.census import Arm, Dropped

_SPARE_PORTS = range(20000, 30000)
"""Below the range from which Linux gives out ports by itself."""


@dataclass(frozen=True)
class PreparedArm:
    """An arm as far as it is known before the window."""

    arm: Arm
    inspected: Inspected
    gpus: tuple[int, ...]
    problems: tuple[Concern, ...] = ()


@dataclass(frozen=True)
class Ready:
    request: CensusOptions
    report: Preflight
    scene: Scene
    answer: Answer
    production: PreparedArm
    entrants: tuple[PreparedArm, ...]
    """Those that passed."""
    forecast: Forecast


def preflight(site: Site, request: CensusOptions, progress: Progress) -> Ready:
    """Raises PreflightFailed only where the host is in no state to be checked further."""
    name, service = site.service(request.service)
    written = written_arms(service, request.arms, default=request.goal is None)
    progress.step(f"Looking at {name} on {site.name}")
    scene = set_scene(site, name, request.applied_to(service), request.guard)
    report = Preflight(host=site.name, service=name, ok=False, guard=scene.target.guard)
    if problems := _problems(host_rules.unusable(scene.target, scene.around)):
        raise PreflightFailed(report.model_copy(update={"problems": problems}))

    progress.step("Checking that production could start again")
    [configured] = scene.inspect(scene.in_place({}))
    answer = question(scene, configured)
    history = earlier_runs(site.name, name)
    sizer = Sizer(scene, configured, answer.served)
    generated, dropped = arms_for_goal(request.goal, scene.recipe, sizer, written)

    progress.step("Checking the arms")
    entrants = _check_arms(site, scene, configured, sizer, [*written, *generated])
    passed = tuple(entrant for entrant in entrants if not entrant.problems)
    production = _production(scene, configured, sizer)
    expected = forecast(
        history,
        production.arm if scene.active else None,
        [entrant.arm for entrant in passed],
        scene.target.service.probes,
    )
    concerns = (
        *_host_concerns(scene, configured, answer, sizer),
        *_plan_concerns(request, expected, dropped, none_left=not entrants and bool(dropped)),
    )
    report = _filled(report, request, scene, configured, concerns, entrants, dropped, expected)
    return Ready(request, report, scene, answer, production, passed, expected)


def _check_arms(
    site: Site, scene: Scene, configured: Inspected, sizer: Sizer, candidates: Sequence[Candidate]
) -> list[PreparedArm]:
    taken = {*scene.around.ports, *(service.port for service in site.entry.services.values())}
    port = random.choice([port for port in _SPARE_PORTS if port not in taken])
    recipe, bind = scene.recipe, configured.settings.bind
    trials = [Trial(c.overrides, recipe.aside(c.overrides, port, bind), port) for c in candidates]
    entrants = []
    for candidate, found in zip(candidates, scene.inspect(*trials), strict=True):
        entrant = _entrant(scene, configured, sizer, candidate, found)
        warnings = tuple(arm_rules.arm_warnings(recipe, configured, found))
        problems = tuple(arm_rules.arm_problems(recipe, scene.around, configured, found))
        if not problems:
            problems = tuple(map(Concern, sizer.damage(found)))
        arm = entrant.arm.model_copy(update={"warnings": warnings})
        entrants.append(replace(entrant, arm=arm, problems=problems))
    return entrants


def _production(scene: Scene, configured: Inspected, sizer: Sizer) -> PreparedArm:
    """As it runs, where that can be seen: its configuration may have moved on."""
    running, found = scene.recipe.running, configured
    if running:
        found = replace(
            found, command=replace(running, cwd=running.cwd or scene.around.service.folder)
        )
        found = replace(found, settings=scene.recipe.engine.commandline.read(running))
    return _entrant(scene, found, sizer, Candidate(BASELINE, {}), found)


def _entrant(
    scene: Scene, configured: Inspected, sizer: Sizer, candidate: Candidate, found: Inspected
) -> PreparedArm:
    gpus = arm_rules.gpus_of(scene.recipe, scene.around, configured, found)
    arm = Arm(
        name=candidate.name,
        overrides=dict(candidate.overrides),
        generated=candidate.generated,
        argv=found.argv,
        requested=found.settings.shape,
        predicted=sizer.predict(found, gpus),
        identity=found.identity,
    )
    return PreparedArm(arm, found, tuple(gpu.index for gpu in gpus))


def _host_concerns(
    scene: Scene, configured: Inspected, answer: Answer, sizer: Sizer
) -> Iterator[Concern]:
    yield from host_rules.host_problems(scene.target, scene.around)
    yield from host_rules.measuring_problems(scene.target, scene.around)
    if not scene.active:
        return
    yield from host_rules.restart_problems(scene.recipe, configured)
    for damage in sizer.damage(configured):
        yield Concern(f"Production could not start again: {damage}")
    if answer.no_token:
        yield Concern(
            f"Production generates no token at {answer.url}: {answer.no_token}",
            "A restore could not be verified. Check `port` in the inventory, and the service.",
        )


def _plan_concerns(
    request: CensusOptions, expected: Forecast, dropped: Sequence[Dropped], *, none_left: bool
) -> Iterator[Concern]:
    if expected.runs and expected.restart_s >= request.max_downtime_s:
        yield Concern(
            f"Production alone takes {format_duration(expected.restart_s)} to start.",
            "Raise --max-downtime.",
        )
    if none_left:
        yield Concern(f"None of the {len(dropped)} arms for this goal can fit.", "Want less.")


def _filled(
    report: Preflight,
    request: CensusOptions,
    scene: Scene,
    configured: Inspected,
    concerns: Sequence[Concern],
    entrants: Sequence[PreparedArm],
    dropped: Sequence[Dropped],
    expected: Forecast,
) -> Preflight:
    target, around = scene.target, scene.around
    failing = [entrant for entrant in entrants if entrant.problems]
    tolerated = request.skip_failing and len(failing) < len(entrants)
    warnings = [
        *host_rules.host_warnings(target, around),
        *host_rules.measuring_warnings(target, around),
        *host_rules.production_warnings(scene.recipe, configured),
    ]
    if expected.downtime_s > request.max_downtime_s:
        warnings.append("The arms are likely to outlast --max-downtime. The last may be skipped.")
    by_arm = (problem for e in failing for problem in _problems(e.problems, e.arm.name))
    return report.model_copy(
        update={
            "ok": not concerns and (not failing or tolerated),
            "problems": (*_problems(concerns), *by_arm),
            "warnings": tuple(warnings),
            "arms": tuple(map(_checked, entrants)),
            "dropped": tuple(dropped),
            "expected_downtime_s": min(expected.downtime_s, request.max_downtime_s) * scene.active,
            "earlier_runs": expected.runs,
            "max_downtime_s": request.max_downtime_s,
            "commands": control_commands(target.account, target.service, target.guard),
        }
    )


def _checked(entrant: PreparedArm) -> CheckedArm:
    found = {"ok": not entrant.problems, "gate": entrant.inspected.gate.method}
    return CheckedArm.model_validate({**dict(entrant.arm), **found})


def _problems(concerns: Iterable[Concern], arm: str | None = None) -> tuple[Problem, ...]:
    return tuple(Problem(arm=arm, message=c.message, fix=c.fix) for c in concerns)
