"""Seeing through what launches an engine: an interpreter, `env`, or a container runtime."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from fleet.host.command import Command

_PYTHON = re.compile(r"python[\d.]*")
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_BARE_OPTIONS = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|init|privileged|read-only|replace|publish-all|quiet"
    r"|no-healthcheck|oom-kill-disable|sig-proxy|no-hosts|env-host|rmi|http-proxy)"
)
_KEPT_FOR_CHECKS = (
    *("--gpus", "--device", "--runtime", "--group-add", "--security-opt"),
    *("-e", "--env", "--env-file", "-u", "--user", "--platform"),
)
"""vLLM and ATOM look for a GPU even to print their help."""


@dataclass(frozen=True)
class Container:
    runtime: tuple[str, ...]
    """Up to and with `run`."""
    options: tuple[tuple[str, str | None], ...]
    image: str

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names and value is not None]

    def host_port(self, port: int) -> int:
        for mapping in self.values("-p", "--publish"):
            match = re.search(r"(?:^|:)(\d{1,5}):(\d{1,5})(/tcp)?$", mapping)
            if match and int(match[2]) == port:
                return int(match[1])
        return port

    def volume_of(self, path: str) -> tuple[str, str] | None:
        """The host's folder and the container's, for the deepest bind mount that holds a path."""
        pairs = [tuple(volume.split(":")[:2]) for volume in self.values("-v", "--volume")]
        for mount in self.values("--mount"):
            keys = dict(item.partition("=")[::2] for item in mount.split(","))
            target = keys.get("target") or keys.get("dst") or keys.get("destination") or ""
            pairs.append((keys.get("source") or keys.get("src") or "", target))
        holding = [
            (pair[0], pair[-1])
            for pair in pairs
            if len(pair) == 2
            and all(side.startswith("/") for side in pair)
            and PurePosixPath(path).is_relative_to(pair[-1])
        ]
        return max(holding, key=lambda pair: len(pair[1]), default=None)


@dataclass(frozen=True)
class Invocation:
    words: tuple[str, ...]
    """The program and its arguments. In a container they may follow an unseen entry point."""
    env: Mapping[str, str] = field(default_factory=dict)
    """What the program sees."""
    container: Container | None = None

    @property
    def python(self) -> str | None:
        return self.words[0] if self.words and _PYTHON.fullmatch(name_of(self.words[0])) else None

    def after_module(self, pattern: str) -> int | None:
        """Where the arguments begin, in `python -m MODULE ...`."""
        if self.python and "-m" in self.words[:-1]:
            place = self.words.index("-m") + 1
            if re.fullmatch(pattern, self.words[place]):
                return place + 1
        return None

    def after_program(self, name: str) -> int | None:
        """The same for a program, or a script whose shebang line put an interpreter before it."""
        place = 0
        if self.python:
            scripts = (n for n, word in enumerate(self.words) if n and not word.startswith("-"))
            place = next(scripts, 0)
        return place + 1 if self.words and name_of(self.words[place]) == name else None

    def host_port(self, port: int) -> int:
        return self.container.host_port(port) if self.container else port

    def host_files(self, *paths: str | None) -> tuple[str, ...]:
        """Those that are paths, not names on the hub, as the host knows them."""
        found = []
        for path in paths:
            if not path or not path.startswith(("/", "./", "../")):
                continue
            if self.container is None:
                found.append(path)
            elif volume := self.container.volume_of(path):
                found.append(str(volume[0] / PurePosixPath(path).relative_to(volume[1])))
        return tuple(found)

    def beside(self, original: Command, words: Sequence[str], reads: Sequence[str] = ()) -> Command:
        """Other words, run where the engine lives, with nothing that a running server holds.

        A container gets no name, port or network, and only the volumes that hold what it `reads`.
        """
        if self.container is None:
            return Command(tuple(words), self.env, original.cwd)
        options = [
            word
            for option in self.container.options
            if option[0] in _KEPT_FOR_CHECKS
            for word in option
            if word is not None
        ]
        paths = (*words[:1], *reads, *self.env.get("PYTHONPATH", "").split(":"))
        volumes = dict.fromkeys(filter(None, map(self.container.volume_of, paths)))
        options += [f"--volume={source}:{target}:ro" for source, target in volumes]
        isolated = ("--rm", "--pull=never", "--network=none", "--entrypoint", words[0])
        argv = (*self.container.runtime, *isolated, *options, self.container.image, *words[1:])
        return Command(argv, original.env, original.cwd)


def name_of(program: str) -> str:
    return PurePosixPath(program).name


def invocation_of(command: Command) -> Invocation:
    words, env = command.argv, dict(command.env)
    if words and name_of(words[0]) == "env":
        words = words[1:]
        while words and _ASSIGNMENT.fullmatch(words[0]):
            env.update([words[0].partition("=")[::2]])
            words = words[1:]
    if words and name_of(words[0]) in ("docker", "podman") and "run" in words[1:4]:
        return _in_container(words, env)
    return Invocation(words, env)


def _in_container(words: tuple[str, ...], outer_env: Mapping[str, str]) -> Invocation:
    start = place = words.index("run") + 1
    options: list[tuple[str, str | None]] = []
    while place < len(words) - 1 and words[place].startswith("-"):
        name, equals, value = words[place].partition("=")
        if equals or _BARE_OPTIONS.fullmatch(name):
            options.append((name, value if equals else None))
        else:
            place += 1
            options.append((name, words[place]))
        place += 1
    container = Container(words[:start], tuple(options), "".join(words[place : place + 1]))
    env = {}
    for name, equals, value in (item.partition("=") for item in container.values("-e", "--env")):
        if equals or name in outer_env:
            env[name] = value if equals else outer_env[name]
    entrypoint = filter(None, container.values("--entrypoint")[-1:])
    return Invocation((*entrypoint, *words[place + 1 :]), env, container)
