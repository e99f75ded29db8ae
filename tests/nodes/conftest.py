import shutil

import pytest

from fleet.jobs.serve.job import serve_model
from tests.standins.engines import BINDS
from tests.support import wholehost
from tests.support.wholehost.pair import host_pair


@pytest.fixture(scope="session")
def booted_pair(tmp_path_factory):
    if reason := wholehost.unavailable():
        pytest.skip(reason)
    if not (shutil.which("mmdebstrap") and shutil.which("ip")):
        pytest.skip("these test hosts need mmdebstrap and iproute2")
    with host_pair(tmp_path_factory.mktemp("pair"), BINDS) as hosts:
        yield hosts


@pytest.fixture
def pair(booted_pair, private_state):
    booted_pair.equip()
    booted_pair.inventory(private_state / "inventory.yaml", {"venv": "/opt/vllm"})
    yield booted_pair
    booted_pair.clear()


@pytest.fixture
def serve(pair):
    usual = {"host": ["a", "b"], "model": "/srv/tiny", "name": "m", "max_latency": "2s"}
    return lambda **options: serve_model(**usual | options)
