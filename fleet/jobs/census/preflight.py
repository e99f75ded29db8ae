"""Everything that can be checked with nothing stopped."""

import math
import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fleet.checks import window as rules
from fleet.checks.gate import CheckedLaunch
from fleet.host.access import Site
from fleet.inventory.schema import Service
from fleet.jobs.census.arm_rules import arm_findings, gpus_of, unchanged
from fleet.jobs.census.arms import BASELINE, Candidate, written_arms
from fleet.jobs.census.baseline import CONTROL, control_findings, needs_baseline
from fleet.jobs.census.beside import (
    Beside,
    beside_findings,
    free_cards,
    shared_load_findings,
    shares_a_device,
)
from fleet.jobs.census.goal import arms_for_goal
from fleet.jobs.census.host_rules import measuring_findings, refuse_ranks
from fleet.jobs.census.options import CensusOptions
from fleet.jobs.census.report import CheckedArm, Preflight, PreflightFailed
from fleet.jobs.census.room import Claim, Room
from fleet.jobs.census.sizing import Sizer
from fleet.jobs.census.timing import (
    forecast_for,
    long_probes,
    optional_probes,
    stop_findings,
    worst_downtime_s,
)
from fleet.measure.forecast import ArmTime, Forecast
from fleet.measure.load import context_needed, fitted, load_findings, plan_load
from fleet.measure.qualify import too_little_context
from fleet.measure.recent_traffic import RecentTraffic
from fleet.progress import Progress
from fleet.quantities import format_duration
from fleet.records.audit import Finding
from fleet.records.census import Arm, Dropped
from fleet.records.load import LoadPlan
from fleet.service.capture import SANDBOX_FOLDER, follow
from fleet.service.containers.arms import set_apart
from fleet.service.containers.images import with_images
from fleet.service.editing.text import CannotEdit
from fleet.service.findings import caution, refusal
from fleet.service.launch import Changes
from fleet.service.many_models import of_the_model, reach_findings, unbounded_findings
from fleet.service.overrides import beside, changes_for
from fleet.service.served import head_of
from fleet.service.state import NextLaunch, ServiceState
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.hold import hold_findings

_SPARE_PORTS = range(20000, 30000)
"""Below the range from which Linux gives out ports by itself."""


@dataclass(frozen=True)
class PreparedArm:
    """An arm as far as it is known before the window."""

    arm: Arm
    checked: CheckedLaunch
    gpus: tuple[int, ...]
    changes: Changes = field(default_factory=Changes)
    problems: tuple[Finding, ...] = ()
    claims: tuple[Claim, ...] = ()
    could_run_beside: bool = False


@dataclass(frozen=True)
class Ready:
    request: CensusOptions
    report: Preflight
    target: Target
    state: ServiceState
    ports: tuple[int, ...]
    """The arms', which were checked with the first."""
    production: PreparedArm
    arms: tuple[PreparedArm, ...]
    """Those that passed."""
    forecast: Forecast
    sizer: Sizer
    room: Room
    long_probes: tuple[str, ...]
    load: LoadPlan | None = None
    control: PreparedArm | None = None
    """None where no probe needs a baseline, or production's launch cannot run as an arm."""

    @property
    def launched(self) -> tuple[PreparedArm, ...]:
        """All that the window may boot, in the order of their numbers."""
        return (*self.arms, self.control) if self.control else self.arms


def service_to_measure(site: Site, name: str | None) -> tuple[str, Service]:
    head, listed = head_of(site.loaded, site.name, name) if site.loaded else (site.name, name)
    with site.others([] if head == site.name else [head]) as others:
        name, service = (*others, site)[0].service(listed)
    refuse_ranks(name, 1 + len(service.workers))
    return name, service


def preflight(site: Site, request: CensusOptions, progress: Progress) -> Ready:
    """Raises PreflightFailed only where the host is in no state to be checked further."""
    _, service = service_to_measure(site, request.service)
    written = written_arms(service, request.arms, default=request.goal is None)
    folder = Path() if request.load else site.inventory_path.parent
    # A bad file is named before the host is asked anything.
    load = plan_load(request.applied_to(service), folder)
    target, sizer = look_at_production(site, request, [c.overrides for c in written], progress)
    traffic = RecentTraffic(target, sizer.state)
    load = load or plan_load(target.service, folder, traffic)
    generated, dropped = arms_for_goal(request.goal, sizer.state, sizer, written)
    progress.step("Checking the arms")
    return check_candidates(
        site,
        target,
        sizer,
        request,
        [*written, *generated],
        load,
        progress,
        control=needs_baseline(target.service, sizer.state),
        optional=optional_probes(request, service),
        dropped=dropped,
        traffic=traffic,
    )


def look_at_production(
    site: Site, request: CensusOptions, overrides: Iterable[Mapping[str, str]], progress: Progress
) -> tuple[Target, Sizer]:
    """The first half of pre-flight. Any image that the `overrides` name is fetched."""
    name, service = service_to_measure(site, request.service)
    progress.step(f"Looking at {name} on {site.name}")
    target, state = rules.look_at(site, name, request.applied_to(service), request.guard)
    if problems := tuple(rules.unusable(state)):
        raise PreflightFailed(updated(_empty_report(site, target), problems=problems))

    refuse_ranks(name, state.known_settings.nodes)
    state = rules.about_model(target, state, request.model)
    images = (changes_for(state, each).image for each in overrides)
    state = with_images(target, state, images, progress)
    progress.step("Checking that production could start again")
    return target, Sizer(target, state, rules.check_production(target, state))


def check_candidates(
    site: Site,
    target: Target,
    sizer: Sizer,
    request: CensusOptions,
    candidates: Sequence[Candidate],
    load: LoadPlan | None,
    progress: Progress,
    *,
    control: bool,
    optional: Collection[str] = (),
    dropped: Sequence[Dropped] = (),
    expected: Forecast | None = None,
    traffic: RecentTraffic | None = None,
) -> Ready:
    """The second half. `optional` probes are skipped on an arm that can no longer win.

    A caller that keeps the clock itself gives `expected`, and no forecast is made.
    """
    state = sizer.state
    ports = spare_ports(site, state, 1 + len(candidates))
    room = Room(sizer)
    beside_it = Beside(sizer, room, free_cards(sizer, site.entry.services), request.no_outage)
    controls = [CONTROL] if candidates and control else []
    checked = list(_check_once(target, beside_it, [*candidates, *controls], ports[0], progress))
    arms, tried = checked[: len(candidates)], checked[len(candidates) :]
    own_launch = next((each for each in tried if not each.problems), None)
    needed = context_needed(
        traffic or RecentTraffic(target, state), load, [e.arm for e in arms if not e.problems]
    )
    production, *arms = (_needing(each, needed) for each in (production_arm(sizer), *arms))
    passed = tuple(arm for arm in arms if not arm.problems)
    servers = [each.arm for each in (production, *passed)]
    load = fitted(load, servers)
    launched = [(each.arm, each.checked) for each in (production, *passed)]
    if expected is None:
        expected = forecast_for(target, sizer, request, launched, load, control=bool(own_launch))
        expected = expected.without_skipped(optional)
    else:
        expected = replace(expected, baseline=ArmTime(0), arms=(ArmTime(0),) * len(passed))
    findings = [
        *load_findings(
            load, servers, production.checked.settings.task, streams_live=state.api.streams_live
        ),
        *(unbounded_findings(state) if request.no_outage else ()),
        *_host_findings(target, sizer, request),
        *control_findings([problem for each in tried if passed for problem in each.problems]),
        *shared_load_findings(
            production.gpus, [each.gpus for each in passed if load and request.no_outage]
        ),
        *(
            beside_findings(target, state)
            if request.no_outage
            else stop_findings(state, request.max_downtime_s, expected)
        ),
        *(_give_way_findings(target, state, request, expected) if request.give_way else ()),
        *_plan_findings(request, expected, dropped, none_left=not arms and bool(dropped)),
    ]
    long = tuple(long_probes({*optional}, expected))
    report = _empty_report(site, target)
    ready = Ready(
        request, report, target, state, ports, production, passed, expected, sizer, room, long, load
    )
    ready = replace(ready, control=own_launch)
    return replace(ready, report=_report(ready, findings, arms, dropped))


def _needing(prepared: PreparedArm, context: int | None) -> PreparedArm:
    """An arm that is too small for users is still measured, as the operator asked for it."""
    arm = updated(prepared.arm, context_needed=context)
    if why := too_little_context(arm):
        arm = updated(arm, warnings=(*arm.warnings, f"it {why}"))
    return replace(prepared, arm=arm)


def _empty_report(site: Site, target: Target) -> Preflight:
    return Preflight(host=site.name, service=target.name, ok=False, guard=target.guard)


def spare_ports(site: Site, state: ServiceState, count: int) -> tuple[int, ...]:
    taken = {*state.host.ports, *(service.port for service in site.entry.services.values())}
    return tuple(random.sample([port for port in _SPARE_PORTS if port not in taken], count))


def _check_once(
    target: Target,
    beside_it: Beside,
    candidates: Sequence[Candidate],
    port: int,
    progress: Progress,
) -> Iterator[PreparedArm]:
    """Generated arms that differ only in their names, as a tune's turns do, share one check."""
    keys = [tuple(c.overrides.items()) if c.generated else c.name for c in candidates]
    distinct = dict(zip(keys, candidates, strict=True))
    found = check_arms(target, beside_it, list(distinct.values()), port, progress)
    checked = dict(zip(distinct, found, strict=True))
    for key, candidate in zip(keys, candidates, strict=True):
        problems = tuple(updated(each, arm=candidate.name) for each in checked[key].problems)
        arm = updated(checked[key].arm, name=candidate.name)
        yield replace(checked[key], arm=arm, problems=problems)


def check_arms(
    target: Target,
    beside_it: Beside,
    candidates: Sequence[Candidate],
    port: int,
    progress: Progress,
) -> Iterator[PreparedArm]:
    sizer = beside_it.sizer
    state = sizer.state
    changes = {c.name: beside_it.placed(changes_for(state, c.overrides)) for c in candidates}
    copies, impossible = {}, {}
    for name, own in changes.items():
        try:
            copies[name] = beside(state, own, port, SANDBOX_FOLDER)
        except CannotEdit as error:
            impossible[name] = refusal("arm-flag", error.message, error.fix)
    launches = [set_apart(one, port) for one in follow(target, state, list(copies.values()))]
    pairs = list(zip(launches, (changes[name] for name in copies), strict=True))
    checked = dict(zip(copies, rules.check_changed(target, state, pairs, progress), strict=True))
    all_could = True
    for candidate in candidates:
        name = candidate.name
        found = checked.get(name, CheckedLaunch(NextLaunch()))
        findings = [impossible[name]] if name in impossible else []
        findings = findings or [
            *arm_findings(target, state, sizer.production, found, changes[name], port),
            *reach_findings(state, changes[name]),
        ]
        if not (candidate.generated or rules.refusals(findings)):
            findings += unchanged(state, sizer.production, found, candidate)
        problems = rules.refusals(findings) or [
            refusal("model-damaged", d) for d in sizer.damage(found)
        ]
        prepared = _prepared(sizer, sizer.production, candidate, found)
        # Unless it was asked for, one arm without room settles whether --no-outage would do.
        if not problems and (beside_it.asked or all_could):
            obstacles = beside_it.findings(found, copies[name][0], changes[name])
            all_could &= not obstacles
            claims = beside_it.claims(found, changes[name])
            prepared = replace(prepared, claims=claims, could_run_beside=not obstacles)
            problems = obstacles if beside_it.asked else []
        yield replace(
            prepared,
            arm=updated(prepared.arm, warnings=rules.warnings(findings)),
            changes=changes[name],
            problems=tuple(updated(each, arm=name) for each in problems),
        )


def production_arm(sizer: Sizer) -> PreparedArm:
    """As it runs, where that can be seen: its configuration may have moved on."""
    state, found = sizer.state, sizer.production
    if running := state.running:
        running = replace(running, command=replace(running.command, cwd=state.located(".")))
        running = replace(running, model_file=found.settings.model_file)
        found = replace(found, next=of_the_model(state, NextLaunch(running, exact=True), Changes()))
    return _prepared(sizer, found, Candidate(BASELINE, {}), found)


def _prepared(
    sizer: Sizer, production: CheckedLaunch, candidate: Candidate, found: CheckedLaunch
) -> PreparedArm:
    gpus = gpus_of(sizer.state, production, found)
    arm = Arm(
        name=candidate.name,
        overrides=dict(candidate.overrides),
        generated=candidate.generated,
        model=found.settings.model or found.settings.served_name,
        argv=found.argv,
        requested=found.settings.shape,
        predicted=sizer.predict(found, gpus),
        identity=found.identity,
    )
    return PreparedArm(arm, found, tuple(gpu.index for gpu in gpus))


def _host_findings(target: Target, sizer: Sizer, request: CensusOptions) -> Iterator[Finding]:
    state = sizer.state
    for finding in rules.host_findings(target, state):
        if not (request.no_outage and finding.code == "no-hold"):
            yield finding
    yield from measuring_findings(target, state)
    yield from rules.production_findings(state, sizer.production, accept_drift=request.accept_drift)
    for damage in sizer.damage(sizer.production) if state.active else ():
        yield refusal("model-damaged", f"Production could not start again: {damage}")


def _give_way_findings(
    target: Target, state: ServiceState, request: CensusOptions, expected: Forecast
) -> Iterator[Finding]:
    if request.no_outage:
        yield refusal("no-hold", "With --no-outage there is nothing to give way.", "Give only one.")
    elif state.active and not target.holding:
        why = " ".join(each.message for each in hold_findings(state)) or "Set `hold: true`."
        yield refusal("no-hold", "--give-way sees users only where it can hold them.", why)
    elif state.active and expected.restart_s > target.service.max_wait_s:
        boot, wait = map(format_duration, (expected.restart_s, target.service.max_wait_s))
        yield caution(
            "downtime",
            f"Production takes about {boot} to boot, and max_wait is {wait}. So a user who arrives "
            "in the window gets 503 although it closes at once. Raise --max-wait.",
        )


def _plan_findings(
    request: CensusOptions, expected: Forecast, dropped: Sequence[Dropped], *, none_left: bool
) -> Iterator[Finding]:
    limit_s = math.inf if request.no_outage else request.max_downtime_s
    if expected.runs and expected.restart_s >= limit_s:
        message = f"Production alone takes {format_duration(expected.restart_s)} to start."
        yield refusal("downtime", message, "Raise --max-downtime.")
    if expected.downtime_s > limit_s:
        message = "The arms are likely to outlast --max-downtime. The last may be skipped."
        yield caution("downtime", message)
    if none_left:
        message = f"None of the {len(dropped)} arms for this goal can fit."
        yield refusal("no-fit", message, "Lower the slots or context in --want.")


def _report(
    ready: Ready,
    findings: Sequence[Finding],
    arms: Sequence[PreparedArm],
    dropped: Sequence[Dropped],
) -> Preflight:
    request, target, expected = ready.request, ready.target, ready.forecast
    problems = rules.refusals(findings)
    enough = len(ready.arms) == len(arms) or (request.skip_failing and bool(ready.arms))
    limit_s = 0 if request.no_outage else request.max_downtime_s
    downtime_s = min(expected.downtime_s, limit_s) if ready.state.active else 0
    apart = not rules.refusals(beside_findings(target, ready.state))
    roomy = bool(ready.arms) and all(arm.could_run_beside for arm in ready.launched)
    shared = any(shares_a_device(ready.production.gpus, arm.gpus) for arm in ready.arms)
    report = updated(
        ready.report,
        ok=enough and not problems,
        problems=(*problems, *(problem for arm in arms for problem in arm.problems)),
        warnings=rules.warnings(findings),
        arms=tuple(map(_checked, arms)),
        dropped=tuple(dropped),
        expected_downtime_s=downtime_s,
        earlier_runs=expected.runs,
        worst_downtime_s=worst_downtime_s(ready.state, request.max_downtime_s, expected),
        max_downtime_s=limit_s,
        no_outage=request.no_outage,
        could_run_beside=apart and roomy and not (ready.load and shared),
        commands=target.runtime.control_commands(target.account, target.guard),
        drain=target.service.drain,
        undrain=target.service.undrain,
    )
    unused = {"commands": (), "drain": None, "undrain": None, "worst_downtime_s": 0}
    return report.model_copy(update=unused) if request.no_outage else report


def _checked(prepared: PreparedArm) -> CheckedArm:
    found = {"ok": not prepared.problems, "gate": prepared.checked.gate.method}
    return CheckedArm.model_validate({**dict(prepared.arm), **found})
