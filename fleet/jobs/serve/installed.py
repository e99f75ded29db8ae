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
_FOR_PODMAN = {
    "--gpus=all": "--device=nvidia.com/gpu=all",
    "--group-add=video": "--group-add=keep-groups",
}
_SERVER = ("--init", "--network=host", "--shm-size=16G")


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
        server = [f"--name={container}", *_SERVER, "--volume=fleet-cache:/root/.cache"]
        # Locked memory is for GPUs, and rootless Podman cannot raise a limit.
        server += ["--ulimit=memlock=-1"] if vendor in _DEVICES and not self._is_podman else []
        options = (
            *("--rm", "--pull=never"),
            *(server if container else ("--network=none",)),
            # Under SELinux it would not see its mounts.
            *(("--security-opt=label=disable",) if self._is_podman else ()),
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
        devices = _DEVICES.get(vendor or "", ())
        return [_FOR_PODMAN.get(word, word) for word in devices] if self._is_podman else devices

    @property
    def _is_podman(self) -> bool:
        return PurePosixPath(self.runtime).name == "podman"


def _mounts(paths: Sequence[str]) -> list[str]:
    """A snapshot in the hub's cache is links, which may lead anywhere in that cache."""
    folders = [re.sub(r"(?<=.)/models--[^/]+/snapshots/.*", "", p, flags=re.DOTALL) for p in paths]
    for folder in folders:
        if odd := re.search('[,"\r\n]', folder):
            raise BadInput(
                f"A container cannot mount {folder!r}, for its {odd[0]!r}.", "Rename it."
            )
    return list(dict.fromkeys(folders))
