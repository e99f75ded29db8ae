"""From what a unit runs, and the text of its script, to its inventory entry."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from string import Template

from fleet.engines.commandline import CommandLine, Role
from fleet.host.command import REDACTED, Command
from fleet.inventory.schema import Keys, Service
from fleet.jobs.adopt.reading import Reading, Sourced, assigned, read_script
from fleet.records.shape import Settings
from fleet.service.facts import ServiceFacts

_ROLES: Mapping[Role, str] = {
    "model": "the model",
    "port": "the port",
    "context": "the context",
    "slots": "the number of slots",
    "kv_type": "the cache type",
}
_SHELL = re.compile(r"(ba|da|z|k)?sh")


@dataclass(frozen=True)
class Start:
    """How a unit launches its server: itself, through a script, or through `sh -c`."""

    direct: bool = False
    arguments: tuple[str, ...] = ()
    """The script's path, then its own arguments."""
    inline: str | None = None

    @property
    def script(self) -> str | None:
        return self.arguments[0] if self.arguments else None


@dataclass(frozen=True)
class Evidence:
    facts: ServiceFacts
    command: Command
    """The server as it runs."""
    start: Start
    files: Mapping[str, str]
    """The script and what it sources, where they are text that could be read."""
    environment_files: Sequence[str]
    outputs: Sequence[str]
    """Where the server's standard error and output lead."""
    gpus: tuple[int, ...] | None


def start_of(line: CommandLine, facts: ServiceFacts) -> Start:
    words = [Template(word).safe_substitute(facts.values) for word in facts.exec_start]
    if not words or line.recognises(words):
        return Start(direct=True)
    shells = (n for n, word in enumerate(words) if _SHELL.fullmatch(posixpath.basename(word)))
    if (shell := next(shells, None)) is not None:
        options = [word for word in words[shell + 1 :] if word.startswith("-")]
        words = words[shell + 1 :]
        while words and words[0].startswith("-"):
            words = words[1:]
        if options and re.fullmatch(r"-[a-z]*c", options[0]):
            return Start(inline=facts.exec_start[-len(words)].replace("$$", "$") if words else "")
    return Start(arguments=(posixpath.join(facts.folder, words[0]), *words[1:]) if words else ())


def follow(start: Start, facts: ServiceFacts, files: Mapping[str, str]) -> Reading:
    text = start.inline or files.get(start.script or "") or ""
    reading = read_script(text, start.arguments, facts.values, facts.folder, files)
    return reading if text else replace(reading, code=" ".join(facts.exec_start))


def entry_for(line: CommandLine, draft: Service, seen: Evidence) -> tuple[Service, list[str]]:
    """The entry, and a sentence for each thing that could not be worked out."""
    script = seen.start.script if seen.start.script in seen.files else None
    sourced = _env_file(line, follow(seen.start, seen.facts, seen.files), seen.files)
    texts = {path: seen.files[path] for path in (script, sourced and sourced.path) if path}
    reading = follow(seen.start, seen.facts, texts)
    settings = line.read(seen.command)
    log, log_key = _log(settings, reading, seen)
    keys: dict[str, str | None] = {role: _key(line, role, reading, seen) for role in _ROLES}
    keys |= {"binary": _binary_key(reading, seen.command), "log": log_key}
    found = {
        "script": script,
        "env_file": sourced.path if sourced else next(reversed(seen.environment_files), None),
        "env_file_var": sourced.variable if sourced else None,
        "keys": Keys.model_validate({role: key for role, key in keys.items() if key}),
        "log": None if log_key else log,
        "model": settings.model if REDACTED not in (settings.model or "") else None,
        "gpus": seen.gpus or None,
    }
    entry = draft.model_copy(update=found)
    return entry, list(_unknown(line, entry, keys, reading, seen))


def _env_file(line: CommandLine, reading: Reading, files: Mapping[str, str]) -> Sourced | None:
    """Of all that the script sources, the one that gives it the most settings."""
    used = set(re.findall(r"\$\{?(\w+)", reading.code)) - {"PATH"}

    def settings(sourced: Sourced) -> int:
        names = assigned(files.get(sourced.path or "", ""))
        return sum(name in used or name.startswith(line.variable_prefixes) for name in names)

    best = max(reversed(reading.sourced), key=settings, default=None)
    return best if best and settings(best) else None


def _key(line: CommandLine, role: Role, reading: Reading, seen: Evidence) -> str | None:
    """The variable after the setting's flag, else the engine's own, else one with its value."""
    for edit in line.set_role(role, "1"):
        for flag in (*edit.spellings, *filter(None, [edit.after])):
            pattern = rf"(?<![\w-]){re.escape(flag)}[\"']?[= ]\"?\$\{{?(\w+)(?![\w/.]|\}}[\w/.])"
            for name in reversed(re.findall(pattern, reading.code)):
                if key := reading.origin(f"${name}"):
                    return key
    bare = replace(seen.command, env={})
    plain = line.read(bare)
    for name in reading.values:
        if name.startswith(line.variable_prefixes):
            changed = line.read(replace(bare, env={name: "4096" if role == "context" else "7"}))
            if _setting(changed, role) != _setting(plain, role) and _is_only(role, changed, plain):
                return reading.origin(f"${name}")
    known = {name: value for name, value in reading.values.items() if value}
    running = _setting(line.read(replace(bare, env=known)), role)
    return _only_key_for(str(running), reading) if role in ("model", "port") and running else None


def _setting(settings: Settings, role: Role) -> object:
    shape = {"context": settings.shape.context_per_slot, "slots": settings.shape.slots}
    return shape[role] if role in shape else getattr(settings, role)


def _is_only(role: Role, changed: Settings, plain: Settings) -> bool:
    """A change of slots moves the context of each too, and is not the context's variable."""
    return role != "context" or changed.shape.slots == plain.shape.slots


def _only_key_for(value: str, reading: Reading) -> str | None:
    keys = {
        reading.origin(f"${name}")
        for name in re.findall(r"\$\{?(\w+)", reading.code)
        if reading.values.get(name) == value
    } - {None}
    return keys.pop() if len(keys) == 1 else None


def _binary_key(reading: Reading, command: Command) -> str | None:
    interpreted = posixpath.basename(command.argv[0]).startswith("python")
    found = (_only_key_for(program, reading) for program in command.argv[: 1 + interpreted])
    return next(filter(None, found), None)


def _log(settings: Settings, reading: Reading, seen: Evidence) -> tuple[str | None, str | None]:
    """The file, and the variable that names it."""
    files = (path for path in seen.outputs if re.match(r"/(?!dev/|proc/)(?!.*\(deleted\)$)", path))
    if path := settings.log or next(files, None):
        named = (reading.origin(word) for word in reading.outputs if reading.path(word) == path)
        key = next(filter(None, named), None) or _only_key_for(path, reading)
        return posixpath.join(seen.command.cwd or seen.facts.folder, path), key
    for word in reversed(reading.outputs):
        if (path := reading.path(word)) and "log" in f"{word} {path}".lower():
            return path, reading.origin(word)
    return None, None


def _unknown(
    line: CommandLine,
    entry: Service,
    keys: Mapping[str, str | None],
    reading: Reading,
    seen: Evidence,
) -> Iterator[str]:
    if not entry.model:
        yield "model: its command names none."
    if seen.gpus is None:
        yield "gpus: none of the host's cards lists its processes."
    if seen.start.direct:
        return
    if not entry.script and seen.start.inline is None:
        yield f"script: the unit runs {seen.start.script}, which is no script that can be read."
        return
    for sourced in reading.sourced if not entry.env_file else ():
        if sourced.path not in seen.files:
            yield f"env_file: could not read {sourced.path or sourced.written}."
    if reading.sourced and seen.start.inline and entry.env_file and not entry.env_file_var:
        yield "env_file_var: the unit's command names its env file itself, so no arm can differ."
    for role, words in _ROLES.items():
        if not keys[role] and line.set_role(role, "1"):
            needed = " A census needs it, to move arms to a spare port." if role == "port" else ""
            yield f"keys.{role}: no variable sets {words}.{needed}"
    if not keys["binary"]:
        yield "keys.binary: no variable names the server's program."
    if entry.log:
        yield f"keys.log: no variable names {entry.log}, so arms would write to it too."
