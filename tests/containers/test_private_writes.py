"""An arm's container reads production's volumes and mounts, and changes none."""

import pytest

from tests.containers import shapes
from tests.support.cli import inv_json

WRITES = """for c in $(CLIENT ps -q --filter name=fleet-arm); do
CLIENT exec $c sh -c 'cat /slots/saved /cache/saved && rm /slots/saved /cache/saved && echo wrote'
done | xargs"""


@pytest.mark.parametrize("client", ["docker", pytest.param("podman", marks=pytest.mark.optin)])
def test_an_arm_writes_only_its_own_copy(container_host, client):
    host = container_host
    host.run("mkdir -p -m 777 /srv/slots")
    mounts = "-v /srv/slots:/slots -v cache:/cache"
    running = shapes._plain(host, client, "root", "admin", "always", mounts)
    host.run(f"{client} exec chat sh -c 'echo kept | tee /slots/saved /cache/saved'")
    running.entry["command"] = WRITES.replace("CLIENT", f"sudo -n {client}")
    place = ("--host", "whole", "--inventory", shapes.inventory(host, running))

    [arm] = inv_json("census", *place, "--probes", "none", "--arm", "two -np=2")["arms"]

    assert (arm["verdict"], arm["probes"]["command"]["detail"]) == ("fits", "kept kept wrote")
    left = host.run(f"{client} exec chat sh -c 'cat /slots/saved /cache/saved'")
    assert left.split() == ["kept", "kept"]
