"""A tune's pre-flight: what is tuned and for what, and the arms to check for each window."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import get_args

from fleet.checks.window import refusals
from fleet.errors import FleetError, Refused
from fleet.host.access import Site
from fleet.inventory.schema import ProbeName
from fleet.inventory.workload import parse_load
from fleet.jobs.census.arms import BASELINE, Candidate
from fleet.jobs.census.beside import beside_findings, free_cards
from fleet.jobs.census.options import CensusOptions
from fleet.jobs.census.preflight import (
    Ready,
    check_candidates,
    look_at_production,
    production_arm,
)
from fleet.jobs.census.report import PreflightFailed
from fleet.jobs.census.sizing import Sizer
from fleet.jobs.census.timing import forecast_for
from fleet.jobs.promote.edits import diff_of, files_for
from fleet.jobs.tune.course import Course, TuneForecast
from fleet.jobs.tune.merging import less_context, tuning_of
from fleet.jobs.tune.options import UNHELD_DOWNTIME_S, TuneOptions
from fleet.jobs.tune.promoting import bake_for
from fleet.jobs.tune.report import FAILING, TunePlan, Users
from fleet.jobs.tune.space import search_space
from fleet.jobs.tune.stored import digest, unfinished
from fleet.jobs.tune.window import Batch
from fleet.jobs.tune.workload import choose_loads
from fleet.measure.forecast import Forecast
from fleet.measure.gain import LOOKS, MOST_TURNS, is_productions_turn
from fleet.measure.qualify import too_little_context
from fleet.measure.recent_traffic import RecentTraffic
from fleet.measure.search import MOST_TRIALS, Point
from fleet.progress import Progress
from fleet.quantities import format_duration
from fleet.records.census import Arm, Census, Dropped
from fleet.records.load import LoadPlan
from fleet.records.tuning import TunedKnob, Tuning
from fleet.service.overrides import changed, changes_for
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.bake import require_lasting

_FULL_PROBES = {"load", "fill", "drift", "cache"}
"""The winner takes these, besides the inventory's."""


class Study:
    """Making one looks at production, and changes nothing."""

    def __init__(
        self, site: Site, name: str, options: TuneOptions, progress: Progress, began: float
    ) -> None:
        self._site, self._options, self._progress = site, options, progress
        listed = site.service(name)[1]
        probes = tuple(p for p in get_args(ProbeName) if p in {*listed.probes, *_FULL_PROBES})
        self._request: CensusOptions = options.having(probes=probes, skip_failing=True)
        self._target, self._sizer = target, sizer = self._look()
        self._fresh_look = True
        if not sizer.state.serves_its_model:
            raise Refused(
                f"{name} on {site.name} is not serving, so there is nothing to compare with.",
                "Start it first.",
            )
        if bake_for(options, listed):
            require_lasting(target)
        self._identity, self._traffic = _identity(sizer), RecentTraffic(target, sizer.state)
        self.earlier, tuning = self._begin()
        space = search_space(sizer.state, sizer, tuning.search_load, options.goal, options.vary)
        knobs = tuple(
            TunedKnob(name=k.name, current=k.current, values=k.labels) for k in space.knobs
        )
        self.start = updated(
            tuning, knobs=knobs, budget_s=options.budget_s, command=options.command
        )
        self._dropped = [Dropped(name=what, reason=why) for what, why in space.left_out]
        for knob in (knob for knob in space.knobs if knob.kind == "asked"):
            for label in knob.labels:
                if label != knob.current and (why := space.problem({knob.name: label})):
                    self._drop(space.name({knob.name: label}), why)
        self._expected = self._forecast(tuning.search_load)
        self._beside = self._may_run_beside()
        self.course = Course(space, _in_seconds(self._expected), options.budget_s, 0, began)
        self._set_limit()

    @property
    def users(self) -> Users:
        if self._beside:
            return "beside"
        return users_of(self._target)

    def trials(self, tuning: Tuning) -> Batch | None:
        """The search's next candidates, less those that pre-flight refuses. None if it is over."""
        space = self.course.space
        while points := self.course.candidates(tuning):
            named = {space.name(point): point for point in points}
            candidates = [Candidate(n, space.overrides(p), True) for n, p in named.items()]
            ready = self._checked(candidates, tuning.search_load, control=not tuning.trials)
            for name, why in self._refused(ready):
                if not named[name]:
                    raise Refused(f"--want cannot be met by {name}: {why}.", "Nothing was stopped.")
                space.reject(named.pop(name), why)
                self._drop(name, why)
            if self.course.next_point(tuning) in named.values():
                arms = tuple(each for each in ready.arms if each.arm.name in named)
                return self._batch(replace(ready, arms=arms), [named[a.arm.name] for a in arms])
        if not tuning.trials:
            why = "\n".join(f"{one.name}: {one.reason}" for one in self._dropped[-8:])
            raise Refused(
                f"There is nothing to try on {self._target.name}.\n{why}".strip(),
                "Nothing was stopped. Name knobs of your own with --vary 'KEY=a,b'.",
            )
        return None

    def turns(self, tuning: Tuning, winner: Arm) -> Batch:
        """The confirmation's turns that are still to run. The first of all is the control arm's."""
        point = next(trial.point for trial in tuning.trials if trial.arm == winner.name)
        numbers = range(len(tuning.turns) or 1, 2 * MOST_TURNS)
        candidates = [
            Candidate(f"{BASELINE}, turn {n // 2 + 1}", {}, True)
            if is_productions_turn(n)
            else Candidate(f"{winner.name}, turn {n // 2 + 1}", winner.overrides, True)
            for n in numbers
        ]
        ready = self._checked(candidates, tuning.held_out_load, control=not tuning.turns)
        if len(ready.arms) < len(candidates):
            raise PreflightFailed(ready.report)
        return self._batch(ready, [None if is_productions_turn(n) else point for n in numbers])

    def diff(self, winner: Arm) -> tuple[str, ...]:
        """Empty where the service's files cannot be edited, which `promote` explains."""
        state = self._sizer.state
        with suppress(FleetError):
            wanted = changed(state, changes_for(state, winner.overrides))
            return diff_of(state.definition, files_for(self._target, state, wanted))
        return ()

    def plan(self, tuning: Tuning, batch: Batch | None) -> TunePlan:
        course, forecast = self.course, self.course.forecast
        trials = 0
        if tuning.winner is None:
            asked = sum(map(len, self._options.vary.values()))
            most = max(1, MOST_TRIALS + asked + 1 - len(tuning.trials))
            trials = min(most, len(course.search(tuning).candidates(most)) + (not tuning.trials))
        confirming_s = forecast.confirmation_s(2 * forecast.trial_s, min(LOOKS))
        expected_s = forecast.outage_s + trials * forecast.trial_s + confirming_s
        report = batch.ready.report if batch else None
        return TunePlan(
            host=self._site.name,
            service=self._target.name,
            guard=self._target.guard,
            users=self.users,
            goal=self._options.goal,
            slo=tuning.search_load.slo,
            load=tuning.search_load.load,
            load_source=tuning.load_source,
            knobs=tuning.knobs,
            candidates=report.arms if report and tuning.winner is None else (),
            dropped=tuple(self._dropped),
            resumes=self.earlier.run_id if self.earlier else None,
            trials=trials,
            trial_s=round(forecast.trial_s, 1),
            expected_s=round(min(expected_s, course.budget_s, course.max_downtime_s), 1),
            guess=forecast.guess,
            budget_s=course.budget_s,
            max_downtime_s=0 if self._beside else course.max_downtime_s,
            max_wait_s=self._target.service.max_wait_s,
            warnings=(*(report.warnings if report else ()), *self._too_long_for_a_gap()),
            command=tuning.command,
        )

    def require_time(self, tuning: Tuning) -> None:
        course, forecast = self.course, self.course.forecast
        if course.has_time(tuning):
            return
        flag = "--budget" if course.budget_s <= course.max_downtime_s else "--max-downtime"
        trial, outage = map(format_duration, (forecast.trial_s, forecast.outage_s))
        first = ", production's own comes first" if not tuning.trials else ""
        raise Refused(
            f"{flag} is too small for one trial: each takes about {trial}"
            f"{' (a guess)' if forecast.guess else ''}{first}, production's stop and start take "
            f"{outage}, and {format_duration(max(0, course.left_s))} are left.",
            f"Nothing was stopped. Raise {flag}, or give a lighter --load.",
        )

    def _begin(self) -> tuple[Census | None, Tuning]:
        """Any unfinished tune to go on with. That one keeps its requests."""
        options, service = self._options, self._target.service
        folder = Path() if options.load else self._site.inventory_path.parent
        choose = cache(partial(choose_loads, self._traffic, self._sizer, folder, options.budget_s))
        # No record keeps the requests of the operator's file, so they are read again.
        own = choose() if parse_load(service.load or "").file else None
        lines = own and (own.search_load.lines, own.held_out_load.lines)
        asked = (options.goal, options.vary, service.load, service.slo, service.margin_mib)
        question = digest(self._identity, asked, lines)
        earlier = (
            None if options.fresh else unfinished(self._site.name, self._target.name, question)
        )
        if earlier:
            return earlier, updated(tuning_of(earlier), **(own._asdict() if own else {}))
        return None, Tuning(question=question, budget_s=options.budget_s, **choose()._asdict())

    def _drop(self, name: str, why: str) -> None:
        """One bad value spoils many candidates, and is reported once."""
        if all(each.reason != why for each in self._dropped):
            self._progress.warn(f"Leaving out {name}: {why}")
        self._dropped.append(Dropped(name=name, reason=why))

    def _look(self) -> tuple[Target, Sizer]:
        own = [{key: value} for key, values in self._options.vary.items() for value in values]
        return look_at_production(self._site, self._request, own, self._progress)

    def _checked(self, candidates: Sequence[Candidate], load: LoadPlan, *, control: bool) -> Ready:
        """Every window gets the whole of pre-flight."""
        if not self._fresh_look:
            agreed = self.users
            self._target, self._sizer = self._look()
            self._fresh_look = True
            if self.users in FAILING and self.users != agreed:
                raise Refused("Requests can no longer be held, and would fail.")
            if _identity(self._sizer) != self._identity:
                raise Refused("Production has changed since the trials began.")
        self._progress.step("Checking the candidates")
        request = self._request.having(
            no_outage=self._beside,
            give_way=bool(self._target.holding) and not self._beside,
            max_downtime_s=self.course.max_downtime_s,
        )
        ready = check_candidates(
            self._site,
            self._target,
            self._sizer,
            request,
            candidates,
            load,
            self._progress,
            control=control,
            expected=replace(self._expected, downtime_s=0),
            traffic=self._traffic,
        )
        problems = ready.report.problems
        no_room = any(each.code in ("no-room", "disturbs") for each in problems)
        if self._beside and not self.course.opened and no_room:
            self._beside = False
            self._set_limit()
            return self._checked(candidates, load, control=control)
        if any(each.arm is None for each in problems):
            raise PreflightFailed(ready.report)
        if control and ready.arms and ready.control is None:
            why = (w for w in ready.report.warnings if "control arm" in w)
            raise Refused(" ".join(why), "A tune needs it, as the figure to beat.")
        return ready

    def _refused(self, ready: Ready) -> Iterator[tuple[str, str]]:
        """Each candidate that pre-flight refuses, or that would cost context unasked."""
        had = self._sizer.state.served.shape.context_per_slot or 0
        small = {e.arm.name: why for e in ready.arms if (why := too_little_context(e.arm))}
        for arm in ready.report.arms:
            has = arm.requested.context_per_slot or had
            if not arm.ok:
                said = (one.message for one in ready.report.problems if one.arm == arm.name)
                yield arm.name, "; ".join(said)
            elif arm.name in small:
                yield arm.name, f"it {small[arm.name]}"
            elif has < had and self._options.goal is None:
                yield arm.name, f"it {less_context(has, had)}; only --want allows that"

    def _batch(self, ready: Ready, points: Sequence[Point | None]) -> Batch:
        self._fresh_look = False
        passed = {each.arm.name for each in ready.arms}
        report = updated(
            ready.report,
            arms=tuple(arm for arm in ready.report.arms if arm.name in passed),
            dropped=tuple(self._dropped),
            expected_downtime_s=None,
        )
        return Batch(replace(ready, report=report), points)

    def _forecast(self, load: LoadPlan) -> Forecast:
        """For production's own launch as an arm with every probe."""
        own = production_arm(self._sizer)
        servers = [(own.arm, own.checked)] * 2
        return forecast_for(self._target, self._sizer, self._request, servers, load, control=False)

    def _may_run_beside(self) -> bool:
        """Only on free cards like production's, with the whole model there, are figures true."""
        sizer = self._sizer
        cards = free_cards(sizer, self._site.entry.services)
        obstacles = refusals(beside_findings(self._target, sizer.state))
        return bool(cards) and not (obstacles or sizer.production.settings.host_offload)

    def _set_limit(self) -> None:
        options = self._options
        usual = UNHELD_DOWNTIME_S if self.users in FAILING else options.budget_s
        limit = options.budget_s if self._beside else options.max_downtime_s or usual
        self.course.max_downtime_s = min(limit, options.budget_s)

    def _too_long_for_a_gap(self) -> Iterator[str]:
        forecast = self.course.forecast
        gap_s = (self._target.service.max_wait_s - forecast.outage_s) / 2
        longest_s = forecast.trial_s + forecast.probes_s
        if self.users in ("held", "partly_held") and longest_s > gap_s:
            what, took = "A trial", forecast.trial_s
            if took <= gap_s:
                what, took = "The winner's probing", longest_s
            yield (
                f"{what} takes about {format_duration(took)}, and a user who arrives ends it "
                f"within {format_duration(max(0, gap_s))}. If users leave no gap that long, raise "
                "--max-wait."
            )


def users_of(target: Target) -> Users:
    """What happens to them while production is stopped."""
    if target.holding and not target.holding.partial:
        return "held"
    if target.service.drain:
        return "drained"
    return "partly_held" if target.holding else "failed"


def _identity(sizer: Sizer) -> str:
    """Of all that a trial's figures depend on."""
    state, gpus = sizer.state, [gpu.index for gpu in sizer.gpus]
    hardware = state.host.hardware(gpus)
    found = sizer.production.identity
    files = [f and (f.path, f.digest) for f in (found.binary, found.model, *found.other_files)]
    model = state.model.name if state.model else None
    return digest(state.configuration, files, found.version, model, hardware.gpus, hardware.cpus)


def _in_seconds(expected: Forecast) -> TuneForecast:
    [arm] = expected.arms
    others = {name: seconds for name, seconds in arm.probes_s.items() if name != "load"}
    return TuneForecast(
        trial_s=arm.total_s - sum(others.values()),
        probes_s=2 * sum(others.values()) - others.get("fill", 0),
        outage_s=(expected.stop_s or 1) + expected.restart_s,
        guess=not expected.runs,
    )
