"""Running harmless commands as a service's user, and identifying the files that it needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fleet.host.command import Command, Outcome
from fleet.host.files import read_identity
from fleet.host.scripts import ScriptRunner
from fleet.records.files import FileIdentity
from fleet.rendering import Setting

_Key = tuple[tuple[str, ...], tuple[tuple[str, str], ...], str]


@dataclass(frozen=True)
class Checked:
    _outcomes: Mapping[_Key, Outcome]
    _files: Mapping[tuple[str, str], FileIdentity | None]
    _programs: Mapping[tuple[str, str, str], FileIdentity | None]

    def outcome(self, command: Command) -> Outcome:
        return self._outcomes[_key(command)]

    def outcomes(self, commands: Mapping[str, Command]) -> dict[str, Outcome]:
        return {name: self.outcome(command) for name, command in commands.items()}

    def file(self, command: Command, path: str) -> FileIdentity | None:
        return self._files[_folder(command), path]

    def program(self, command: Command, name: str) -> FileIdentity | None:
        return self._programs[_program(command, name)]


def run_checks(
    target: ScriptRunner,
    commands: Iterable[Command],
    files: Iterable[tuple[Command, str]] = (),
    programs: Iterable[tuple[Command, str]] = (),
    *,
    seconds: int = 120,
) -> Checked:
    """Each is done once. A file or a program is looked up as the command beside it would."""
    checks = list(dict.fromkeys(map(_key, commands)))
    paths = list(dict.fromkeys((_folder(command), path) for command, path in files))
    names = list(dict.fromkeys(_program(command, name) for command, name in programs))
    settings: dict[str, Setting] = {
        "CHECK_S": seconds,
        "CHECKS": len(checks),
        "FILES": [word for entry in paths for word in entry],
        "PROGRAMS": [word for entry in names for word in entry],
    }
    for number, (argv, env, folder) in enumerate(checks):
        settings[f"CHECK_{number}"] = [folder, len(argv), *argv, *map("=".join, env)]
    timeout = 60 + seconds * len(checks) + 30 * (len(paths) + len(names))
    found = target.run("service/checks.sh", settings, timeout=timeout)
    ran = (found[f"check {number}"] for number in range(len(checks)))
    return Checked(
        {key: Outcome(said.status, said.text) for key, said in zip(checks, ran, strict=True)},
        {key: read_identity(key[1], found[f"file {n}"]) for n, key in enumerate(paths)},
        {key: read_identity(key[1], found[f"program {n}"]) for n, key in enumerate(names)},
    )


def _folder(command: Command) -> str:
    return command.cwd or "/"


def _key(command: Command) -> _Key:
    return command.argv, tuple(command.env.items()), _folder(command)


def _program(command: Command, name: str) -> tuple[str, str, str]:
    return _folder(command), name, command.env.get("PATH", "/usr/local/bin:/usr/bin:/bin")
