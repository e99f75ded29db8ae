"""What `fleet lab` reports."""

import shlex

from fleet.lab import Lab
from fleet.values import Document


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
