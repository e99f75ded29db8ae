import os
from pathlib import Path

import pytest

from tests.servers.support import Served


@pytest.fixture
def served(lab):
    """A unit of the test's own on the lab, which the inventory takes for any host."""
    lab.require_manager()
    inventory = Path(os.environ["FLEET_INVENTORY"])
    inventory.write_text(
        f"ssh_config: {lab.ssh_config}\naudit:\n  min_disk: 0\nhosts:\n  box:\n    ssh: lab\n"
    )
    server = Served(lab)
    yield server
    server.remove()
