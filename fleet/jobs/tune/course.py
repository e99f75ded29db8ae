"""What a tune does next, from its record so far and the time that is left."""

import time
from dataclasses import dataclass, field

from fleet.jobs.census.arms import BASELINE
from fleet.jobs.tune.figures import is_settled, misses_slo, production_trial, score_of
from fleet.jobs.tune.space import Space
from fleet.measure.gain import LOOKS
from fleet.measure.search import LOSING_RATIO, Point, Search, Trial
from fleet.records.tuning import TrialResult, Tuning

_SLOW_BOOT_S = 10
"""Where production takes longer to return, checking more candidates costs less than a window."""
_OPEN_AND_COLLECT = 0.5
"""The time that a window takes outside its downtime, as a share of its pre-flight's."""
_BETWEEN_ARMS_S = 1


@dataclass(frozen=True)
class TuneForecast:
    """Seconds, before anything is measured."""

    trial_s: float
    """A boot and the load."""
    probes_s: float
    """The other probes, on production and the winner together."""
    outage_s: float
    """Production's stop and start."""
    guess: bool

    def confirmation_s(self, pair_s: float, turns: int) -> float:
        """`pair_s` is for a turn of production's and one of the winner's."""
        return self.outage_s + self.probes_s + turns * pair_s


@dataclass
class Course:
    space: Space
    forecast: TuneForecast
    budget_s: float
    max_downtime_s: float
    began: float
    """On the monotonic clock."""
    opened: bool = field(default=False, init=False)
    """This command has run a window."""
    down_s: float = field(default=0, init=False)
    """The downtime that this command has used."""
    checking_s: float = field(default=0, init=False)
    """What the last pre-flight took. A busy host or a slow engine makes that minutes."""

    @property
    def spent_s(self) -> float:
        return time.monotonic() - self.began

    @property
    def budget_left_s(self) -> float:
        return self.budget_s - self.spent_s - _OPEN_AND_COLLECT * self.checking_s

    @property
    def left_s(self) -> float:
        return min(self.budget_left_s, self.max_downtime_s - self.down_s)

    @property
    def _left_after_checks_s(self) -> float:
        """Another pre-flight uses the budget, but none of the downtime."""
        return min(self.budget_left_s - self.checking_s, self.left_s)

    def search(self, tuning: Tuning) -> Search:
        trials = [_for_search(trial) for trial in tuning.trials if trial.point is not None]
        return Search(self.space.knobs, trials, self.space.allows)

    def next_point(self, tuning: Tuning) -> Point | None:
        """None once the search is over, or must leave the rest of the budget to its winner."""
        if self._lacks_start(tuning):
            return {}
        point = self.search(tuning).next()
        return None if self._must_confirm_now(tuning) else point

    def candidates(self, tuning: Tuning) -> list[Point]:
        """The next trial, and those likeliest to follow it."""
        if self.next_point(tuning) is None:
            return []
        likely = self.search(tuning).candidates(24 if self.forecast.outage_s > _SLOW_BOOT_S else 12)
        return [{}, *likely] if self._lacks_start(tuning) else likely

    def leader(self, tuning: Tuning) -> TrialResult | None:
        best = self.search(tuning).best
        found = (t for t in tuning.trials if t.point == best and _for_search(t).score)
        return next(found, None)

    def challenger(self, tuning: Tuning) -> TrialResult | None:
        """The leader, if it could replace production."""
        leader = self.leader(tuning)
        return leader if leader and leader.arm != BASELINE and not misses_slo(leader) else None

    def load_limit_s(self, tuning: Tuning) -> float | None:
        """The time after which a trial's load is ended, since it has lost."""
        leader = self.leader(tuning)
        if not (leader and leader.load_s):
            return None
        # Under an SLO only one level counts, and a slower server may be the one that meets it.
        unsure = misses_slo(leader) or (leader.goodput_rps and len(tuning.search_load.counts) > 1)
        return leader.load_s * LOSING_RATIO * (2 if unsure else 1)

    def has_time(self, tuning: Tuning, *, checked: bool = True) -> bool:
        """For the next trial or turn, production's return, and any pre-flight before them."""
        if tuning.winner is None:
            needed = self._trial_s(self.leader(tuning)) * (1 if tuning.trials else 2)
        elif tuning.turns:
            needed = self._pair_s(tuning) / 2
        else:
            needed = self._pair_s(tuning)
        left_s = self.left_s if checked else self._left_after_checks_s
        return left_s >= needed + self.forecast.outage_s

    def is_over(self, tuning: Tuning) -> bool:
        if tuning.winner:
            return is_settled(tuning)
        return bool(tuning.trials) and not (self.candidates(tuning) or self.challenger(tuning))

    def _lacks_start(self, tuning: Tuning) -> bool:
        """Whether the layout that --want asks for has yet to be measured."""
        return bool(self.space.overrides({})) and all(t.point != {} for t in tuning.trials)

    def _must_confirm_now(self, tuning: Tuning) -> bool:
        """With far too little time for a confirmation, it is left to the next command."""
        if not self.challenger(tuning):
            return False
        least, ample = (
            self.forecast.confirmation_s(self._pair_s(tuning), turns) for turns in sorted(LOOKS)[:2]
        )
        reserve = max(least, min(ample, self.budget_s / 2)) + self._trial_s(self.leader(tuning))
        return 0.7 * least <= self._left_after_checks_s < reserve

    def _pair_s(self, tuning: Tuning) -> float:
        return self._trial_s(production_trial(tuning)) + self._trial_s(self.leader(tuning))

    def _trial_s(self, like: TrialResult | None) -> float:
        return (like.seconds if like and like.seconds else self.forecast.trial_s) + _BETWEEN_ARMS_S


def _for_search(trial: TrialResult) -> Trial:
    score = None if trial.ruled_out else score_of(trial)
    return Trial(trial.point or {}, score, meets=not misses_slo(trial), no_fit=trial.no_fit)
