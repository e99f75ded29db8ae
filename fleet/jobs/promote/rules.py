"""Whether a measurement still applies to a host. Each rule is a pure function of the facts."""

from collections.abc import Iterator, Sequence

from fleet.checks.gate import CheckedLaunch
from fleet.engines import Engine
from fleet.engines.flags import is_flag, uses
from fleet.errors import Refused
from fleet.measure.qualify import Requirements, context_for, objection
from fleet.measure.tradeoffs import tradeoffs
from fleet.records.census import Arm, Census, Goal
from fleet.records.files import FileIdentity
from fleet.records.identity import Hardware
from fleet.records.shape import Shape
from fleet.service.launch import portable
from fleet.values import updated

AGAIN = "Nothing was changed. Run a census again, and promote from that."
_FELT_BY_USERS = ("context", "slots", "decode", "prefill", "goodput", "throughput", "latency")


def require_qualified(census: Census, arm: Arm, *, force: bool) -> None:
    if arm.verdict not in ("fits", "tight"):
        found = f"{arm.verdict}: {arm.reason}" if arm.verdict else "production itself"
        raise Refused(
            f"In run {census.run_id}, {arm.name} is {found}.", "Only an arm that fit is promoted."
        )
    if (why := disqualification(census, arm)) and not force:
        raise Refused(
            f"Run {census.run_id} disqualified {arm.name}: it {why}.",
            f"Nothing was changed. See `fleet report --run {census.run_id}`, or give --force.",
        )


def disqualification(census: Census, arm: Arm) -> str | None:
    """Why its census ruled the arm out, as words after its name.

    Without --want, a shape below production's is only a loss: the operator wrote that arm.
    """
    goal = census.goal
    if not (goal or census.slo):
        if not context_for(arm, 1):
            # An engine that reports no shape is judged by its probes alone.
            arm = updated(arm, served=Shape(slots=1, context_per_slot=1))
        goal = Goal(context_per_slot=1)
    return objection(arm, Requirements(goal, census.slo), census.arms, census.baseline)


def losses(census: Census, arm: Arm) -> list[str]:
    """The context, slots and speed that users would lose, as words after the arm's name."""
    if census.baseline is None:
        return []
    needs = Requirements(census.goal, census.slo, census.margin_mib)
    return [
        one.text + (", though that was measured beside other work" if one.doubtful else "")
        for one in tradeoffs(arm, census.baseline, needs)
        if not one.gain and one.aspect in _FELT_BY_USERS
    ]


def question(census: Census, arm: Arm) -> str:
    """What the operator is asked before the outage."""
    against = [*filter(None, [disqualification(census, arm)]), *losses(census, arm)]
    if not against:
        return f"Stop production, and promote {arm.name}?"
    return f"{arm.name} {'; '.join(against)}. Stop production, and promote it anyway?"


def other_hardware(measured: Hardware, here: Hardware) -> str | None:
    if measured.gpus != here.gpus:
        cards = [", ".join(hardware.gpus) or "no GPU" for hardware in (measured, here)]
        return f"The arm was measured on {cards[0]}, and this has {cards[1]}."
    less = measured.ram_mib and here.ram_mib and here.ram_mib < 0.95 * measured.ram_mib
    if not here.gpus and less:
        return "The arm was measured on a host with more memory."
    return None


def changed_since(engine: Engine, arm: Arm, now: CheckedLaunch) -> Iterator[str]:
    then, found = arm.identity, now.identity
    if _differs(then.binary, found.binary) or then.version != found.version:
        yield f"The binary {now.argv[0]} has changed since it was measured."
    files = {file.path: file for file in filter(None, (found.model, *found.other_files))}
    for file in filter(None, (then.model, *then.other_files)):
        if _differs(file, files.get(file.path)):
            yield f"{file.path} has changed since it was measured."
    if _in_any_spelling(engine, arm.argv) != _in_any_spelling(engine, now.argv):
        yield "The command would not be the one that was measured."


def _in_any_spelling(engine: Engine, argv: Sequence[str]) -> tuple[object, ...]:
    """Version 1 stored an arm's flags last, and under the arm's own spelling."""
    program, *words = portable(engine, argv) or ("",)
    line = engine.commandline
    given = [(min(line.set_flag(flag, "").aliases or [flag]), value) for flag, value in uses(words)]
    others = [word for word in words if not is_flag(word)]
    return program, sorted(given, key=lambda use: use[0]), sorted(others)


def cautions(census: Census, arm: Arm, here: Hardware) -> Iterator[str]:
    if why := disqualification(census, arm):
        yield f"Its census disqualified {arm.name}: it {why}."
    yield from (f"{arm.name} {loss}." for loss in losses(census, arm))
    if arm.verdict == "tight":
        yield f"{arm.name} was tight: {arm.reason}."
    usual = census.baseline.probes if census.baseline else {}
    for name, result in arm.probes.items():
        if result.status == "fail" and (name not in usual or usual[name].status != "fail"):
            yield f"{arm.name} failed the {name} probe: {result.detail}"
    if census.hardware.driver != here.driver:
        yield f"It was measured with driver {census.hardware.driver}, and this is {here.driver}."


def _differs(then: FileIdentity | None, now: FileIdentity | None) -> bool:
    return then is not None and not then.same_content(now)
