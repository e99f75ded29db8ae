"""A handle on a lab, for tests and benchmarks."""

import json
import subprocess
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from fleet.host.ssh import SshHost
from fleet.lab import Lab, running
from tests.support.sshd import wait_until


def post(port, path, body=None, timeout=60):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=timeout) as reply:
        return json.load(reply)


def generates(port):
    """Whether the server on this port gives a token now."""
    try:
        return post(port, "/completion", {"prompt": "Hi", "n_predict": 1})["tokens_predicted"] > 0
    except OSError:
        return False


class LabHandle:
    def __init__(self, lab):
        self.lab = lab
        self.folder = lab.folder
        self.home = lab.folder / "home"
        self.host_dir = lab.folder / "host"
        self.ssh_config = lab.ssh_config
        self.inventory_path = lab.inventory_path
        self.env = {"FLEET_LAB_DIR": str(lab.folder)}

    @property
    def service(self):
        return self.lab.entry.services["chat"]

    @property
    def port(self):
        return self.service.port

    def host(self):
        return SshHost("lab", self.lab.destination, self.ssh_config)

    def run(self, script, check=True):
        """Bash in the lab. As root, the lab numbers its processes apart from the machine's."""
        argv = ["ssh", "-F", self.ssh_config, "lab", "bash", "-s"]
        # sshd puts an ordinary user in the account's real home.
        script = f"cd || exit\n{script}"
        done = subprocess.run(argv, input=script, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout.strip()

    def generates(self):
        return generates(self.port)

    def require_manager(self):
        if not self.service.unit:
            pytest.skip("this machine cannot give the lab a systemd manager")

    def require_isolation(self):
        look = "unshare --map-root-user --mount --pid --fork --mount-proc --net ls ~ && echo seen"
        if not self.run(look, check=False).endswith("seen"):
            pytest.skip("this machine gives the lab no namespaces to run a script in")

    def command(self, verb):
        """`start`, `stop` or `is_active` for production, with or without a manager."""
        return getattr(self.service, verb) or f"systemctl --user {verb.replace('_', '-')} lab-chat"

    def restart(self):
        """Returns once production is healthy."""
        if self.service.unit:
            self.run("systemctl --user daemon-reload && systemctl --user reset-failed")
        self.run(f"{self.command('stop')}; {self.command('start')}")
        wait_until(self._is_healthy, "production")

    def main_pid(self):
        unit = "systemctl --user show --value --property MainPID lab-chat"
        return int(self.run(unit if self.service.unit else "cat chat.pid"))

    def _is_healthy(self):
        try:
            return post(self.port, "/health")
        except OSError:
            return False


@contextmanager
def own_lab(folder):
    with running(lab=Lab(Path(folder))) as lab:
        try:
            yield LabHandle(lab)
        finally:
            (lab.folder / "keep").unlink(missing_ok=True)
