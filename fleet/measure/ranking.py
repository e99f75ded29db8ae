"""Arms against each other. Each step in turn keeps the arms that it cannot tell apart."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations

from fleet.measure.probes.drift import alike
from fleet.measure.qualify import Requirements, cache_bits, goodput
from fleet.measure.tradeoffs import BETTER_IN, Comparison, comparisons
from fleet.quantities import format_list
from fleet.records.census import Arm

Behind = dict[str, str]
"""By name, why each arm is out, as words after its name."""


@dataclass(frozen=True)
class Ranking:
    best: list[Arm]
    """Tied, in the order given."""
    behind: Behind
    undecided: list[str]
    """Sentences about the best."""


def rank(arms: Sequence[Arm], needs: Requirements, baseline: Arm | None) -> Ranking:
    left, undecided = list(arms), []
    behind: Behind = {}
    for step in _steps(needs, baseline):
        if len(out := step(left)) < len(left):
            behind |= out
            left = [arm for arm in left if arm.name not in out]
    if len(left) > 1 and all(arm.rate_flags for arm in left):
        names = format_list([arm.name for arm in left])
        undecided.append(f"The run cannot decide on speed between {names}: {doubt(left)}.")
    return Ranking(sorted(left, key=lambda arm: -(goodput(arm) or 0)), behind, undecided)


def doubt(arms: Sequence[Arm]) -> str:
    causes = dict.fromkeys(flag.partition(":")[0] for arm in arms for flag in arm.rate_flags)
    return f"rates were taken under {format_list(list(causes))}"


def _steps(needs: Requirements, baseline: Arm | None) -> Iterator[Callable[[list[Arm]], Behind]]:
    for aspect, compare in comparisons(needs, baseline).items():
        if aspect in ("goodput", "throughput"):
            yield _disturbed
        if aspect == "quality":
            yield partial(_worse_quality, baseline)
        elif aspect in BETTER_IN:
            yield partial(_beaten, compare, BETTER_IN[aspect])
    yield _inconclusive
    yield _coarser


def _beaten(compare: Comparison, better: str, arms: list[Arm]) -> Behind:
    """Two arms that each gain over the other, as in different probes, are not told apart."""
    gains = {
        (arm.name, other.name)
        for arm, other in permutations(arms, 2)
        if any(one.gain and one.decides and not one.doubtful for one in compare(arm, other))
    }
    wins = [(winner, loser) for winner, loser in sorted(gains) if (loser, winner) not in gains]
    losers = {loser for _, loser in wins}
    # The last winner is the one that is named, so those that lost themselves go first.
    wins.sort(key=lambda win: win[0] not in losers)
    return {loser: f"lost to {winner}, which {better}" for winner, loser in wins}


def _worse_quality(baseline: Arm | None, arms: list[Arm]) -> Behind:
    """Drift is distance from production, which is a loss only if production is no coarser."""
    if baseline and cache_bits(baseline) < max(map(cache_bits, arms)):
        return _coarser(arms)
    drifts = {
        arm.name: drift.kl_divergence
        for arm in arms
        if (drift := arm.probes.get("drift")) and drift.kl_divergence is not None
    }
    if len(drifts) < len(arms):
        return _coarser(arms)
    closest = min(drifts, key=drifts.__getitem__)
    why = f"drifted further from production than {closest}"
    return {name: why for name, nats in drifts.items() if not alike(nats, drifts[closest])}


def _coarser(arms: list[Arm]) -> Behind:
    widest = max(map(cache_bits, arms))
    return {arm.name: "had a coarser cache" for arm in arms if cache_bits(arm) < widest}


def _disturbed(arms: list[Arm]) -> Behind:
    return {
        arm.name: f"cannot be ranked, as its {doubt([arm])}, so a sound figure is preferred"
        for arm in arms
        if arm.rate_flags
    }


def _inconclusive(arms: list[Arm]) -> Behind:
    def unsure(arm: Arm) -> int:
        return sum(result.status == "inconclusive" for result in arm.probes.values())

    fewest = min(map(unsure, arms))
    why = "left more probes inconclusive" if fewest else "left a probe inconclusive"
    return {arm.name: why for arm in arms if unsure(arm) > fewest}
