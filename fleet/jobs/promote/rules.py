"""Whether a measurement still speaks for a host. Each rule is a pure function of the facts."""

from collections.abc import Iterator, Sequence

from fleet.engines import Engine, flags
from fleet.engines.commandline import Role
from fleet.errors import Refused
from fleet.jobs.census.inspection import Inspected
from fleet.records.census import Arm, Census, Hardware
from fleet.records.files import FileIdentity

AGAIN = "Nothing was changed. Run a census again, and promote from that."

_OWN_TO_A_RUN: tuple[Role, ...] = ("port", "bind", "log")


def require_fit(census: Census, arm: Arm) -> None:
    if arm.verdict not in ("fits", "tight"):
        found = f"{arm.verdict}: {arm.reason}" if arm.verdict else "production itself"
        raise Refused(
            f"In run {census.run_id}, {arm.name} is {found}.", "Only an arm that fit is promoted."
        )


def other_hardware(measured: Hardware, here: Hardware) -> str | None:
    if measured.gpus != here.gpus:
        cards = [", ".join(hardware.gpus) or "no GPU" for hardware in (measured, here)]
        return f"The arm was measured on {cards[0]}, and this has {cards[1]}."
    less = measured.ram_mib and here.ram_mib and here.ram_mib < 0.95 * measured.ram_mib
    if not here.gpus and less:
        return "The arm was measured on a host with more memory."
    return None


def changed_since(engine: Engine, arm: Arm, now: Inspected) -> Iterator[str]:
    then, found = arm.identity, now.identity
    if _differs(then.binary, found.binary) or then.version != found.version:
        yield f"The binary {now.argv[0]} has changed since it was measured."
    files = {file.path: file for file in filter(None, (found.model, *found.other_files))}
    for file in filter(None, (then.model, *then.other_files)):
        if _differs(file, files.get(file.path)):
            yield f"{file.path} has changed since it was measured."
    if portable(engine, arm.argv) != portable(engine, now.argv):
        yield "The command would not be the one that was measured."


def portable(engine: Engine, argv: Sequence[str]) -> tuple[str, ...]:
    """A command without the port, address and log that a census gives an arm."""
    edits = (edit for role in _OWN_TO_A_RUN for edit in engine.commandline.set_role(role, "-"))
    return flags.without(argv, [flag for edit in edits for flag in edit.spellings])


def doubts(census: Census, arm: Arm, here: Hardware) -> Iterator[str]:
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
