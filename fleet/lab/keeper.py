"""The process that owns a lab, and ends all of it once nobody needs it.

    keeper.py FOLDER RUNTIME_FOLDER CGROUP... -- COMMAND...

It runs as a script, on the standard library alone. Every command that uses the lab holds a shared
lock, which the kernel drops however that command ends. The keeper's standard input is the
locked file that says that the lab is up.
"""

import ctypes
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

USERS = "users.lock"
ALIVE = "alive.lock"
KEEP = "keep"
LOG = "lab.log"

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def launch(
    folder: Path, runtime: str, cgroups: Sequence[Path], command: Sequence[str]
) -> "subprocess.Popen[bytes]":
    """The caller holds its share of USERS. The cgroups are made, and removed with `runtime`."""
    (folder / KEEP).unlink(missing_ok=True)
    with (folder / ALIVE).open("a") as alive, (folder / LOG).open("w") as log:
        fcntl.flock(alive, fcntl.LOCK_EX)
        process = subprocess.Popen(
            [sys.executable, "-I", __file__, folder, runtime, *cgroups, "--", *command],
            stdin=alive,
            stdout=log,
            stderr=log,
            cwd="/",
            start_new_session=True,
        )
    # The keeper may outlive its caller, which is no leak for Popen to warn of.
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def descendants(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = list(children.get(root, ()))
    for pid in found:
        found += children.get(pid, ())
    return found


def end_descendants() -> None:
    """As a subreaper this process is an ancestor even of what has detached itself."""
    deadline = time.monotonic() + 30
    while (pids := descendants(os.getpid())) and time.monotonic() < deadline:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)
        _reap()


def remove_cgroup(cgroup: Path) -> None:
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with suppress(OSError):
            Path(folder).rmdir()


def _reap() -> list[int]:
    ended = []
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.append(pid)
    return ended


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _enter(cgroups: Sequence[Path]) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    for cgroup in cgroups:
        (cgroup / "cgroup.procs").write_text("0")


def _needed(folder: Path, users: IO[str]) -> bool:
    """When the answer is no, the lock stays taken, and a newcomer waits for the end."""
    if not (folder / ALIVE).exists():
        return False
    if (folder / KEEP).exists() or not try_lock(users, fcntl.LOCK_EX):
        return True
    if (folder / KEEP).exists():
        fcntl.flock(users, fcntl.LOCK_UN)
        return True
    return False


def keep(folder: Path, runtime: str, cgroups: Sequence[Path], command: Sequence[str]) -> None:
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    users = (folder / USERS).open("a")
    try:
        for cgroup in cgroups:
            cgroup.mkdir()
        lab = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, preexec_fn=lambda: _enter(cgroups)
        )
        while not signals and lab.pid not in _reap() and _needed(folder, users):
            time.sleep(0.05)
    finally:
        end_descendants()
        for cgroup in cgroups:
            remove_cgroup(cgroup)
        # systemd leaves an empty folder there that nobody but root may list.
        with suppress(OSError):
            Path(runtime, "systemd/inaccessible/dir").rmdir()
        shutil.rmtree(runtime, ignore_errors=True)
        os.close(0)


if __name__ == "__main__":
    end = sys.argv.index("--")
    keep(Path(sys.argv[1]), sys.argv[2], [*map(Path, sys.argv[3:end])], sys.argv[end + 1 :])
    # It has just said that the lab is gone, so it does not linger over an orderly exit.
    os._exit(0)
