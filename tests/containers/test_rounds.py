"""Adopt, audit, census, promote and rollback, on real Docker, Compose and Podman."""

import json

import pytest

from tests.containers import shapes
from tests.containers.shapes import KEY, containers, served, sidecar_pid
from tests.support.cli import inv_json
from tests.support.wholehost.containers import MODEL_INSIDE

OPTIN = pytest.mark.optin


@pytest.mark.parametrize(
    "shape",
    [
        shapes.compose,
        pytest.param(shapes.docker, marks=OPTIN),
        pytest.param(shapes.unit_around_docker, marks=OPTIN),
        shapes.rootless_podman,
        pytest.param(shapes.quadlet, marks=OPTIN),
        pytest.param(shapes.compose_with_sudo, marks=OPTIN),
        pytest.param(shapes.podman, marks=OPTIN),
        pytest.param(shapes.script_around_podman, marks=OPTIN),
        pytest.param(shapes.rootless_quadlet, marks=OPTIN),
    ],
)
def test_the_whole_round(container_host, shape, private_state):
    host = container_host
    running = shapes.start(host, shape)
    place = ("--host", "whole", "--inventory", shapes.inventory(host, running, services=False))
    before, sidecar = containers(host, running), sidecar_pid(host, running)
    texts = {path: host.path(path).read_bytes() for path in running.files}

    def as_before():
        now = containers(host, running)
        assert now == before if running.kept else now.keys() == before.keys()

    adoption = inv_json("adopt", *place)
    [adopted] = adoption["services"]
    assert (adopted["name"], adoption["left_out"]) == ("chat", [])
    expected = {**running.entry, "port": host.port, "model": MODEL_INSIDE}
    assert {key: adopted["entry"][key] for key in expected} == expected

    census = inv_json("census", *place, "--probes", "none", "--arm", "two -np=2 -c=1024 -fa=off")
    [arm] = census["arms"]
    assert (arm["verdict"], arm["served"]["slots"]) == ("fits", 2), arm["reason"]
    assert census["restore"]["state"] == "restored"
    as_before()

    promotion = inv_json("promote", *place, "--arm", "two")
    assert (promotion["state"], served(host)) == ("applied", (2, 512)), promotion
    [audited] = inv_json("audit", *place, "--quick")["hosts"]
    assert (audited["findings"], audited["services"][0]["can_start"]) == ([], True)

    assert inv_json("rollback", *place)["state"] == "applied"
    assert served(host) == (1, 512)
    assert {path: host.path(path).read_bytes() for path in running.files} == texts
    running.kept &= "compose" not in running.entry
    as_before()
    assert sidecar_pid(host, running) == sidecar
    stored = [path.read_text() for path in private_state.rglob("*") if path.is_file()]
    assert KEY not in "".join([*stored, json.dumps([adoption, census, promotion])])
