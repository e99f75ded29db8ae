"""The built-in host: real sshd, systemd and llama-server on loopback."""

import fcntl
import os
import re
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import BadInput, Refused
from fleet.inventory import LAB, load
from fleet.inventory.schema import HostEntry
from fleet.lab import home, keeper
from fleet.lab.assets import locked
from fleet.lab.boot import NO_MANAGER, boot
from fleet.lab.machine import supply_ssh_client
from fleet.paths import expanded
from fleet.progress import SILENT, Progress
from fleet.records.store import state_dir
from fleet.values import Document

_TURN = "turn.lock"


@dataclass(frozen=True)
class Lab:
    folder: Path
    destination = LAB

    @property
    def ssh_config(self) -> Path:
        return self.folder / "ssh/config"

    @property
    def inventory_path(self) -> Path:
        return self.folder / "inventory.yaml"

    @property
    def entry(self) -> HostEntry:
        return load(self.inventory_path).host(LAB)

    @property
    def without_manager(self) -> str | None:
        """Why the service runs from start and stop commands, if it does."""
        return (self.folder / NO_MANAGER).read_text() or None

    @property
    def is_up(self) -> bool:
        alive = self.folder / keeper.ALIVE
        if not alive.exists():
            return False
        with alive.open() as file:
            return not keeper.try_lock(file, fcntl.LOCK_SH)

    @property
    def is_kept(self) -> bool:
        return self.is_up and (self.folder / keeper.KEEP).exists()

    def keep(self) -> None:
        """Stay up after the last command has ended."""
        (self.folder / keeper.KEEP).touch()


def find_lab() -> Lab:
    """In $FLEET_LAB_DIR, else beside the records."""
    folder = expanded(os.environ.get("FLEET_LAB_DIR") or state_dir() / "lab").resolve()
    if odd := re.search(r"""[\x00-\x1f"'\\:%$]""", str(folder)):
        raise BadInput(
            f"The lab cannot live in {str(folder)!r}: sshd or systemd would misread {odd[0]!r}.",
            "Set FLEET_LAB_DIR to another folder.",
        )
    return Lab(folder)


@contextmanager
def running(progress: Progress = SILENT, lab: Lab | None = None) -> Iterator[Lab]:
    """The lab, started if it is down. It ends with its last user, unless it is kept."""
    lab = lab or find_lab()
    _claim(lab.folder)
    supply_ssh_client(progress)
    try:
        with locked(lab.folder / keeper.USERS, fcntl.LOCK_SH):
            with locked(lab.folder / _TURN):
                if not lab.is_up:
                    boot(lab.folder, progress)
            if reason := lab.without_manager:
                progress.note(
                    f"The lab has no systemd manager ({reason}), so its service runs from "
                    "start and stop commands, under the process guard."
                )
            yield lab
    finally:
        if not lab.is_kept:
            _await_end(lab)


def take_down(lab: Lab, *, reset: bool = False) -> None:
    """`reset` also discards whatever was promoted, served or edited on it."""
    if not (lab.folder / keeper.USERS).exists():
        return
    (lab.folder / keeper.KEEP).unlink(missing_ok=True)
    if not _await_end(lab):
        raise Refused("Another command is using the lab.", "It goes down when that command ends.")
    if reset:
        home.erase(lab.folder)


def _claim(folder: Path) -> None:
    """The lab rewrites what is in its folder, so it takes none that holds anything else."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / keeper.USERS).exists():
            raise BadInput(f"{folder} is not empty.", "Set FLEET_LAB_DIR to a new or empty folder.")
        (folder / keeper.USERS).touch()
    except OSError as error:
        raise BadInput(
            f"The lab cannot live in {folder}: {error.strerror}.",
            "Set FLEET_LAB_DIR to another folder.",
        ) from None


def _await_end(lab: Lab) -> bool:
    """False if somebody still needs the lab."""
    while lab.is_up:
        with (lab.folder / keeper.USERS).open() as users:
            # The keeper's own lock, unlike a user's, shuts out a shared one too.
            in_use = not keeper.try_lock(users, fcntl.LOCK_EX) and keeper.try_lock(
                users, fcntl.LOCK_SH
            )
        if lab.is_up and (in_use or lab.is_kept):
            return False
        time.sleep(0.03)
    return True


class LabState(Document):
    up: bool
    folder: str
    manager: bool | None = None
    """Whether a systemd manager runs its services."""
    ssh: str | None = None
    """The command that logs in."""
    urls: dict[str, str] = {}


def describe(lab: Lab) -> LabState:
    if not lab.is_up:
        return LabState(up=False, folder=str(lab.folder))
    return LabState(
        up=True,
        folder=str(lab.folder),
        manager=lab.without_manager is None,
        ssh=shlex.join(["ssh", "-F", str(lab.ssh_config), lab.destination]),
        urls={name: f"http://127.0.0.1:{one.port}" for name, one in lab.entry.services.items()},
    )
