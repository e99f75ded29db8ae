"""An arm's container beside production's."""

import pytest

from tests.containers import shapes
from tests.containers.shapes import containers, served
from tests.support.cli import inv_json


@pytest.mark.optin
@pytest.mark.parametrize("shape", [shapes.docker, shapes.quadlet])
def test_productions_container_is_left_as_it_runs(container_host, shape):
    host = container_host
    running = shapes.start(host, shape)
    place = ("--host", "whole", "--inventory", shapes.inventory(host, running))
    before = containers(host, running), host.run("pgrep -x llama-server")
    census = inv_json("census", *place, "--no-outage", "--probes", "none", "--arm", "two -np=2")
    assert (census["downtime_s"], census["arms"][0]["verdict"]) == (0, "fits")
    assert (containers(host, running), host.run("pgrep -x llama-server")) == before
    assert served(host) == (1, 512)
