"""Whatever happens mid-window, the containers are those of before, and production answers."""

import pytest

from tests.containers import shapes
from tests.containers.shapes import KEY, containers, sidecar_pid
from tests.support import cli
from tests.support.sshd import wait_until

HOLD = "touch /var/tmp/held; until [ -e /var/tmp/go ]; do sleep 0.1; done"
WINDOWS = "/var/lib/fleet/windows/* /home/*/.local/state/fleet-host/windows/*"


class HeldCensus:
    """One whose arm is up, and waits."""

    def __init__(self, host, shape):
        self.host, self.running = host, shapes.start(host, shape)
        self.running.entry["command"] = HOLD
        self.place = ("--host", "whole", "--inventory", shapes.inventory(host, self.running))
        self.before, self.sidecar = containers(host, self.running), sidecar_pid(host, self.running)
        host.run("rm -f /var/tmp/{held,go}")
        self.controller = cli.start("census", *self.place, "--arm", "a -np=2", "--format", "json")
        held = host.path("/var/tmp/held")
        wait_until(lambda: held.exists() or self.controller.poll() is not None, "the arm", 200)
        assert held.exists(), self.controller.communicate()
        [self.arm] = [name for name in containers(host, self.running) if "fleet-arm" in name]

    def kill_controller(self):
        self.controller.kill()
        self.controller.communicate()

    def all_is_well(self):
        wait_until(lambda: self.host.generates(KEY), "production", 90)
        wait_until(lambda: containers(self.host, self.running) == self.before, "the same", 60)


@pytest.mark.parametrize("shape", [shapes.compose, shapes.rootless_podman])
def test_the_guard_ends_the_arm_after_the_runner_and_the_controller_are_killed(
    container_host, shape
):
    held = HeldCensus(container_host, shape)
    row = "{{json .Config.Labels}} {{json .HostConfig.PortBindings}} {{.HostConfig.RestartPolicy}}"
    said = container_host.shell(
        held.running.owner, f"{held.running.client} inspect --format '{row}' {held.arm}"
    )
    assert ("127.0.0.1" in said, said.count("HostPort")) == (True, 1)
    assert not any(word in said for word in ("stack", "team", '"true"', "unless", "always"))
    held.kill_controller()
    container_host.run(
        f"for w in {WINDOWS}; do read -r pid _ <$w/runner.pid && kill -KILL $pid; done; true"
    )
    held.all_is_well()
    assert sidecar_pid(container_host, held.running) == held.sidecar


def test_production_returns_after_the_daemon_is_restarted(container_host):
    held = HeldCensus(container_host, shapes.docker)
    container_host.run("systemctl restart docker; touch /var/tmp/go")
    assert '"state": "restored"' in cli.finish(held.controller, code=None).stdout
    held.all_is_well()


def test_a_reboot_brings_production_back_although_it_was_stopped(container_host):
    held = HeldCensus(container_host, shapes.compose_with_sudo)
    held.kill_controller()
    container_host.reboot(power_cut=True)
    wait_until(lambda: container_host.generates(KEY), "production, with nobody's help", 90)
    cli.inv("restore", *held.place, code=None)
    held.all_is_well()
