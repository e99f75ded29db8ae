"""The tune, from a host's name to a stored record: search, confirm, and perhaps promote."""

import time

from fleet.errors import Refused
from fleet.host.access import Site, open_site
from fleet.inventory import load as load_inventory
from fleet.jobs.census.preflight import service_to_measure
from fleet.jobs.census.stored import arm_named
from fleet.jobs.options import python_api
from fleet.jobs.tune.merging import tuning_of, with_tuning
from fleet.jobs.tune.options import TuneOptions
from fleet.jobs.tune.promoting import Unasked, promote_winner
from fleet.jobs.tune.report import TunePlan
from fleet.jobs.tune.stored import collect_left_windows, only_tune, record_window, store_again
from fleet.jobs.tune.study import Study
from fleet.jobs.tune.telling import Commentary, confirm
from fleet.jobs.tune.window import Batch, Steering, tune_bundle
from fleet.progress import SILENT, Progress
from fleet.records.census import Census
from fleet.records.tuning import Tuning
from fleet.values import updated
from fleet.window.actions import look_again
from fleet.window.interrupts import held_back
from fleet.window.timeline import arms_in, cut_kind
from fleet.window.watch import Ended, run_window

_OUT_OF_TIME = "the budget ran out"
_INTERRUPTED = "an operator aborted it"


@python_api(TuneOptions, required="host")
def run_tune(options: TuneOptions, *, progress: Progress = SILENT) -> Census:
    """Search for a better configuration, confirm it against production, and store the record.

    The arguments are the options of `fleet tune`. The record is a census's, with `tuning`. A
    restore that could not be verified is returned, not raised: check `restore.state`.
    """
    with open_site(load_inventory(options.inventory), options.host, progress) as site:
        return tune(site, options, progress)


def plan_tune(site: Site, options: TuneOptions, progress: Progress) -> TunePlan:
    """Stops nothing, and stores nothing."""
    name, _ = service_to_measure(site, options.service)
    study = Study(site, name, options, progress, time.monotonic())
    study.require_time(study.start)
    tuning, batch = _next_batch(study, study.start, study.earlier)
    return study.plan(tuning, batch)


def tune(site: Site, options: TuneOptions, progress: Progress) -> Census:
    began, (name, _) = time.monotonic(), service_to_measure(site, options.service)
    with only_tune(site.name, name):
        collect_left_windows(site, name, progress)
        study = Study(site, name, options, progress, began)
        run = _TuneRun(site, study, options, progress)
        record = run.to_the_end()
        store_again(site, record, run.last_window, progress)
        # The operator agreed before the first window, and may be gone by now.
        asking = Unasked(progress) if study.course.opened else progress
        if options.promote and (promotion := promote_winner(site, record, options, asking)):
            record = with_tuning(record, promotion=promotion)
            store_again(site, record, run.last_window, progress)
    return record


def _next_batch(study: Study, tuning: Tuning, record: Census | None) -> tuple[Tuning, Batch | None]:
    """More trials, or else the winner's turns. None once there is nothing left to measure."""
    course = study.course
    if tuning.winner is None and (batch := study.trials(tuning)):
        return tuning, batch
    assert record
    if tuning.winner is None and (best := course.challenger(tuning)):
        diff, more = (
            study.diff(arm_named(record, best.arm)),
            course.search(tuning).next() is not None,
        )
        tuning = updated(tuning, winner=best.arm, diff=diff, search_cut_short=more)
    if tuning.winner is None or course.is_over(tuning):
        return tuning, None
    return tuning, study.turns(tuning, arm_named(record, tuning.winner))


class _TuneRun:
    """Window after window. The record holds whatever has been measured at any moment."""

    def __init__(self, site: Site, study: Study, options: TuneOptions, progress: Progress) -> None:
        self._site, self._study, self._options, self._progress = site, study, options, progress
        self._course = study.course
        self._record, self._tuning = study.earlier, study.start
        self.last_window: Ended | None = None
        self._commentary = Commentary(study.course, study.start, progress)

    def to_the_end(self) -> Census:
        try:
            cut = self._windows()
        except (Refused, KeyboardInterrupt) as error:
            if not (self._course.opened and self._record):
                raise
            cut = " ".join(error.message.split()) if isinstance(error, Refused) else _INTERRUPTED
        assert self._record
        record = updated(self._record, tuning=self._tuning, cut_short=cut and cut.rstrip("."))
        leader = self._course.leader(self._tuning)
        return with_tuning(
            record,
            finished=cut is None,
            leader=leader.arm if leader else None,
            effects=self._course.search(self._tuning).effects(),
            spent_s=round(self._course.spent_s, 1),
        )

    def _windows(self) -> str | None:
        """Returns why it ended before its answer."""
        study, course = self._study, self._course
        while not course.is_over(self._tuning):
            if not course.opened:
                study.require_time(self._tuning)
            elif not course.has_time(self._tuning, checked=False):
                return _OUT_OF_TIME
            # The first pre-flight began with the study.
            began = time.monotonic() if course.opened else course.began
            self._tuning, batch = _next_batch(study, self._tuning, self._record)
            if batch is None:
                break
            course.checking_s = time.monotonic() - began
            if not course.opened:
                study.require_time(self._tuning)
                asked = time.monotonic()
                confirm(study.plan(self._tuning, batch), self._options, self._progress)
                course.began += time.monotonic() - asked
            elif not course.has_time(self._tuning):
                return _OUT_OF_TIME
            if (cut := self._window(batch)) is not None:
                return cut
        return None

    def _window(self, batch: Batch) -> str | None:
        """Returns why no further window is to follow, unless that is the tune's answer."""
        site, progress, course = self._site, self._progress, self._course
        if self.last_window and look_again(site.host, self.last_window.window).aborted:
            return _INTERRUPTED
        self._commentary.report(self._tuning)
        contents, manifest = tune_bundle(batch, self._tuning, self._record, course)
        steering = Steering(site, manifest, course, self._commentary.report)
        with held_back() as interrupts:
            ended = run_window(site, contents, progress, steering, may_be_busy=True)
            steering.on_news(ended.window)
            record = record_window(site, ended, progress, contents.files["manifest.json"])
            # No record keeps the requests of the operator's file.
            loads = {n: getattr(self._tuning, n) for n in ("search_load", "held_out_load")}
            self._record, self._tuning = record, updated(tuning_of(record), **loads)
            self.last_window, course.opened = ended, True
        self._commentary.report(self._tuning)
        if not record.restore.complete or ended.lost:
            return record.cut_short or "production's return was not verified"
        return _INTERRUPTED if interrupts.count else self._after(ended, record)

    def _after(self, ended: Ended, record: Census) -> str | None:
        kind, course = cut_kind(ended.window), self._course
        if kind != "aborted" and course.is_over(self._tuning):
            return None
        # A user's long request, or one late answer of ours, is no reason to give up.
        passing = kind == "busy" or (kind == "no-answer" and len(arms_in(ended.window, "end")) > 1)
        if passing and course.has_time(self._tuning):
            return None
        if kind in ("busy", "no-lull"):
            return f"{_OUT_OF_TIME} while production was busy"
        return _OUT_OF_TIME if kind == "budget" else record.cut_short
