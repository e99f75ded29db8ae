"""How true a forecast is, and what --first-fit saves, on the lab."""

import fleet
from benchmarks.figure import Figure
from benchmarks.overhead import fresh_lab

ROUNDS = 9
"""Each forecast rests on one short completion, whose speed varies widely on a shared machine."""


def _middle(rounds, ratio):
    return sorted(rounds, key=lambda each: ratio(*each))[ROUNDS // 2]


def _round():
    with fresh_lab():
        fleet.run_census(host="lab", arms=["two PARALLEL=2"], probes="none")
        goal = {"host": "lab", "want": "2x512", "probes": "chat,fill"}
        whole = fleet.run_census(**goal)
        first = fleet.run_census(**goal, first_fit=True)
    return whole, first


def run():
    rounds = [_round() for _ in range(ROUNDS)]
    whole, _ = _middle(rounds, lambda whole, _: whole.expected_downtime_s / whole.downtime_s)
    error = whole.expected_downtime_s / whole.downtime_s - 1
    yield Figure(
        "Census: the forecast, after one run with other arms and probes",
        f"{whole.expected_downtime_s:.1f} s",
        f"the downtime, {whole.downtime_s:.1f} s",
        f"{error:+.0%}",
        "within 25%",
        abs(error) <= 0.25,
    )
    whole, first = _middle(rounds, lambda whole, first: first.downtime_s / whole.downtime_s)
    share = first.downtime_s / whole.downtime_s
    yield Figure(
        "Census: --first-fit, where the first of three caches fits",
        f"{first.downtime_s:.1f} s",
        f"every arm, {whole.downtime_s:.1f} s",
        f"{share:.0%}",
        "at most 40%, and the same arm",
        share <= 0.4 and first.recommendation.arm == whole.recommendation.arm,
    )
