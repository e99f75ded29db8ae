"""The answers of an engine's parser that is slow to start, as vLLM's is.

One start answers for every launch of the same program. An answer is kept on the controller, under
a digest of the command and of the host's stamp, so any change on the host leads to another name.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.host.command import Command, Outcome
from fleet.host.scripts import ScriptRunner
from fleet.paths import write_atomically
from fleet.records.store import state_dir
from fleet.service.launch import Launch
from fleet.service.run_checks import run_checks

if TYPE_CHECKING:
    from fleet.engines.python_parser import PythonParser

_MOST_KEPT = 1000
_STAMP_S = 20


def ask_parser(
    runner: ScriptRunner, parser: "PythonParser", launches: Sequence[Launch], seconds: int
) -> list[Outcome]:
    """One for each launch. Where the parser gave no answer, it is the outcome of its start."""
    stamping = [one.as_check(parser.stamping(one.command, [one.command])) for one in launches]
    stamped = run_checks(runner, stamping, seconds=min(seconds, _STAMP_S))
    stamps = (parser.stamp(stamped.outcome(command)) for command in stamping)
    files = [
        _file(stamp, _identity(parser, one, [one.command])) if stamp else None
        for one, stamp in zip(launches, stamps, strict=True)
    ]
    found = {n: kept for n, file in enumerate(files) if file and (kept := _kept(file))}
    groups: dict[str, list[int]] = defaultdict(list)
    for number, launch in enumerate(launches):
        if number not in found:
            groups[_identity(parser, launch, [])].append(number)
    for numbers in groups.values():
        like, commands = launches[numbers[0]], [launches[n].command for n in numbers]
        asking = like.as_check(parser.asking(like.command, commands))
        outcome = run_checks(runner, [asking], seconds=seconds).outcome(asking)
        answers = dict(zip(numbers, parser.answers(outcome), strict=False))
        found |= dict.fromkeys(numbers, outcome) | answers
        for number, answer in answers.items():
            if file := files[number]:
                _keep(file, answer)
    return [found[number] for number in range(len(launches))]


def _identity(parser: "PythonParser", launch: Launch, commands: Sequence[Command]) -> str:
    """A script's own variables differ between arms, and mean nothing to the parser."""
    reads = launch.engine.commandline.reads_variable
    check = launch.as_check(parser.asking(launch.command, commands))
    env = {name: check.env[name] for name in sorted(check.env) if reads(name)}
    return ascii(replace(check, env=env, config=None))


def _file(stamp: str, identity: str) -> Path:
    return state_dir() / "parsed" / hashlib.sha256(f"{stamp} {identity}".encode()).hexdigest()


def _kept(file: Path) -> Outcome | None:
    try:
        status, _, output = file.read_text().partition("\n")
        file.touch()
        return Outcome(int(status), output)
    except (OSError, ValueError):
        return None


def _keep(file: Path, answer: Outcome) -> None:
    """An answer that cannot be kept is only asked for again."""
    with suppress(OSError):
        write_atomically(file, f"{answer.status}\n{answer.output}", mode=0o600)
        by_use = sorted(file.parent.iterdir(), key=lambda path: path.stat().st_mtime)
        for path in by_use[:-_MOST_KEPT]:
            path.unlink()
