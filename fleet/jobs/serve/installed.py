"""An engine where it is installed: on the host itself, or in a container."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from fleet.engines import Engine
from fleet.errors import BadInput
from fleet.host.command import Command
from fleet.service.container import Container
from fleet.service.launch import Launch

_DEVICES = {
    "amd": (
        *("--device=/dev/kfd", "--device=/dev/dri", "--group-add=video"),
        *("--cap-add=SYS_PTRACE", "--security-opt=seccomp=unconfined"),
    ),
    "nvidia": ("--gpus=all",),
}
_SERVER = ("--init", "--network=host", "--shm-size=16G", "--ulimit=memlock=-1")


@dataclass(frozen=True)
class InstalledEngine:
    engine: Engine
    program: str
    """An absolute path on the host, or a name in the image."""
    image: str | None = None
    runtime: str = "docker"

    def __str__(self) -> str:
        return self.image or self.program

    @property
    def container_client(self) -> str | None:
        return self.image and self.runtime

    def launch(
        self,
        inner: Command,
        *,
        vendor: str | None = None,
        reads: Sequence[str] = (),
        container: str | None = None,
        passed: Sequence[str] = (),
    ) -> Launch:
        """Without a `container` name, for a check. `passed` variables stay off the command line."""
        if self.image is None:
            return Launch(self.engine, inner)
        # The volume keeps compiled kernels, which take ten minutes to build, across restarts.
        server = (f"--name={container}", *_SERVER, "--volume=fleet-cache:/root/.cache")
        options = (
            *("--rm", "--pull=never"),
            *(server if container else ("--network=none",)),
            *self._devices(vendor),
            # Unlike --volume, this does not create a source that is missing.
            *(f"--mount=type=bind,source={path},target={path},readonly" for path in _mounts(reads)),
            *(f"--env={name}={value}" for name, value in inner.env.items()),
            *(f"--env={name}" for name in passed),
            f"--entrypoint={inner.argv[0]}",
        )
        around = Container((self.runtime, "run", *options, self.image), {})
        return Launch(self.engine, inner, container=around, implied=1)

    def _devices(self, vendor: str | None) -> Sequence[str]:
        if vendor == "nvidia" and PurePosixPath(self.runtime).name == "podman":
            return ("--device=nvidia.com/gpu=all",)
        return _DEVICES.get(vendor or "", ())


def _mounts(paths: Sequence[str]) -> list[str]:
    """A snapshot in the hub's cache is links into the folder two above it."""
    folders = [re.sub(r"(/models--[^/]+)/snapshots/.*", r"\1", p, flags=re.DOTALL) for p in paths]
    for folder in folders:
        if odd := re.search('[,"\r\n]', folder):
            raise BadInput(
                f"A container cannot mount {folder!r}, for its {odd[0]!r}.", "Rename it."
            )
    return list(dict.fromkeys(folders))
