"""A lab of serve's own, to which a test gives stand-in cards, engines and a hub."""

import pytest

from tests.serve.support import Bench
from tests.standins.hub import standin_hub
from tests.support.lab import own_lab


@pytest.fixture(scope="package")
def _serving_lab(tmp_path_factory):
    with own_lab(tmp_path_factory.mktemp("serve") / "lab") as lab, standin_hub() as hub:
        lab.require_manager()
        (lab.home / ".bashrc").write_text("PATH=$HOME/tools:$HOME/tools/docker-client:$PATH\n")
        yield lab, hub


@pytest.fixture
def bench(_serving_lab, private_state, monkeypatch):
    lab, hub = _serving_lab
    monkeypatch.setenv("FLEET_LAB_DIR", str(lab.folder))
    monkeypatch.setenv("HF_HOME", str(private_state / "hub"))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    bench = Bench(lab, hub, private_state / "inventory.yaml", monkeypatch)
    yield bench
    bench.clear()
