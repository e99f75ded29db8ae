"""Debian's programs for a machine that lacks them, unpacked into fleet's cache and not installed.

That needs no root, adds no account and starts no service.
"""

import shlex
import shutil
import subprocess
import sysconfig
from functools import partial

from fleet.lab.assets import cached

# Each program's package.
PACKAGES = {
    "debootstrap": "debootstrap",
    "fish": "fish",
    "haproxy": "haproxy",
    "ip": "iproute2",
    "mmdebstrap": "mmdebstrap",
    "nft": "nftables",
    "openssl": "openssl",
    "pgrep": "procps",
    "ss": "iproute2",
    "systemd-nspawn": "systemd-container",
    "zsh": "zsh",
}


def supply(path):
    """A folder with the programs that `path` lacks. None if it has them all, or without apt."""
    missing = [name for name in PACKAGES if not shutil.which(name, path=path)]
    if not (missing and shutil.which("apt-get")):
        return None
    return cached("+".join(["programs", *missing]), partial(_unpack, missing)) / "bin"


def _unpack(programs, folder):
    for name in ("lists/partial", "archives/partial", "root", "bin"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    # The machine's own hooks would run on an update, and some of them empty its cache.
    (folder / "apt.conf").write_text(
        "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
        f'Dir::State::Lists "{folder}/lists";\nDir::Cache "{folder}";\n'
        'Dir::Cache::Archives "archives";\nDebug::NoLocking "true";\n'
    )
    apt = ("apt-get", "--config-file", folder / "apt.conf", "--yes", "--quiet")
    _run(*apt, "update")
    wanted = (PACKAGES[name] for name in programs)
    _run(*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *wanted)
    for package in folder.glob("archives/*.deb"):
        _run("dpkg-deb", "--extract", package, folder / "root")
    # zsh takes this from no variable in its environment.
    (folder / "root/.zshenv").write_text("module_path=($ZDOTDIR$module_path)\n")
    for name in programs:
        launcher = folder / "bin" / name
        launcher.write_text(_launcher(name, folder / "root"))
        launcher.chmod(0o755)


def _launcher(name, root):
    def places(*folders):
        return ":".join(f"{root}{usr}/{folder}" for usr in ("/usr", "") for folder in folders)

    libraries = f"lib/{sysconfig.get_config_var('MULTIARCH')}"
    words = (
        f"LD_LIBRARY_PATH={places(libraries, f'{libraries}/systemd')}",
        f"DEBOOTSTRAP_DIR={root}/usr/share/debootstrap",
        f"ZDOTDIR={root}",
        shutil.which(name, path=places("bin", "sbin")),
    )
    # debootstrap calls wget, which may have come with it.
    path = shlex.quote(places("bin", "sbin"))
    return f'#!/bin/sh\nexec env PATH="$PATH":{path} {shlex.join(words)} "$@"\n'


def _run(*argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-2000:]
