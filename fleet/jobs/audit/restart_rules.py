"""Could the service start again?

A server that runs the same command from the same files is its own proof. Only where something
differs, or it is down, are the engine's checks run.
"""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from fleet.engines.replies import excerpt
from fleet.host.command import Command
from fleet.jobs.audit.catalog import Found
from fleet.jobs.audit.evidence import Evidence
from fleet.jobs.audit.next_start import (
    NextStart,
    configuration_touched,
    differences,
    rewritten,
    touched,
)
from fleet.service.checks import Checked

BLOCKERS = frozenset(
    ("unit-missing", "port-taken", "config-unreadable", "script-fails", "flags-rejected")
) | {"binary-missing", "model-missing", "driver-mismatch"}

_TIMED_OUT = (124, 137)
_SHOWN = 4


@dataclass(frozen=True)
class Doubts:
    """What only a further look at the host can settle about a command."""

    command: Command
    checks: Mapping[str, Command] = field(default_factory=dict)
    files: tuple[str, ...] = ()


def doubts(seen: Evidence, start: NextStart) -> Doubts | None:
    if not (seen.sees_all and start.command):
        return None
    line, command = seen.engine.commandline, start.command
    files = line.read(command).files
    unproved = (
        seen.running is None
        or seen.same_program is not True
        or bool(seen.deleted or differences(seen, command))
        or any(touched(seen, path) for path in _programs(seen))
    )
    if unproved:
        return Doubts(command, line.checks(command), files)
    paths = {path: seen.located(path) for path in files}
    unsure = tuple(p for p, full in paths.items() if not seen.times(full) or touched(seen, full))
    return Doubts(command, files=unsure) if unsure else None


def restart_findings(
    seen: Evidence, start: NextStart, doubted: Doubts | None, checked: Checked | None
) -> list[Found]:
    """`checked` is None where there were no doubts, or no time to settle them."""
    if not seen.sees_all:
        return [*_replaced(seen), _without_rights(seen)]
    found = [Found("config-unreadable", problem) for problem in seen.facts.file_problems[:1]]
    if doubted:
        found += _settled(seen, doubted, checked) if checked else [_out_of_time()]
    if not start.exact and not any(each.code in BLOCKERS for each in found):
        found.append(_not_captured(seen))
    if start.command and (changes := differences(seen, start.command)):
        more = f"; and {len(changes) - _SHOWN} more" if len(changes) > _SHOWN else ""
        shown = "; ".join(excerpt(change, 300) for change in changes[:_SHOWN])
        found.append(Found("argv-drift", f"Its next start would differ: {shown}{more}."))
    missing = {each.subject for each in found}
    return found + [each for each in _replaced(seen) if each.subject not in missing - {None}]


def _programs(seen: Evidence) -> list[str]:
    """The server's executable and, where that is an interpreter, its script."""
    first, *rest = seen.running.argv if seen.running else ("",)
    script = rest[:1] if posixpath.basename(first).startswith("python") else []
    return [seen.located(word) for word in (first, *script) if "/" in word]


def _settled(seen: Evidence, doubted: Doubts, checked: Checked) -> Iterator[Found]:
    command = doubted.command
    for path in [path for path in doubted.files if not checked.file(command, path)][:_SHOWN]:
        yield Found("model-missing", f"{path} is missing, or its user cannot read it.", path)
    if not doubted.checks:
        return
    program = command.argv[0]
    outcomes = checked.outcomes(doubted.checks)
    if not checked.program(command, program):
        yield Found("binary-missing", f"{program} is missing, or cannot be run.", program)
    elif any(outcome.status in _TIMED_OUT for outcome in outcomes.values()):
        yield _out_of_time()
    elif (gate := seen.engine.commandline.gate(command, outcomes)).problems:
        said = "; ".join(gate.problems[:_SHOWN])
        yield Found("flags-rejected", f"It would not start with its present flags: {said}.")
    elif gate.devices == () and seen.maps_a_gpu:
        yield Found(
            "cpu-fallback", f"{program} now sees no GPU, so its next start would not use one."
        )


def _replaced(seen: Evidence) -> Iterator[Found]:
    if seen.running is None:
        return
    files = {path: seen.located(path) for path in seen.settings.files}
    for path in [path for path, full in files.items() if rewritten(seen, full)][:_SHOWN]:
        yield Found("model-replaced", f"{path} has changed since the server started.", path)
    program, programs = seen.running.argv[0], _programs(seen)
    # A running executable cannot be written to, so the same file is the same build.
    doubtful = programs[1:] if seen.same_program else programs
    if seen.same_program is False or any(rewritten(seen, path) for path in doubtful):
        yield Found("binary-replaced", f"{program} is no longer the build that runs.", program)
    elif libraries := [path for path in seen.deleted if ".so" in posixpath.basename(path)]:
        names = ", ".join(map(posixpath.basename, libraries[:_SHOWN]))
        yield Found("library-replaced", f"It runs libraries that have been replaced: {names}.")


def _not_captured(seen: Evidence) -> Found:
    captured = seen.captured
    if not (seen.service.unit or seen.service.script):
        fix = "Give the service a `script` in the inventory."
        return Found("unchecked", "What its start command would run is unknown.", fix=fix)
    if captured is None:
        return Found("unchecked", "Its script was not followed to its end in time.")
    if captured.command:
        program = captured.command.argv[0]
        return Found(
            "unchecked", f"It starts {program}, which is not {seen.engine.title}'s server."
        )
    why = excerpt(captured.why_not, 300) or "it says nothing"
    # A script that is unchanged since it last worked may only miss the network or its old process.
    if captured.isolated and (seen.facts.state == "inactive" or configuration_touched(seen)):
        return Found("script-fails", f"Run in isolation, its script starts no server: {why}")
    return Found("unchecked", f"Its script could not be tried in isolation: {why}")


def _without_rights(seen: Evidence) -> Found:
    user = seen.facts.unit["user"]
    return Found(
        "unchecked",
        f"Whether it could start again is unknown: this account cannot see what {user} sees.",
        fix="Audit as the service's user, or allow `sudo systemd-run` without a password.",
    )


def _out_of_time() -> Found:
    return Found("incomplete", "Its next start differs from its last, and was not checked in time.")
