"""One window of a tune: what it carries to the host, and the controller's part while it is open."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fleet.host.access import Site
from fleet.jobs.census.preflight import Ready
from fleet.jobs.census.window import arms_bundle, budget_for, manifest_for
from fleet.jobs.tune.course import Course
from fleet.jobs.tune.figures import is_settled
from fleet.jobs.tune.merging import merged, tuning_of
from fleet.measure.search import Point
from fleet.measure.speed import is_quantized
from fleet.records.census import Census
from fleet.records.manifest import CensusManifest, Subject
from fleet.records.store import new_run_id
from fleet.records.tuning import Tuning
from fleet.rendering import Setting
from fleet.values import updated
from fleet.window.handle import Window
from fleet.window.opening import Budget, Bundle, summarise
from fleet.window.timeline import arms_in, time_down
from fleet.window.watch import ArmWatcher

STOP = "stop"


@dataclass(frozen=True)
class Batch:
    """The arms that were checked for one window: trials to choose from, or turns in order."""

    ready: Ready
    points: Sequence[Point | None]
    """Of each arm. None for a turn of production's."""


def tune_bundle(
    batch: Batch, tuning: Tuning, earlier: Census | None, course: Course
) -> tuple[Bundle, CensusManifest]:
    """Every arm takes the load. The first turns of a confirmation take all the probes too."""
    ready, budget = batch.ready, _budget(batch.ready, course)
    names = [each.arm.name for each in ready.arms]
    summary = summarise(ready.target, new_run_id(), "tune", budget, names)
    manifest = manifest_for(ready, summary)
    probed = 1 if tuning.winner and not tuning.turns else 0
    production, *arms = manifest.subjects
    subjects = (_load_only(production), *arms[:probed], *map(_load_only, arms[probed:]))
    control = manifest.control
    if control and not probed:
        control = _load_only(control)
    elif control and is_quantized(ready.production.arm):
        # Only its own fill shows whether production's cache forgets what the winner's does.
        control = updated(control, setup=replace(control.setup, baseline=False))
    # Later windows would only repeat pre-flight's warnings.
    census = updated(manifest.census, tuning=tuning, **({"warnings": ()} if earlier else {}))
    points = tuple(None if point is None else dict(point) for point in batch.points)
    manifest = updated(
        manifest, census=census, subjects=subjects, control=control, earlier=earlier, points=points
    )
    more: dict[str, Setting] = {
        "NEXT_ARM": "only-when-told",
        "COMMAND_ARMS": probed,
        # Production is always measured from a fresh boot, as its rivals are.
        "PROBE_WHEN_DRAINED": False,
    }
    return arms_bundle(ready, summary, budget, manifest, more, load_first=True), manifest


def _load_only(subject: Subject) -> Subject:
    return updated(subject, setup=replace(subject.setup, names=("load",), prompts={}))


def _budget(ready: Ready, course: Course) -> Budget:
    """No request is cut: the window waits for production to be idle, and else stops nothing."""
    usual, left_s = budget_for(ready), course.budget_left_s
    if ready.request.no_outage:
        return replace(usual, max_downtime_s=left_s, beside_s=left_s)
    return replace(
        usual,
        max_downtime_s=course.left_s,
        reserve_s=min(usual.reserve_s, course.left_s / 2),
        before_s=max(120, ready.target.service.probe_timeout_s),
        wait_idle_s=left_s,
        give_way_s=left_s,
    )


class Steering(ArmWatcher):
    """Names each next arm, from the results so far. See templates/census/choosing.sh."""

    def __init__(
        self, site: Site, manifest: CensusManifest, course: Course, report: Callable[[Tuning], None]
    ) -> None:
        super().__init__(site)
        self._manifest = manifest
        self._course = course
        self._report = report
        self._confirming = tuning_of(manifest.census).winner is not None
        self._down_before = course.down_s

    def on_news(self, window: Window) -> None:
        self._course.down_s = self._down_before + time_down(window)

    def answer(self, window: Window, question: str) -> str | None:
        if not (seen := self.so_far(window)):
            return None
        record, done = merged(self._manifest, seen), arms_in(window, "end")
        tuning = tuning_of(record)
        self._report(tuning)
        if record.cut_short or not self._course.has_time(tuning):
            return STOP
        return self._next_turn(tuning, done) if self._confirming else self._next_trial(tuning)

    def _next_trial(self, tuning: Tuning) -> str:
        point, points = self._course.next_point(tuning), self._manifest.points
        if point is None or point not in points:
            return STOP
        number, limit_s = points.index(dict(point)) + 1, self._course.load_limit_s(tuning)
        return f"{number}_{math.ceil(limit_s * 100)}" if limit_s else str(number)

    def _next_turn(self, tuning: Tuning, done: Sequence[int]) -> str:
        if tuning.winner is None or is_settled(tuning):
            return STOP
        return str(1 + sum(number <= len(self._manifest.points) for number in done))
