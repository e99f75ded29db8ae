"""Answering an open window: can this arm still win, and can any that is yet to run?"""

from collections.abc import Sequence
from dataclasses import replace

from fleet.measure.judge import judge
from fleet.measure.probes import PROBES
from fleet.measure.qualify import Requirements, cache_bits, objection
from fleet.measure.recommend import recommend
from fleet.records.census import Arm, Census, Goal
from fleet.records.manifest import read_manifest
from fleet.records.probes import ProbeResult, Spread
from fleet.values import updated
from fleet.window.handle import Event, Window
from fleet.window.timeline import arms_in
from fleet.window.watch import ArmWatcher

_UNBEATEN = Spread(median=1e12, low=1e12, high=1e12)
_PASSED = ProbeResult(status="pass", cached_share=1)


class Decider(ArmWatcher):
    """Answers the questions in templates/census/choosing.sh."""

    def answer(self, window: Window, question: str) -> str | None:
        topic, *about = question.split("-", 2)
        if topic not in ("spare", "next") or not (seen := self.so_far(window, int(about[0]))):
            return None
        number, manifest = int(about[0]), read_manifest(seen.evidence["manifest.json"])
        if topic == "spare":
            as_if = Event(window.now, "arm", f"{number} end served")
            seen = replace(seen, window=replace(window, events=(*window.events, as_if)))
            return "yes" if is_out(judge(manifest, seen), number - 1, about[1]) else "no"
        census, ended = judge(manifest, seen), {0, *arms_in(window, "end")}
        control = len(census.arms) + 1
        if manifest.control_waits and control not in ended and needs_control(census):
            return str(control)
        done = max(ended - {control}) if number == control else number
        decided = is_decided(census, done, manifest.subjects[done].setup.names)
        return "stop" if decided else str(done + 1)


def needs_control(census: Census) -> bool:
    """Whether production's results could excuse an arm's failure, or keep production in place."""
    shared = {name for name, probe in PROBES.items() if probe.on_production}
    results = (arm.probes[name] for arm in census.arms for name in shared & set(arm.probes))
    if any(result.status in ("fail", "inconclusive") for result in results):
        return True
    if not (census.baseline and census.goal):
        return True
    # What production did not report, such as the size of its pool, the control arm may show.
    has, goal = census.baseline.served, census.goal
    sizes = (has.slots, goal.slots), (has.context_per_slot, goal.context_per_slot)
    return not any(own and wanted and own < wanted for own, wanted in sizes)


def is_out(census: Census, place: int, probe: str) -> bool:
    """Whether the arm would lose even if it did best at this probe and those that follow."""
    *earlier, arm = census.arms[: place + 1]
    # With no goal, an arm may well be meant to be smaller than production.
    needs = Requirements(census.goal or Goal(context_per_slot=1))
    if objection(arm, needs, census.arms, census.baseline):
        return True
    # Its figures are what the operator wrote it for, and a load's cannot be foreseen.
    if not arm.generated or (census.load and probe != "fill"):
        return False
    best = {"drift": updated(_PASSED, kl_divergence=0.0)} if probe == "drift" else {}
    # It may be tight only for a growth that the fill would show it not to have.
    hopeful = updated(arm, verdict="fits", probes={**arm.probes, **best})
    return not _is_named(census, earlier, hopeful, ties=True)


def is_decided(census: Census, done: int, probes: Sequence[str]) -> bool:
    """Whether no arm after the first `done` could be recommended, at its very best."""
    measured = census.arms[:done]
    return not any(_could_win(census, measured, arm, probes) for arm in census.arms[done:])


def _could_win(census: Census, measured: Sequence[Arm], arm: Arm, probes: Sequence[str]) -> bool:
    """A coarser cache is taken to lose on quality, which ranks above speed and below an SLO."""
    best = recommend(measured, census.goal, census.baseline, census.slo, census.margin_mib)
    leader = next((each for each in measured if each.name == best.arm), None)
    leader = leader or (census.baseline if best.keep_production else None)
    if leader is None or census.slo or arm.requested.context_per_slot is None:
        return True
    coarser = cache_bits(arm) < cache_bits(leader)
    if census.load and not coarser:
        return True
    # An arm of a goal has production's model and build, and so its failures too.
    results = dict(leader.probes) if arm.generated else dict.fromkeys(leader.probes, _PASSED)
    results.pop("drift", None)
    if "drift" in probes and not coarser:
        results["drift"] = updated(_PASSED, kl_divergence=0.0)
    if "rate" in probes:
        # Prefill is compared only at the same depth, so the leader's is kept.
        rate = leader.probes.get("rate", _PASSED)
        results["rate"] = updated(rate, status="pass", decode_tps=_UNBEATEN, prefill_tps=_UNBEATEN)
    served = updated(arm.requested, slots=arm.requested.slots or leader.served.slots)
    hopeful = arm.model_copy(update={"verdict": "fits", "served": served, "probes": results})
    return _is_named(census, measured, hopeful, ties=False)


def _is_named(census: Census, others: Sequence[Arm], arm: Arm, *, ties: bool) -> bool:
    best = recommend([*others, arm], census.goal, census.baseline, census.slo, census.margin_mib)
    return arm.name == best.arm or (ties and arm.name in best.tied_with)
