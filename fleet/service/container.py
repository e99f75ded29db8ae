"""The part of a `docker run` or `podman run` command that comes before the engine's own words."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from fleet.host.command import Command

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
    words: tuple[str, ...]
    """From the client's name to the image."""
    client_env: Mapping[str, str]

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

    def passes(self, name: str) -> bool:
        """Whether the engine gets this variable from the client's own environment."""
        given = [item for item in self.values("-e", "--env") if item.partition("=")[0] == name]
        return given[-1:] == [name]

    def with_options(self, *options: str) -> "Container":
        """They come last, and so override the earlier ones."""
        return Container((*self.words[:-1], *options, self.image), self.client_env)

    def with_variables(self, variables: Mapping[str, str]) -> "Container":
        passed = {name: value for name, value in variables.items() if self.passes(name)}
        stated = (f"--env={name}={variables[name]}" for name in variables if name not in passed)
        return Container(self.with_options(*stated).words, {**self.client_env, **passed})

    def host_port(self, port: int) -> int:
        for mapping in self.values("-p", "--publish"):
            match = re.search(r"(?:^|:)(\d{1,5}):(\d{1,5})(/tcp)?$", mapping)
            if match and int(match[2]) == port:
                return int(match[1])
        return port

    def host_path(self, path: str) -> str | None:
        """None where no bind mount holds it."""
        volume = self._volume_of(path)
        return volume and str(volume[0] / PurePosixPath(path).relative_to(volume[1]))

    def beside(self, check: Command, reads: Sequence[str]) -> Command:
        """Runs in the same image, with no name, port or network, and only the volumes it reads."""
        kept = (option for option in self.options if option[0] in _KEPT_FOR_CHECKS)
        options = [word for option in kept for word in option if word is not None]
        paths = (check.argv[0], *reads, *check.env.get("PYTHONPATH", "").split(":"))
        volumes = dict.fromkeys(filter(None, map(self._volume_of, paths)))
        options += [f"--volume={source}:{target}:ro" for source, target in volumes]
        isolated = ("--rm", "--pull=never", "--network=none", "--entrypoint", check.argv[0])
        argv = (*self.client, *isolated, *options, self.image, *check.argv[1:])
        return Command(argv, self.client_env, check.cwd)

    def _volume_of(self, path: str) -> tuple[str, str] | None:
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


def is_client(word: str) -> bool:
    return PurePosixPath(word).name in ("docker", "podman")


def parse_container(words: Sequence[str], env: Mapping[str, str]) -> Container | None:
    if not (words and is_client(words[0]) and "run" in words[1:4]):
        return None
    return Container(tuple(words[: _options(words)[1] + 1]), env)


def _options(words: Sequence[str]) -> tuple[list[tuple[str, str | None]], int]:
    """The options of `run`, and where the image stands."""
    place = words.index("run") + 1
    options: list[tuple[str, str | None]] = []
    while place < len(words) - 1 and words[place].startswith("-"):
        name, equals, value = words[place].partition("=")
        if equals or _BARE_OPTIONS.fullmatch(name):
            options.append((name, value if equals else None))
        else:
            place += 1
            options.append((name, words[place]))
        place += 1
    return options, place
