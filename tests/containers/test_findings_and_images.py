"""What an audit finds in real containers, and arms in other images."""

import pytest

from fleet.inventory.schema import Service
from fleet.rendering import assemble
from fleet.service.runtimes import runtime_of
from tests.containers import shapes
from tests.containers.shapes import PROJECT, containers, served
from tests.support.cli import inv, inv_json
from tests.support.wholehost.containers import IMAGE, OTHER_IMAGE

NEXT = "127.0.0.1:5000/llama.cpp:next"


def test_an_audit_finds_what_would_keep_a_compose_service_from_starting_again(container_host):
    host = container_host
    place = ("--inventory", shapes.inventory(host, shapes.start(host, shapes.compose)))

    def findings(fault, cure):
        host.run(f"cd {PROJECT}; {fault}")
        try:
            [audited] = inv_json("audit", *place, "--quick", code=None)["hosts"]
        finally:
            host.run(f"cd {PROJECT}; {cure}")
        return sorted(finding["code"] for finding in audited["findings"])

    assert findings(
        "sed -i s/512/256/ .env; docker update --restart no stack-chat-1",
        "sed -i s/256/512/ .env; docker update --restart unless-stopped stack-chat-1",
    ) == ["argv-drift", "unit-not-enabled"]
    assert findings(
        f"mv chat.env gone; docker tag {IMAGE} kept; docker commit stack-sidecar-1 {IMAGE}",
        f"mv gone chat.env; docker tag kept {IMAGE}",
    ) == ["config-unreadable", "image-moved"]
    assert findings(
        f"rm ../models; docker rmi {IMAGE}", f"docker tag kept {IMAGE}; docker rmi kept"
    ) == ["cannot-start", "cannot-start", "model-missing"]


@pytest.mark.optin
def test_an_image_is_pulled_measured_and_promoted_with_a_variable_of_the_project(container_host):
    host = container_host
    running = shapes.start(host, shapes.compose)
    host.load_image(name=OTHER_IMAGE)
    host.run(
        f"systemctl start docker-registry; until curl -s 127.0.0.1:5000; do sleep 0.1; done\n"
        f"docker tag {OTHER_IMAGE} {NEXT}; "
        f"docker push {NEXT} && docker rmi {NEXT}"
    )
    place, before = (
        ("--host", "whole", "--inventory", shapes.inventory(host, running)),
        containers(host, running),
    )
    refused = inv("census", *place, "--arm", f"next IMAGE={NEXT}-typo", code=3)
    assert "could not be pulled" in refused.stderr
    assert containers(host, running) == before

    census = inv_json("census", *place, "--arm", f"next IMAGE={NEXT} CONTEXT=256")
    [arm] = census["arms"]
    assert arm["verdict"] == "fits"
    assert arm["identity"]["version"] not in (None, census["baseline"]["identity"]["version"])
    diff = inv_json("promote", *place, "--arm", "next")["diff"]
    assert sorted(line for line in diff if line.startswith("+")) == [
        f"+    image: {NEXT}  # pinned",
        "+CONTEXT=256 # tokens",
    ]
    assert served(host) == (1, 256)


def test_a_new_container_that_dies_gives_way_to_the_old_one(container_host):
    host = container_host
    running = shapes.start(host, shapes.docker)
    place = ("--host", "whole", "--inventory", shapes.inventory(host, running))
    inv_json("census", *place, "--arm", "two -np=2")
    before = containers(host, running)
    # No arm could have seen this: only a promotion's container is ever called so.
    host.run(
        "systemd-run --unit fleet-test-killer bash -c 'until docker inspect chat-before-"
        f"{before['chat'][0][:12]}; do sleep 0.1; done; until docker kill chat; do :; done'"
    )
    assert inv_json("promote", *place, "--arm", "two", code=None)["state"] == "reverted"
    assert (containers(host, running), served(host)) == (before, (1, 512))


@pytest.mark.parametrize("client", ["docker", pytest.param("podman", marks=pytest.mark.optin)])
def test_how_a_run_ended_is_known_after_the_containers_policy_has_started_another(
    container_host, client
):
    shapes.start(container_host, getattr(shapes, client))
    settings = runtime_of(Service(engine="llamacpp", port=8081, container="chat")).settings()
    crash = """
    load_service
    RUN=$(runtime run_id)
    echo "running: $(runtime ending)"
    kill -KILL "$(ask_container '{{.State.Pid}}')"
    until [[ $(runtime state) == active && $(runtime run_id) != "$RUN" ]]; do sleep 0.1; done
    runtime ending
    """
    container_host.write("/root/crash.sh", assemble(settings, "service/all.sh") + crash)
    said = container_host.run("timeout 60 bash /root/crash.sh")
    assert said.split("\n") == ["running: ", "exit status 137"]


@pytest.mark.optin
def test_a_container_is_restarted_in_place_and_its_log_read(
    container_host,
):
    host = container_host
    running = shapes.start(host, shapes.docker)
    place = ("--host", "whole", "--inventory", shapes.inventory(host, running))
    before = containers(host, running)
    inv("restart", *place)
    assert containers(host, running) == before
    assert inv("logs", *place, "--lines", "999").stdout.count("server is listening") == 2
