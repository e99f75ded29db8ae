import shutil

import pytest

from tests.support import wholehost
from tests.support.wholehost.containers import ContainerHost


@pytest.fixture(scope="session")
def booted_container_host(tmp_path_factory):
    if reason := wholehost.unavailable():
        pytest.skip(reason)
    if not shutil.which("mmdebstrap"):
        pytest.skip("a test host with containers needs mmdebstrap")
    with wholehost.whole_host(tmp_path_factory.mktemp("containers"), kind=ContainerHost) as host:
        yield host


@pytest.fixture
def container_host(booted_container_host):
    """One host for all, which each test leaves with no container, unit or window of its own."""
    yield booted_container_host
    booted_container_host.clear()
