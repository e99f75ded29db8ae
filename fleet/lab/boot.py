"""Starting a lab that is down."""

import http.client
import os
import pwd
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from fleet.errors import Refused
from fleet.lab import home, keeper, machine
from fleet.lab.machine import NOBODY, Isolation, Programs
from fleet.progress import Progress
from fleet.rendering import program, render

NO_MANAGER = "no-manager"
"""A file that holds the reason, where the lab has none."""

_BOOT_S = 60


def boot(folder: Path, progress: Progress) -> None:
    programs = machine.find_programs(progress)
    _make_keys(folder / "ssh", programs)
    for isolation in machine.isolations():
        port = home.furnish(folder, progress, managed=isolation.manager is not None)
        progress.step("Starting the lab")
        (folder / NO_MANAGER).write_text(isolation.without_manager or "")
        if _start(folder, programs, isolation, progress):
            if not _wait(partial(_healthy, port), _BOOT_S):
                progress.warn(f"The lab's chat server is not up. See {folder}/home/chat.log.")
            return
    log = folder / keeper.LOG
    words = log.read_text(errors="replace").strip().splitlines()[-5:]
    raise Refused("\n".join(["The lab would not start:", *words]), f"See {log}.")


def _start(folder: Path, programs: Programs, isolation: Isolation, progress: Progress) -> bool:
    demote = []
    if isolation.as_nobody:
        demote = machine.as_nobody(folder / "ssh/passwd", progress)
        # A promotion keeps a file's owner, and `nobody` cannot give one to root.
        os.lchown(folder / "home/chat.env", NOBODY, NOBODY)
    # A socket's path is limited to 108 bytes, which the lab's own folder may exceed.
    runtime = tempfile.mkdtemp(prefix="fleet-lab-", dir="/tmp")
    port = home.free_port()
    _configure(folder, programs, isolation, port, _variables(folder, runtime, programs))
    clean = ["env", "-i", f"PATH={programs.path}"]
    command = [*isolation.wrapper, *clean, *demote, "bash", str(folder / "boot.sh")]
    process = keeper.launch(folder, runtime, isolation.cgroups, command)
    if _wait(lambda: process.returncode is not None or _greets(port), _BOOT_S) and _greets(port):
        return True
    process.terminate()
    process.wait()
    return False


def _variables(folder: Path, runtime: str, programs: Programs) -> dict[str, str]:
    units = (f"{runtime}/systemd/{name}" for name in ("user.control", "transient", "user"))
    return {
        "HOME": f"{folder}/home",
        "PATH": programs.path,
        "LANG": "C.UTF-8",
        "FLEET_HOST_DIR": f"{folder}/host",
        "XDG_RUNTIME_DIR": runtime,
        "SYSTEMD_UNIT_PATH": ":".join([*units, f"{folder}/home/.config/systemd/user"]),
        "SYSTEMD_GENERATOR_PATH": f"{runtime}/none",
        "SYSTEMD_ENVIRONMENT_GENERATOR_PATH": f"{runtime}/none",
    }


def _configure(
    folder: Path, programs: Programs, isolation: Isolation, port: int, variables: dict[str, str]
) -> None:
    ssh = {"folder": folder / "ssh", "port": port, "user": machine.user_name(isolation)}
    exported = [f"{name}={value}" for name, value in variables.items()]
    quoted = " ".join(f'"{variable}"' for variable in exported)
    (folder / "ssh/sshd_config").write_text(render("lab/sshd_config.j2", variables=quoted, **ssh))
    (folder / "ssh/config").write_text(render("lab/ssh_config.j2", **ssh))
    (folder / "ssh/passwd").write_text(_passwd(folder))
    settings = {
        "FOLDER": str(folder / "ssh"),
        "SSHD": str(programs.sshd),
        "MANAGER": isolation.manager,
        "PRIVATE_MOUNTS": isolation.private_mounts,
        "NEEDS_VAR_EMPTY": programs.from_conda,
        "VARIABLES": exported,
    }
    (folder / "boot.sh").write_text(program("lab/boot.sh", settings))


def _passwd(folder: Path) -> str:
    """Accounts that may log in, and sshd's unprivileged one. Only the lab ever sees them."""
    own = {
        "root": f"*:0:0::{folder}/home:/bin/bash",
        "nobody": f"*:{NOBODY}:{NOBODY}::{folder}/home:/bin/bash",
        "sshd": f"*:{NOBODY - 1}:{NOBODY}::/run/sshd:/bin/false",
    }
    others = {entry.pw_name: ":".join(map(str, entry[1:])) for entry in pwd.getpwall()}
    return "".join(f"{name}:{rest}\n" for name, rest in {**others, **own}.items())


def _make_keys(folder: Path, programs: Programs) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    for key in (folder / "host_key", folder / "client_key"):
        if not key.with_suffix(".pub").exists():
            key.unlink(missing_ok=True)
            options = ["-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", str(key)]
            subprocess.run([programs.keygen, *options], stdin=subprocess.DEVNULL, check=True)
    (folder / "known_hosts").write_text(f"lab {(folder / 'host_key.pub').read_text()}")


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.03)
    return True


def _greets(port: int) -> bool:
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=5) as connection:
            return connection.recv(4) == b"SSH-"
    except OSError:
        return False


def _healthy(port: int) -> bool:
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
