"""`audit` on loopback hosts, beside ansible-core's `raw` and pyinfra. Start-up is included.

Every host is a name for one real sshd, under one wildcard in ssh_config, and has no service, so
that the figures are those of the fan-out: here the hosts' own work would share the client's cores.
The peers run the audit's script from a file, so only fleet pays to send it, and to judge and store
what comes back.
"""

import json
import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.figure import Figure
from benchmarks.measure import measure, peer
from fleet.host.pool import PARALLEL
from fleet.inventory.schema import HostEntry
from fleet.jobs.audit.visit import audit_script
from fleet.records.audit_history import HostHistory
from tests.support.cli import INV
from tests.support.sshd import Sshd

ANSIBLE, PYINFRA = "ansible-core==2.19.15", "pyinfra==3.10.0"
RUNS, LONG_RUNS = 5, 3


class Hosts:
    def __init__(self, folder, sshd):
        self.folder = folder
        # OpenSSH's default key exchange costs far more than the one that Paramiko uses.
        self.config = sshd.client_config("*", KexAlgorithms="curve25519-sha256")
        self.script = audit_script(HostEntry(), HostHistory(), 26, quick=False)
        (folder / "audit.sh").write_text(self.script.text)
        self.command = f"bash {folder}/audit.sh"
        self.env = {**os.environ, "HOME": str(folder), "FLEET_STATE_DIR": str(folder / "state")}

    def fleet(self, count):
        path = self.folder / "inventory.yaml"
        hosts = {name: {} for name in _names(count)}
        path.write_text(json.dumps({"ssh_config": str(self.config), "hosts": hosts}))
        argv = [*INV, "audit", "--inventory", path, "--fail-on", "never", "--format", "json"]
        return self._all_of(count, '"code": "no-services"', argv)

    def growth(self):
        """1,000 hosts, and the seconds for 100 around them: a machine's speed drifts under load."""
        before, thousand, after = map(self.fleet, (100, 1000, 100))
        return thousand, (before.seconds + after.seconds) / 2

    def ansible(self, count):
        argv = [peer(ANSIBLE) / "ansible", "all", "-i", ",".join(_names(count))]
        argv += ["--forks", str(PARALLEL), "-m", "raw", "-a", self.command]
        # One command for each host leaves nothing for a shared connection to save.
        env = {"ANSIBLE_SSH_ARGS": f"-F {self.config}", "ANSIBLE_SSH_USETTY": "false"}
        return self._all_of(count, f"{self.script.mark} done", argv, env | {"LC_ALL": "C.UTF-8"})

    def pyinfra(self, count):
        (self.folder / "hosts.py").write_text(f"hosts = {_names(count)}\n")
        argv = [peer(PYINFRA) / "pyinfra", "hosts.py", "--parallel", str(PARALLEL)]
        argv += ["--data", f"ssh_config_file={self.config}", "exec", "--", self.command]
        return self._all_of(count, f"{self.script.mark} done", argv)

    def _all_of(self, count, sign, argv, env=None):
        cost = measure(argv, {**self.env, **(env or {})}, self.folder)
        if (finished := cost.output.count(sign)) != count:
            raise RuntimeError(f"{finished} of {count} hosts finished:\n{cost.output[-2000:]}")
        return cost


def run():
    with TemporaryDirectory() as name:
        folder = Path(name)
        with Sshd(folder / "sshd", env={"FLEET_HOST_DIR": folder / "host"}) as sshd:
            hosts = Hosts(folder, sshd)
            tools = (hosts.fleet, hosts.ansible, hosts.pyinfra)
            for tool in tools:
                tool(2)
            ours, ansible, pyinfra = zip(
                *([tool(100) for tool in tools] for _ in range(RUNS)), strict=True
            )
            growth = [hosts.growth() for _ in range(LONG_RUNS)]
    thousand, hundred_s = sorted(growth, key=lambda run: run[0].seconds / run[1])[LONG_RUNS // 2]
    wall, their_wall = (median(cost.seconds for cost in runs) for runs in (ours, ansible))
    cpu, their_cpu = (median(cost.cpu_seconds for cost in runs) for runs in (ours, pyinfra))
    yield _ratio("wall time on 100 hosts", wall, "ansible-core raw", their_wall, 0.5)
    yield _ratio("client CPU on 100 hosts", cpu, "pyinfra", their_cpu, 1)
    yield _ratio("wall time on 1,000 hosts", thousand.seconds, "100 hosts", hundred_s, 12)
    yield Figure(
        "Audit: peak memory on 1,000 hosts",
        f"{thousand.peak_mb:.0f} MB",
        f"100 hosts {max(cost.peak_mb for cost in ours):.0f} MB",
        f"{thousand.peak_mb:.0f} MB",
        "under 200 MB",
        thousand.peak_mb < 200,
    )


def _ratio(what, ours, beside, theirs, most):
    figures = f"{ours:.2f} s", f"{beside} {theirs:.2f} s", f"{ours / theirs:.2f}×"
    return Figure(f"Audit: {what}", *figures, f"at most {most}×", ours <= most * theirs)


def _names(count):
    return [f"h{number}" for number in range(count)]
