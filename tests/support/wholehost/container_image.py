"""Debian 13 with Docker, Compose and Podman, and an image of llama-server for them. Made once.

Debian 12's Podman has no Quadlet, and runs rootless only.
"""

import re
import shutil
import tarfile
from pathlib import Path

from fleet.lab.assets import cached, llama_build
from tests.support.wholehost import image

RELEASE = "trixie"
PACKAGES = (
    f"{image.COMMON_PACKAGES},docker.io,docker-cli,docker-compose,podman,crun,uidmap,passt,"
    "nftables,iproute2,busybox-static,catatonit,docker-registry"
)
SETUP = Path(__file__).with_name("container_setup.sh")


def base():
    return cached(f"debian-{RELEASE}-{image.digest(PACKAGES)}", _bootstrap) / "root"


def layer():
    below, script = base(), image.SETUP.read_text() + SETUP.read_text()
    name = "container-host-" + image.digest(PACKAGES + script)
    return cached(name, lambda folder: image.set_up(below, folder, script)) / "upper"


def llama_tar(build):
    """A folder with root.tar: that build as /app/llama-server, bash, and what they link to."""
    return cached(f"llama-root-b{build}", lambda folder: _pack(llama_build(build), folder))


def _pack(build, folder):
    programs = {build / "bin/llama-server": "app/llama-server", Path("/bin/bash"): "bin/bash"}
    files = {inside: program for program, inside in programs.items()}
    for library in re.findall(r"(/\S+) \(0x", image.run("ldd", *programs)):
        files[f"{'lib64' if 'ld-linux' in library else 'lib'}/{Path(library).name}"] = library
    files |= dict.fromkeys(("bin/sh", "bin/sleep"), base() / "usr/bin/busybox")
    with tarfile.open(folder / "root.tar", "w", dereference=True) as tar:
        for inside, source in files.items():
            tar.add(source, inside)


def _bootstrap(folder):
    shutil.rmtree(folder / "root", ignore_errors=True)
    options = (
        *("--variant=apt", f"--include={PACKAGES}", "--dpkgopt=force-unsafe-io"),
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")),
        *(RELEASE, folder / "root", *image.mirror()),
    )
    image.run(*image.OWN_MOUNTS, "mmdebstrap", *options)
