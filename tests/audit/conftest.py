import json

import pytest

from fleet.jobs.audit.job import run_audit
from tests.support.sshd import Sshd


@pytest.fixture(scope="session")
def box(tmp_path_factory):
    """This machine behind a real sshd, under any name. Its windows are its own."""
    folder = tmp_path_factory.mktemp("box")
    with Sshd(folder, "LogLevel VERBOSE", env={"FLEET_HOST_DIR": folder / "state"}) as sshd:
        sshd.config = sshd.client_config("*")
        yield sshd


@pytest.fixture
def write_inventory(tmp_path):
    def write(config, hosts, **policy):
        """The tests' own disk may be as full as it likes."""
        path = tmp_path / "inventory.yaml"
        policy = {"min_disk": 0, **policy}
        path.write_text(json.dumps({"ssh_config": str(config), "audit": policy, "hosts": hosts}))
        return path

    return write


@pytest.fixture
def audit_served(box, write_inventory):
    def audit(server, *, quick=False, accept=False, timeout=60, **service):
        """The audit of a host whose one service is a scripted server."""
        hosts = {"box": {"services": {"chat": {**server.service, **service}}}}
        inventory = write_inventory(box.config, hosts)
        return run_audit(inventory=inventory, quick=quick, accept=accept, timeout=timeout).hosts[0]

    return audit
