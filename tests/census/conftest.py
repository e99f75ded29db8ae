import json
import os
from pathlib import Path

import pytest


@pytest.fixture
def declare(lab):
    """Describes the lab's service differently in this test's inventory."""

    def declare(**changes):
        own = lab.service.model_dump(mode="json", exclude_defaults=True)
        service = {**own, "probes": [], "arms": {}, **changes}
        service = {key: value for key, value in service.items() if value is not None}
        hosts = {"lab": {"builtin": True, "services": {"chat": service}}}
        Path(os.environ["FLEET_INVENTORY"]).write_text(json.dumps({"hosts": hosts}))

    return declare


@pytest.fixture
def rewritten(lab, tmp_path):
    """A copy of one of the lab's own files, with some text replaced."""

    def rewritten(name, old, new):
        text = (lab.home / name).read_text()
        assert old in text
        path = tmp_path / name
        path.write_text(text.replace(old, new))
        path.chmod(0o755)
        return str(path)

    return rewritten
