"""The part of a `docker run` or `podman run` command that comes before the engine's own words."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import NamedTuple

from fleet.engines.flags import FlagEdit
from fleet.host.command import Command

_BARE_OPTIONS = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|init|privileged|read-only|replace|publish-all|quiet"
    r"|no-healthcheck|oom-kill-disable|sig-proxy|no-hosts|env-host|rmi|http-proxy"
    r"|read-only-tmpfs|tls-verify|passwd|unsetenv-all|use-api-socket|disable-content-trust)"
)
_KEPT_FOR_CHECKS = (
    *("--gpus", "--device", "--runtime", "--group-add", "--security-opt"),
    *("-e", "--env", "--env-file", "-u", "--user", "--platform", "-w", "--workdir"),
)
"""vLLM and ATOM look for a GPU even to print their help."""
_IDENTITY = re.compile(
    r"-[ditPpl]+|--(name|cidfile|publish|publish-all|label|label-file|restart|detach|interactive|tty"
    r"|rm|rmi|replace|pull|hostname|ip6?|mac-address|net(work)?-alias|sdnotify|cgroups|pidfile"
    r"|conmon-pidfile|health-.*|no-healthcheck|oom-score-adj)"
)
"""What makes a container one run's own, or tells Compose, a proxy or systemd which it is."""
USUAL_PORT = 8080
"""llama.cpp's, the one engine whose command does not always give its port."""


class PortMapping(NamedTuple):
    address: str
    outside: int
    inside: int


@dataclass(frozen=True)
class StartScript:
    """One that a container runs before its server."""

    text: str
    on_host: str | None
    """Where a promotion can edit it. None for one in the image."""
    digest: str
    newer: bool = False
    """It was written after the container started."""


@dataclass(frozen=True)
class ContainerStart:
    """What a container is told to run, where a script makes the server's command from that."""

    argv: tuple[str, ...]
    variables: Mapping[str, str]
    inherited: Mapping[str, str]
    """The image's variables."""
    folder: str
    server: Command
    """What it comes to."""
    scripts: Mapping[str, StartScript] = field(default_factory=dict)
    edited: Mapping[str, str] = field(default_factory=dict)
    """The new text of some of those. Both are by the container's own paths."""
    why_untried: str | None = None
    """Why a trial did not reach the server."""
    errors: tuple[FlagEdit, ...] = ()
    """What turns the trial's command into the real one."""

    @property
    def is_edited(self) -> bool:
        return any(script.newer for script in self.scripts.values())


@dataclass(frozen=True)
class Container:
    words: tuple[str, ...]
    """From the client's name to the image."""
    client_env: Mapping[str, str]
    start: ContainerStart | None = None

    @property
    def image(self) -> str:
        return self.words[-1]

    @property
    def client(self) -> tuple[str, ...]:
        """Up to and with `run`."""
        return self.words[: self.words.index("run") + 1]

    @property
    def options(self) -> list[tuple[str, str | None]]:
        return _options(self.words)[0]

    @property
    def env(self) -> dict[str, str]:
        """What the engine sees, apart from the image's own variables."""
        given = (item.partition("=") for item in self.values("-e", "--env"))
        return {
            name: value if equals else self.client_env[name]
            for name, equals, value in given
            if equals or name in self.client_env
        }

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names and value is not None]

    @property
    def network(self) -> str:
        return (self.values("--network", "--net") or ["default"])[-1]

    @property
    def mappings(self) -> list[PortMapping]:
        """Its published TCP ports. On the host's own network they mean nothing."""
        published = self.values("-p", "--publish") if self.network != "host" else []
        found = (re.fullmatch(r"(?:(.*):)?(\d{1,5}):(\d{1,5})(?:/tcp)?", one) for one in published)
        return [
            PortMapping((m[1] or "0.0.0.0").strip("[]"), int(m[2]), int(m[3])) for m in found if m
        ]

    def mapping(self, port: int | None) -> PortMapping | None:
        return next((m for m in self.mappings if m.inside == (port or USUAL_PORT)), None)

    def without(self, *names: str) -> "Container":
        kept = (option for option in self.options if option[0] not in names)
        return replace(self, words=(*self.client, *_spelt(kept), self.image))

    def anonymous(self) -> "Container":
        return self.without(*(name for name, _ in self.options if _IDENTITY.fullmatch(name)))

    def passes(self, name: str) -> bool:
        """Whether the engine gets this variable from the client's own environment."""
        given = [item for item in self.values("-e", "--env") if item.partition("=")[0] == name]
        return given[-1:] == [name]

    def with_options(self, *options: str) -> "Container":
        """They come last, and so override the earlier ones."""
        return replace(self, words=(*self.words[:-1], *options, self.image))

    def with_variables(self, variables: Mapping[str, str]) -> "Container":
        passed = {name: value for name, value in variables.items() if self.passes(name)}
        stated = (f"--env={name}={variables[name]}" for name in variables if name not in passed)
        return replace(self.with_options(*stated), client_env={**self.client_env, **passed})

    def host_path(self, path: str) -> str | None:
        """None where no bind mount holds it."""
        path = self._absolute(path)
        volume = self._volume_of(path)
        if volume is None or not volume[0].startswith("/"):
            return None
        return str(volume[0] / PurePosixPath(path).relative_to(volume[1]))

    def beside(self, check: Command, reads: Sequence[str]) -> Command:
        """Runs in the same image, with no name, port or network, and only the volumes it reads."""
        kept = (option for option in self.options if option[0] in _KEPT_FOR_CHECKS)
        options = [word for option in kept for word in option if word is not None]
        paths = (check.argv[0], *reads, *check.env.get("PYTHONPATH", "").split(":"))
        volumes = dict.fromkeys(filter(None, map(self._volume_of, map(self._absolute, paths))))
        options += [f"--volume={source}:{target}:ro" for source, target in volumes]
        isolated = ("--rm", "--pull=never", "--network=none", "--entrypoint", check.argv[0])
        argv = (*self.client, *isolated, *options, self.image, *check.argv[1:])
        return Command(argv, self.client_env, check.cwd)

    def _absolute(self, path: str) -> str:
        folders = self.values("-w", "--workdir")
        return posixpath.normpath(posixpath.join(folders[-1], path)) if folders and path else path

    def _volume_of(self, path: str) -> tuple[str, str] | None:
        """The source and the container's folder, for the deepest mount that holds a path."""
        pairs = [tuple(volume.split(":")[:2]) for volume in self.values("-v", "--volume")]
        for mount in self.values("--mount"):
            keys = dict(item.partition("=")[::2] for item in mount.split(","))
            target = keys.get("target") or keys.get("dst") or keys.get("destination") or ""
            pairs.append((keys.get("source") or keys.get("src") or "", target))
        holding = [
            (pair[0], pair[-1])
            for pair in pairs
            if len(pair) == 2
            and re.match(r"/|\w[\w.-]*$", pair[0])
            and pair[1].startswith("/")
            and PurePosixPath(path).is_relative_to(pair[-1])
        ]
        return max(holding, key=lambda pair: len(pair[1]), default=None)


def is_client(word: str) -> bool:
    return PurePosixPath(word).name in ("docker", "podman")


def parse_container(words: Sequence[str], env: Mapping[str, str]) -> Container | None:
    if not (words and is_client(words[0]) and "run" in words[1:4]):
        return None
    return Container(tuple(words[: _options(words)[1] + 1]), env)


def _spelt(options: Iterable[tuple[str, str | None]]) -> Iterator[str]:
    for name, value in options:
        if value is None:
            yield name
        else:
            yield from (f"{name}={value}",) if name.startswith("--") else (name, value)


def _options(words: Sequence[str]) -> tuple[list[tuple[str, str | None]], int]:
    """The options of `run`, and where the image stands."""
    place = words.index("run") + 1
    options: list[tuple[str, str | None]] = []
    while place < len(words) - 1 and words[place].startswith("-"):
        name, equals, value = words[place].partition("=")
        if attached := re.fullmatch(r"(-[pvelu])([^=a-z].*|.*[:=].+)", words[place]):
            options.append((attached[1], attached[2].removeprefix("=")))
        elif equals or _BARE_OPTIONS.fullmatch(name):
            options.append((name, value if equals else None))
        else:
            place += 1
            options.append((name, words[place]))
        place += 1
    return options, place
