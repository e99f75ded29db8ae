"""The inventory: which hosts there are and what runs on them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from fleet.errors import BadInput
from fleet.inventory.names import suggestion
from fleet.inventory.reader import read_inventory, read_text
from fleet.inventory.schema import HostEntry, Inventory
from fleet.paths import expanded
from fleet.values import Document, updated

LAB = "lab"
FILE_NAME = "inventory.yaml"


@dataclass(frozen=True)
class Loaded:
    path: Path
    """Where the inventory is, or where it will be written."""
    inventory: Inventory

    @property
    def ssh_config(self) -> Path | None:
        """A relative path starts from the inventory's own folder."""
        if not self.inventory.ssh_config:
            return None
        path = self.path.parent / expanded(self.inventory.ssh_config)
        if not path.exists():
            raise BadInput(f"{self.path}: ssh_config: There is no file {path}.")
        return path

    def host(self, name: str) -> HostEntry:
        hosts = self.inventory.hosts
        if name not in hosts:
            missing = "" if self.path.exists() else ", which does not exist yet"
            raise BadInput(
                f"There is no host {name!r} in {self.path}{missing}.",
                f"{suggestion(name, hosts)} `fleet adopt --host NAME` adds a host.",
            )
        return hosts[name]

    def select(self, hosts: Sequence[str] = (), groups: Sequence[str] = ()) -> list[str]:
        """The named hosts and the groups' members. With neither, every host but the lab."""
        entries = self.inventory.hosts
        for name in hosts:
            self.host(name)
        known = sorted({group for entry in entries.values() for group in entry.groups})
        for group in groups:
            if group not in known:
                raise BadInput(
                    f"There is no group {group!r} in {self.path}.", suggestion(group, known)
                )
        if not hosts and not groups:
            return [name for name, entry in entries.items() if not entry.builtin]
        members = (name for name, entry in entries.items() if set(entry.groups) & set(groups))
        return list(dict.fromkeys([*hosts, *members]))


def load(path: str | Path | None = None) -> Loaded:
    """Read `path`, else $FLEET_INVENTORY, else ./inventory.yaml, else the user's own."""
    given = path or os.environ.get("FLEET_INVENTORY")
    found = expanded(given).absolute() if given else _usual_place()
    inventory = read_inventory(read_text(found), found) if given or found.exists() else Inventory()
    hosts = {**inventory.hosts, LAB: inventory.hosts.get(LAB, HostEntry(builtin=True))}
    return Loaded(found, updated(inventory, hosts=hosts))


def _usual_place() -> Path:
    here = Path.cwd() / FILE_NAME
    return here if here.exists() else platformdirs.user_config_path("fleet") / FILE_NAME


class Overview(Document):
    path: str
    exists: bool
    inventory: Inventory


def overview(loaded: Loaded) -> Overview:
    return Overview(path=str(loaded.path), exists=loaded.path.exists(), inventory=loaded.inventory)
