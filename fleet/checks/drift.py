"""How a service's next launch differs from the one that runs."""

import posixpath
import shlex
from collections.abc import Callable, Iterator

from fleet.engines import flags
from fleet.host.command import masked
from fleet.service.launch import Launch

_NOT_THE_SERVERS = ("PATH", "HOME", "TMPDIR")
_NO_SECRETS = ("LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def differences(
    now: Launch | None, then: Launch | None, *, libraries: bool = True, secrets: bool = True
) -> list[str]:
    """Each as `was -> would be`. Without `libraries`, only the engine's own variables count.

    Without `secrets`, one key or token in place of another is no difference.
    """
    if now is None or then is None:
        return []
    seen = (lambda text: text) if secrets else masked
    model = then.settings.model
    was, will = ({}, {}) if _words(now) == _words(then) else (_by_flag(now), _by_flag(then))
    found = [
        f"{was.get(flag, f'no {flag}')} -> {will.get(flag, f'no {flag}')}"
        for flag in {**was, **will}
        if seen(was.get(flag, "")) != seen(will.get(flag, ""))
    ]
    if now.settings.model != model and not any(str(model) in change for change in found):
        found.append(f"{now.settings.model} -> {model}")
    if not any(_same_program(word, now, then) for word in now.argv[:2]):
        found.append(f"{now.argv[0]} -> {then.argv[0]}")
    return [*found, *_variables(now, then, seen, libraries=libraries)]


def _words(launch: Launch) -> tuple[str, ...]:
    """An interpreter's own flags come from a script's first line, which only a process shows."""
    return launch.argv[launch.argv.index(launch.program) + 1 :]


def _by_flag(launch: Launch) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    for flag, value in flags.uses(_words(launch)):
        # A log's name may hold the date.
        if value is None or value != launch.settings.log:
            found.setdefault(flag, []).extend([flag] if value is None else [flag, value])
    return {flag: shlex.join(words) for flag, words in found.items()}


def _same_program(word: str, now: Launch, then: Launch) -> bool:
    """A shell's `exec` makes a relative path absolute for a script, but not for a binary."""
    other = then.argv[0]
    if "/" not in word or "/" not in other:
        return posixpath.basename(word) == posixpath.basename(other)
    paths = (
        {posixpath.normpath(posixpath.join(folder or "/", path)) for path in (word, other)}
        for folder in (now.command.cwd, then.command.cwd)
    )
    return any(len(both) == 1 for both in paths)


def _variables(
    now: Launch, then: Launch, seen: Callable[[str], str], *, libraries: bool
) -> Iterator[str]:
    """Of most, only the name is shown: a value may be a secret that nothing marks as one."""
    was, will, line = now.command.env, then.command.env, now.engine.commandline
    for name in {**was, **will} if was else ():
        if name in was and name in will and seen(was[name]) == seen(will[name]):
            continue
        read = line.reads_variable(name) if libraries else name.startswith(line.variable_prefixes)
        if read and name not in _NOT_THE_SERVERS:
            shown = f" ({was.get(name)} -> {will.get(name)})" if name in _NO_SECRETS else ""
            yield f"another value of {name}{shown}"
