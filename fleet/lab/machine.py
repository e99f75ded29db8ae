"""What this machine lets a lab have: programs, namespaces and a service manager."""

import os
import pwd
import secrets
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import Refused
from fleet.lab.assets import conda_packages
from fleet.progress import Progress

NOBODY = 65534
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MANAGERS = ("/usr/lib/systemd/systemd", "/lib/systemd/systemd")
NAMESPACES = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
_DELEGATED = ("systemd-run", "--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes")


@dataclass(frozen=True)
class Programs:
    sshd: Path
    keygen: Path
    path: str
    """The PATH inside the lab."""
    from_conda: bool


@dataclass(frozen=True)
class Isolation:
    """One way to run a lab."""

    wrapper: tuple[str, ...] = ()
    manager: str | None = None
    cgroups: tuple[Path, ...] = ()
    """To be made for the lab, and removed after it."""
    private_mounts: bool = False
    as_nobody: bool = False
    """For root without namespaces, whose sshd would need an account and a folder on the machine."""
    without_manager: str | None = None
    """Why there is no manager."""


def find_programs(progress: Progress) -> Programs:
    """The machine's own OpenSSH and curl, else conda-forge's."""
    path = _SYSTEM_PATH
    for needed in ("bash", "flock", "setsid"):
        if not shutil.which(needed, path=path):
            raise Refused(f"The lab needs Linux, with {needed}.", "Install bash and util-linux.")
    if not shutil.which("curl", path=path):
        path += f":{conda_packages('curl', ['curl'], progress) / 'bin'}"
    sshd, keygen = (shutil.which(name, path=path) for name in ("sshd", "ssh-keygen"))
    if sshd and keygen and shutil.which("ssh"):
        return Programs(Path(sshd), Path(keygen), path, from_conda=False)
    folder = _conda_openssh(progress)
    return Programs(folder / "sshd", folder / "ssh-keygen", path, from_conda=True)


def supply_ssh_client(progress: Progress) -> None:
    """fleet resolves every destination through `ssh -G`, the lab's too."""
    if not shutil.which("ssh"):
        os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{_conda_openssh(progress)}"


def isolations() -> list[Isolation]:
    """The ways to try, best first. The last one has no manager."""
    private = os.geteuid() == 0 and _works(*NAMESPACES, "true")
    bare = NAMESPACES if private else ()

    def without(reason: str) -> Isolation:
        as_nobody = os.geteuid() == 0 and not private
        return Isolation(bare, private_mounts=private, as_nobody=as_nobody, without_manager=reason)

    manager = next(filter(os.path.exists, _MANAGERS), None)
    if os.environ.get("FLEET_LAB_MANAGER") == "none":
        return [without("FLEET_LAB_MANAGER is none")]
    if not manager:
        return [without("systemd is not installed")]
    failed = without("systemd would not start")
    if private and (parent := own_cgroup()):
        cgroups = (parent / f"fleet-lab-{secrets.token_hex(4)}",)
        return [Isolation((*NAMESPACES, "--cgroup"), manager, cgroups, private_mounts=True), failed]
    if os.geteuid() != 0 and _works(*_DELEGATED, "true"):
        return [Isolation(_DELEGATED, manager), failed]
    return [without("this account may not have a cgroup of its own")]


def own_cgroup() -> Path | None:
    """This process's folder in the cgroup2 hierarchy, if children may be made in it."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = next((line[3:] for line in lines if line.startswith("0::")), None)
    for mount in ("/sys/fs/cgroup", "/sys/fs/cgroup/unified"):
        folder = Path(f"{mount}{own}")
        if own and (folder / "cgroup.controllers").exists() and os.access(folder, os.W_OK):
            return folder
    return None


def as_nobody(passwd: Path, progress: Progress) -> list[str]:
    """A prefix for commands. They may still open root's files, and see `passwd` as the accounts."""
    library = conda_packages("nss_wrapper", ["nss_wrapper"], progress) / "lib/libnss_wrapper.so"
    return [
        *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
        "--securebits=+no_setuid_fixup",
        *("--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
        *("env", f"LD_PRELOAD={library.name}", f"LD_LIBRARY_PATH={library.parent}"),
        *(f"NSS_WRAPPER_PASSWD={passwd}", "NSS_WRAPPER_GROUP=/etc/group"),
    ]


def user_name(isolation: Isolation) -> str:
    if isolation.as_nobody:
        return "nobody"
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        raise Refused(
            f"User {os.geteuid()} has no entry in the password database, which ssh needs."
        ) from None


def _conda_openssh(progress: Progress) -> Path:
    return conda_packages("openssh", ["openssh"], progress) / "bin"


def _works(*argv: str) -> bool:
    try:
        return subprocess.run(argv, capture_output=True, timeout=20, check=False).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False
