"""logs, stop --keep, start and services, on real Docker, Compose and Podman."""

import pytest

from tests.containers import shapes
from tests.support.cli import inv_json


@pytest.mark.optin
@pytest.mark.parametrize("shape", [shapes.compose, shapes.rootless_podman])
def test_a_container_is_stopped_listed_started_and_read(container_host, shape):
    host = container_host
    running = shapes.start(host, shape)
    place = ("--host", "whole", "--inventory", shapes.inventory(host, running))
    assert inv_json("stop", "--keep", *place)["outcome"] == "stopped"
    assert len(inv_json("logs", *place, "--lines", "3")["lines"]) == 3
    assert inv_json("start", *place)["outcome"] == "started"
    (row,) = inv_json("services", *place)["services"]
    assert (row["state"], bool(row["image"]), bool(row["version"])) == ("active", True, True)
