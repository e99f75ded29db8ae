"""Choosing a tune's next trial from those before it. Nothing here touches a host.

The search has two stages. The first trial takes all the engine's advice at once, which mends
several mistakes in one boot. Each later trial turns one knob from the best point so far: the
knobs that usually matter come first, and a knob that has just gained is turned further.
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

from fleet.engines.knobs import Knob
from fleet.measure.tradeoffs import MEASURABLE
from fleet.records.tuning import KnobEffect

Point = Mapping[str, str]
"""The label of each knob that differs from production. Production itself is empty."""

MOST_TRIALS = 12
"""Besides one for each value that the operator gave."""
_NOISE = 1.01
"""A smaller gain does not move the search."""
LOSING_RATIO = 1.25
"""A trial whose load takes this many times as long as the best one's has lost."""
_LEAST_PROMISE = 0.5
"""The gain, in percent, that a trial must promise to be worth a boot."""
_SLOPE_KEPT = 0.4
"""The share of one step's gain that the next step promises."""
_FLAT, _LONG_SHOT = 0.5, 0.05
"""What is left of a promise beyond a step that changed nothing, and for an unlikely setting."""


@dataclass(frozen=True)
class Trial:
    point: Point
    score: float | None
    """Positive, and higher is better. None where it failed, did not fit or was ended early."""
    meets: bool = True
    """It meets the SLO and the goal. One that does beats any that does not."""
    no_fit: bool = False
    """It ran out of memory, spilled, or did not keep the margin."""


def _ratio(trial: Trial, other: Trial) -> float:
    """How many times better than the other it is. Infinite or 0 where the two do not compare."""
    if trial.score is None or other.score is None:
        return math.inf if trial.score else 0 if other.score else 1
    if trial.meets != other.meets:
        return math.inf if trial.meets else 0
    return trial.score / other.score


@dataclass(frozen=True)
class Search:
    knobs: Sequence[Knob]
    """At most one is of the kind `fill`."""
    trials: Sequence[Trial]
    """In the order that they ran, with production's."""
    allows: Callable[[Point], bool]
    """False for what the planner or the flag gate rules out."""

    def next(self) -> Point | None:
        """The next trial. None when the search is over."""
        tried = [trial.point for trial in self._results]
        return next((one for one in self._wishes() if one not in tried and self._fits(one)), None)

    def candidates(self, most: int = 24) -> list[Point]:
        """What to check for a window: the next trial, and those likeliest to follow it.

        Empty when the search is over.
        """
        found: list[Point] = []
        futures = deque([self])
        while futures and len(found) < most:
            search, wins = futures.popleft(), []
            # Most trials lose, so a run of losses is followed to its end before any win is.
            while len(found) < most and (point := search.next()) is not None:
                found += [] if point in found else [point]
                won = search._supposing(point, 1.1)
                lost = search._supposing(point, 0.9)
                search, other = (won, lost) if point == search._advice else (lost, won)
                wins.append(other)
            futures += wins
        return found

    @property
    def best(self) -> Point:
        return self._leader.point

    def effects(self) -> tuple[KnobEffect, ...]:
        """Each trial against the one most like it, the largest effects first."""
        found = []
        for number, trial in enumerate(self._results[1:], 1):
            base = self._most_like(number)
            ratio = _ratio(trial, base)
            changes = {k.name: _label(k, trial.point) for k in self._turned(base, trial)}
            turned = (knob for knob in self.knobs if knob.name in changes)
            effect = KnobEffect(
                changes=changes,
                gain=round(ratio - 1, 4) if 0 < ratio < math.inf else None,
                better=ratio > _NOISE,
                mattered=not 1 / MEASURABLE < ratio < MEASURABLE,
                kept=all(_label(knob, self.best) == changes[knob.name] for knob in turned),
            )
            found.append(effect)
        return tuple(sorted(found, key=lambda one: (not one.better, -abs(_or_all(one.gain)))))

    def _most_like(self, number: int) -> Trial:
        """The best of the nearest trials. A return to production's setting gets no credit.

        A later trial counts where it took this one apart.
        """
        trial = self._results[number]
        parts = (t for t in self._results[number + 1 :] if t.point.items() < trial.point.items())
        others = (
            t for t in (*self._results[:number], *parts) if t.point.keys() <= trial.point.keys()
        )
        return min(
            others,
            key=lambda t: (not t.score, len(self._turned(t, trial)), not t.meets, -(t.score or 0)),
        )

    @cached_property
    def _results(self) -> list[Trial]:
        """One for each point, production's first. A setting that is gone takes its trials along."""
        labels = {knob.name: knob.labels for knob in self.knobs}
        found: dict[frozenset[tuple[str, str]], Trial] = {frozenset(): Trial({}, None)}
        for trial in self.trials:
            if all(label in labels.get(name, ()) for name, label in trial.point.items()):
                found[frozenset(trial.point.items())] = trial
        return list(found.values())

    @cached_property
    def _leader(self) -> Trial:
        leader = self._results[0]
        for trial in self._results[1:]:
            leader = trial if _ratio(trial, leader) > _NOISE else leader
        return leader

    def _supposing(self, point: Point, ratio: float) -> "Search":
        outcome = Trial(point, (self._leader.score or 1) * ratio, self._leader.meets or ratio > 1)
        return replace(self, trials=(*self.trials, outcome))

    def _wishes(self) -> Iterator[Point]:
        asked = [knob for knob in self.knobs if knob.kind == "asked"]
        spent = len(self._results) - 1 - sum(len(self._seen(knob)) - 1 for knob in asked)
        # Advice that did not fit is tried again with less on the GPU, or without what took memory.
        if spent < 3 and all(trial.no_fit for trial in self._results[1:]):
            yield self._advice
        for knob in asked:
            for label in knob.labels:
                if label not in self._seen(knob):
                    yield self._filled(_with(self.best, knob, label))
        if spent < MOST_TRIALS:
            moves = [move for knob in self.knobs for move in self._moves(knob)]
            for promise, knob, label in sorted(moves, key=lambda move: -move[0]):
                if promise >= _LEAST_PROMISE:
                    point = _with(self.best, knob, label)
                    yield point if knob is self._fill else self._with_room(point, knob)

    def _with_room(self, point: Point, turned: Knob) -> Point:
        """Where it would not fit, with less of a knob whose weight is no greater than its own."""
        if self._fill or self._fits(point) or not turned.takes_memory:
            return self._filled(point)
        others = (k for k in self.knobs if k.takes_memory and k is not turned)
        for knob in sorted(others, key=lambda knob: knob.weight):
            for place in reversed(range(_place(knob, point))):
                smaller = _with(point, knob, knob.labels[place])
                if knob.weight <= turned.weight and self._fits(smaller):
                    return smaller
        return point

    def _fits(self, point: Point) -> bool:
        return not self._is_over_cliff(point) and self.allows(point)

    @cached_property
    def _advice(self) -> Point:
        """As much of it as is allowed, with the earlier knobs first in line for memory."""
        point: Point = {}
        cautious = self._fill is None and any(trial.no_fit for trial in self._results)
        for knob in self.knobs:
            if knob.advised in (None, knob.current):
                continue
            here, there = _place(knob, {}), knob.labels.index(knob.advised or "")
            grows = knob.takes_memory and there > here
            if cautious and grows:
                there -= max(1, (there - here) // 2)
            for place in range(there, here, -1) if grows else [there]:
                wider = _with(point, knob, knob.labels[place])
                if self.allows(self._filled(wider, anew=True)):
                    point = wider
                    break
        return self._filled(point, anew=True)

    def _moves(self, knob: Knob) -> Iterator[tuple[float, Knob, str]]:
        """The settings worth trying from the best point, each with how much it promises."""
        here = _place(knob, self.best)
        if knob.kind == "asked":
            return
        if knob.kind == "fill":
            if knob.name not in self.best:
                yield knob.weight, knob, _label(knob, self._filled(self.best, anew=True))
                return
            top = self._top(knob, self.best)
            if (step := (top - self._missed_by - here + 1) // 2) > 0:
                yield knob.weight * min(step / 4, 1), knob, knob.labels[here + step]
            elif here > 1 and here == top:
                # A spill that nothing reported shows only as a loss of speed.
                yield knob.weight / 8, knob, knob.labels[here - 2]
            return
        known = self._compared(knob)
        doubted = self._doubts(knob)
        if knob.kind == "choice":
            for place, label in enumerate(knob.labels):
                if place != here and place not in known:
                    likely = doubted or knob.advised not in self._seen(knob) - {knob.current}
                    yield knob.weight * (1 if likely else _LONG_SHOT), knob, label
            return
        for step in (1, -1):
            place = here + step
            # A neighbour that made no difference says little of the one beyond it.
            flat = place in known and known[place] > 1 / _NOISE**2
            place += step if flat else 0
            if place in known or not 0 <= place < len(knob.labels):
                continue
            promise = knob.weight
            if behind := [other for other in known if (other - here) * step < 0]:
                # The slope on the other side shows how much this knob matters here.
                nearest = min(behind, key=lambda other: abs(other - here))
                promise = _SLOPE_KEPT * 100 * min(max(1 - known[nearest], 0.04), 0.3)
            label, onward = knob.labels[place], knob.labels[place::step]
            long_shot = knob.likely and set(onward).isdisjoint(knob.likely) and not doubted
            yield promise * (_FLAT if flat else 1) * (_LONG_SHOT if long_shot else 1), knob, label

    def _doubts(self, knob: Knob) -> bool:
        """Whether it was turned together with others in a trial that gained little or nothing."""
        served = [trial for trial in self._results[1:] if not trial.no_fit]
        return any(
            knob.name in trial.point and _ratio(trial, self._results[0]) < MEASURABLE
            for trial in served[:1]
        )

    def _compared(self, knob: Knob) -> dict[int, float]:
        """By place, how its other settings did against the best point's, with all else equal."""
        here = _place(knob, self.best)
        # What did not fit may yet do so with less of something else.
        fitted = [trial for trial in self._results if not trial.no_fit]
        pairs = [pair for pair in permutations(fitted, 2) if self._turned(*pair) == [knob]]
        found = {here: 1.0}
        # A setting may have met the best point's only by way of others.
        for one, other in pairs * len(pairs):
            if (known := found.get(_place(knob, other.point))) and other.score:
                found.setdefault(_place(knob, one.point), known * _ratio(one, other))
        return {place: ratio for place, ratio in found.items() if place != here}

    def _turned(self, one: Trial, other: Trial) -> list[Knob]:
        """The knobs that differ, less a `fill` knob that only followed the others."""
        turned = [k for k in self.knobs if one.point.get(k.name) != other.point.get(k.name)]
        fill = self._fill
        follows = fill and len(turned) > 1 and fill.name in one.point
        return [knob for knob in turned if not (follows and knob is fill)]

    def _seen(self, knob: Knob) -> set[str]:
        return {_label(knob, trial.point) for trial in self._results}

    def _is_over_cliff(self, point: Point) -> bool:
        """Whether it needs at least the memory of a trial that did not fit."""
        return any(trial.no_fit and self._covers(point, trial.point) for trial in self._results[1:])

    def _covers(self, point: Point, other: Point) -> bool:
        return all(
            _place(knob, point) >= _place(knob, other)
            if knob.takes_memory
            else other.get(knob.name) in (None, point.get(knob.name))
            for knob in self.knobs
        )

    @cached_property
    def _fill(self) -> Knob | None:
        return next((knob for knob in self.knobs if knob.kind == "fill"), None)

    def _filled(self, point: Point, *, anew: bool = False) -> Point:
        """With the `fill` knob as far as fits. Unless `anew`, production's setting may stay."""
        fill = self._fill
        if fill is None or (not anew and fill.name not in point and self.allows(point)):
            return point
        return _with(point, fill, fill.labels[max(self._top(fill, point) - self._slack, 0)])

    def _top(self, fill: Knob, point: Point) -> int:
        """The last setting that the planner allows. The first may be production's odd one out."""
        return bisect_left(
            fill.labels[1:], True, key=lambda label: not self.allows(_with(point, fill, label))
        )

    def _below_top(self, trial: Trial) -> int:
        assert self._fill
        return self._top(self._fill, trial.point) - _place(self._fill, trial.point)

    @cached_property
    def _missed_by(self) -> int:
        """By at least how many settings of the `fill` knob the planner has proved too hopeful."""
        missed = (self._below_top(trial) + 1 for trial in self._results[1:] if trial.no_fit)
        return max((0, *missed))

    @cached_property
    def _slack(self) -> int:
        """How far to stay below the planner's limit: as the best point does, or past every miss."""
        assert self._fill
        if self._fill.name in self.best:
            return max(self._below_top(self._leader), self._missed_by)
        stride = max(1, len(self._fill.labels) // 16)
        return self._missed_by and 2 * (self._missed_by - 1) + stride


def _label(knob: Knob, point: Point) -> str:
    return point.get(knob.name, knob.current)


def _place(knob: Knob, point: Point) -> int:
    return knob.labels.index(_label(knob, point))


def _with(point: Point, knob: Knob, label: str) -> Point:
    others = {name: value for name, value in point.items() if name != knob.name}
    return others if label == knob.current else {**others, knob.name: label}


def _or_all(gain: float | None) -> float:
    return math.inf if gain is None else gain
