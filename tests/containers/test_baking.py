"""A bake tells a container's crash from its owner's restart or stop, on real Docker and Podman."""

import pytest

import fleet
from tests.containers import shapes
from tests.support.baking import await_end, events_of, newest_bake
from tests.support.sshd import wait_until

SHAPES = (shapes.docker, shapes.compose, shapes.rootless_podman, shapes.unit_around_docker)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.optin
def test_a_restart_is_no_crash_a_crash_is_undone_and_a_stop_ends_the_bake(container_host, shape):
    host = container_host
    running = shapes.start(host, shape)
    place = {"host": "whole", "inventory": shapes.inventory(host, running), "bake": "9m"}

    def bake():
        guard = fleet.change_service(change="-c=1024", **place).guard
        own = f"/home/{running.account}/.local/state/fleet-host"
        return host.path("/var/lib/fleet" if guard == "system" else own)

    def by_hand(verb):
        name = f"$({running.client} ps --quiet --filter name=chat)"
        unit = running.entry.get("unit")
        command = f"systemctl {verb} {unit}" if unit else f"cd /; {running.client} {verb} {name}"
        if shape is shapes.rootless_podman and verb == "restart":
            # Podman does not wait for the old pasta to free the port (its issue 23737).
            command = f"id={name}; cd /; podman restart $id || {{ sleep 1; podman start $id; }}"
        host.shell(running.owner, command)

    state = bake()
    by_hand("restart")
    progress = newest_bake(state) / "progress"
    for _ in range(3):
        was = progress.read_text()
        wait_until(lambda was=was: progress.read_text() != was, "the bake to go on")
    assert set(events_of(newest_bake(state))) == {"baking"}

    host.run("kill -KILL $(pgrep -f '^[^ ]*llama-server .*-c 1024')")
    assert await_end(state)["harm"][1].startswith("the server died")
    assert shapes.served(host) == (1, 512)

    wait_until(lambda: not host.run("pgrep -f '[/]window.sh'", check=False), "the revert's end")
    state = bake()
    by_hand("stop")
    assert await_end(state)["ended"][1] == "somebody stopped the service"
