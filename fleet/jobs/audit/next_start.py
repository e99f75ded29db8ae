"""What a service would run if it started now, and how that differs from what runs."""

import posixpath
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from string import Template

from fleet.engines import flags
from fleet.engines.commandline import Role
from fleet.host.command import Command
from fleet.jobs.audit.evidence import Evidence

_ROLES: tuple[Role, ...] = ("model", "context", "slots", "kv_type", "port")
_NOT_THE_SERVERS = ("PATH", "HOME", "TMPDIR")
_CLOCK_ERROR_S = 0.03


@dataclass(frozen=True)
class NextStart:
    command: Command | None
    exact: bool
    """The unit or its script gave this command. Otherwise it is worked out from the keys."""


def next_start(seen: Evidence) -> NextStart:
    line, captured = seen.engine.commandline, seen.captured
    if captured and captured.command and line.recognises(captured.command.argv):
        return NextStart(captured.command, exact=True)
    return NextStart(_guess(seen), exact=False)


def differences(seen: Evidence, then: Command) -> list[str]:
    """Each as `was -> would be`."""
    if (now := seen.running) is None:
        return []
    line = seen.engine.commandline
    coming = line.read(then)
    # A log's name may hold the date.
    was, will = _by_flag(now, seen.settings.log), _by_flag(then, coming.log)
    found = [
        f"{was.get(flag, f'no {flag}')} -> {will.get(flag, f'no {flag}')}"
        for flag in {**was, **will}
        if was.get(flag) != will.get(flag)
    ]
    if seen.settings.model != coming.model and not any(str(coming.model) in d for d in found):
        found.append(f"{seen.settings.model} -> {coming.model}")
    if not any(_same_program(word, then.argv[0]) for word in now.argv[:2]):
        found.append(f"{now.argv[0]} -> {then.argv[0]}")
    return [*found, *_variables(seen, now, then)]


def touched(seen: Evidence, path: str) -> bool:
    """Whether anything about a file has changed since the server started."""
    times = seen.times(path)
    return _relinked(seen, path) or (times is not None and _since_start(seen, times.changed))


def rewritten(seen: Evidence, path: str) -> bool:
    """Whether it is another file now. A chmod touches a file, but neither it nor its folder."""
    times, folder = seen.times(path), seen.times(f"{path.rpartition('/')[0]}/")
    moments = [found.modified for found in (times, folder) if found]
    written = touched(seen, path) and any(_since_start(seen, moment) for moment in moments)
    return written or _relinked(seen, path) or posixpath.normpath(path) in seen.deleted


def configuration_touched(seen: Evidence) -> bool:
    service = seen.service
    paths = [service.script, service.env_file, *seen.facts.unit["environment_files"].split()]
    return any(touched(seen, posixpath.join(seen.facts.folder, path)) for path in paths if path)


def _relinked(seen: Evidence, path: str) -> bool:
    links = (seen.times(str(part), "link") for part in (path, *PurePosixPath(path).parents))
    return any(_since_start(seen, link.changed) for link in links if link)


def _since_start(seen: Evidence, moment: float) -> bool:
    return seen.started is not None and moment > seen.started + _CLOCK_ERROR_S


def _guess(seen: Evidence) -> Command | None:
    keys, values, running = seen.service.keys, seen.facts.values, seen.running
    if running and not configuration_touched(seen):
        return running
    program = values.get(keys.binary) or (running.argv[0] if running else None)
    if not program:
        return None
    if seen.service.flags is not None:
        words = (Template(word).safe_substitute(values) for word in seen.service.flags)
        return Command((program, *words), values, seen.facts.folder)
    running = running or Command((program,), values, seen.facts.folder)
    argv, line = (program, *running.argv[1:]), seen.engine.commandline
    for role in _ROLES:
        if value := values.get(getattr(keys, role)):
            edited = flags.edited(argv, line.set_role(role, value, argv))
            # Only where it matters: the same setting under another spelling is no difference.
            if line.read(Command(edited, running.env)) != line.read(Command(argv, running.env)):
                argv = edited
    return Command(argv, running.env, running.cwd)


def _by_flag(command: Command, log: str | None) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    for flag, value in flags.uses(command.argv[1:]):
        if value is None or value != log:
            found.setdefault(flag, []).extend([flag] if value is None else [flag, value])
    return {flag: shlex.join(words) for flag, words in found.items()}


def _same_program(one: str, other: str) -> bool:
    by_path = "/" in one and "/" in other
    return one == other if by_path else posixpath.basename(one) == posixpath.basename(other)


def _variables(seen: Evidence, now: Command, then: Command) -> Iterator[str]:
    """Only names are shown: a value may be a secret that nothing marks as one."""
    for name in {**now.env, **then.env} if now.env else ():
        read = seen.engine.commandline.reads_variable(name) and name not in _NOT_THE_SERVERS
        if read and now.env.get(name) != then.env.get(name):
            yield f"another value of {name}"
