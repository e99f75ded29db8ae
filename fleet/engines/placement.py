"""Running an engine's words where it lives: on the host itself, or in a container."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from fleet.errors import BadInput
from fleet.host.command import Command

_DEVICES = {
    "amd": (
        *("--device=/dev/kfd", "--device=/dev/dri", "--group-add=video"),
        *("--cap-add=SYS_PTRACE", "--security-opt=seccomp=unconfined"),
    ),
    "nvidia": ("--gpus=all",),
}
_SERVER = ("--init", "--network=host", "--shm-size=16G", "--ulimit=memlock=-1")


@dataclass(frozen=True)
class Placement:
    program: str
    """An absolute path on the host, or a name in the image."""
    image: str | None = None
    runtime: str = "docker"

    def __str__(self) -> str:
        return self.image or self.program

    def command(
        self,
        inner: Command,
        *,
        vendor: str | None = None,
        reads: Sequence[str] = (),
        container: str | None = None,
        passed: Sequence[str] = (),
    ) -> Command:
        """Without a `container` name, for a check. `passed` variables stay off the command line."""
        if self.image is None:
            return inner
        # The volume keeps compiled kernels, which take ten minutes to build, across restarts.
        server = (f"--name={container}", *_SERVER, "--volume=fleet-cache:/root/.cache")
        options = (
            *("--rm", "--pull=never"),
            *(server if container else ("--network=none",)),
            *self._devices(vendor),
            # Unlike --volume, this does not create a source that is missing.
            *(f"--mount=type=bind,source={path},target={path},readonly" for path in _mounts(reads)),
            *_variables(inner.env, passed),
            f"--entrypoint={inner.argv[0]}",
        )
        return Command((self.runtime, "run", *options, self.image, *inner.argv[1:]), {}, inner.cwd)

    def _devices(self, vendor: str | None) -> Sequence[str]:
        if vendor == "nvidia" and PurePosixPath(self.runtime).name == "podman":
            return ("--device=nvidia.com/gpu=all",)
        return _DEVICES.get(vendor or "", ())


def _variables(env: Mapping[str, str], passed: Sequence[str]) -> Iterator[str]:
    yield from (f"--env={name}={value}" for name, value in env.items())
    yield from (f"--env={name}" for name in passed)


def _mounts(paths: Sequence[str]) -> list[str]:
    """A snapshot in the hub's cache is links into the folder two above it."""
    folders = [re.sub(r"(/models--[^/]+)/snapshots/.*", r"\1", p, flags=re.DOTALL) for p in paths]
    for folder in folders:
        if odd := re.search('[,"\r\n]', folder):
            raise BadInput(
                f"A container cannot mount {folder!r}, for its {odd[0]!r}.", "Rename it."
            )
    return list(dict.fromkeys(folders))
