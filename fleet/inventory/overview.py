"""An inventory as fleet understood it."""

from fleet.inventory import Loaded
from fleet.inventory.schema import Inventory
from fleet.values import Document


class Overview(Document):
    path: str
    exists: bool
    inventory: Inventory


def overview(loaded: Loaded) -> Overview:
    return Overview(path=str(loaded.path), exists=loaded.path.exists(), inventory=loaded.inventory)
