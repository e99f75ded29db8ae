"""A minimal Debian with systemd as PID 1, made once."""

import hashlib
import shutil
import subprocess
from pathlib import Path

from fleet.lab.assets import cached

COMMON_PACKAGES = (
    "systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,openssh-server,sudo,zsh,curl,procps"
)
PACKAGES = f"{COMMON_PACKAGES},nftables,iproute2,supervisor"
SETUP = Path(__file__).with_name("setup.sh")
SUPERVISOR_SETUP = Path(__file__).with_name("supervisor_setup.sh")
OWN_MOUNTS = ("unshare", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child")


def base():
    """The machine's own release, from the mirror that apt is set up with."""
    return cached("debian-" + digest(PACKAGES), _bootstrap) / "root"


def layer():
    """What the setup scripts add to the base, as an overlay's layer."""
    below, script = base(), SETUP.read_text() + SUPERVISOR_SETUP.read_text()
    name = "whole-host-" + digest(PACKAGES + script)
    return cached(name, lambda folder: set_up(below, folder, script)) / "upper"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-2000:]
    return done.stdout


def release():
    return run("sh", "-c", '. /etc/os-release && echo "$VERSION_CODENAME"').strip()


def mirror():
    """The one that apt is set up with, if any."""
    wanted = ("Component: main", f"Release: {release()}")
    return run("apt-get", "indextargets", "--format", "$(REPO_URI)", *wanted).split()[:1]


def _bootstrap(folder):
    shutil.rmtree(folder / "root", ignore_errors=True)
    options = ("--variant=minbase", f"--include={PACKAGES}", release(), folder / "root", *mirror())
    run(*OWN_MOUNTS, "debootstrap", *options)


def set_up(below, folder, script):
    for name in ("upper", "work", "root"):
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
    enter = (
        'mount -t overlay -o "lowerdir=$1,upperdir=upper,workdir=work" overlay root'
        " && exec chroot root bash -s"
    )
    run("unshare", "--mount", "sh", "-c", enter, "-", below, cwd=folder, input=script)
