import json
import os
from pathlib import Path

import pytest

from tests.servers.support import Served


@pytest.fixture
def served(lab):
    """A unit of the test's own on the lab, which is adopted once it has started."""
    lab.require_manager()
    inventory = Path(os.environ["FLEET_INVENTORY"])
    hosts = {"lab": {"builtin": True, "services": {}}}
    inventory.write_text(json.dumps({"audit": {"min_disk": 0}, "hosts": hosts}, indent=1))
    server = Served(lab, inventory)
    yield server
    server.remove()
