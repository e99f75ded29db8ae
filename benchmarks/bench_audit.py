"""`audit` on loopback hosts, beside ansible-core's `raw` and pyinfra. Start-up is included.

Every host has a service: a real llama-server unit on the lab. First all of them are names for the
lab itself, where the hosts' own work shares the controller's cores. Then, as if each had cores of
its own, a real sshd answers with the lab's report after the time that the lab took to make it.
The peers run the audit's script from a file, so only fleet pays to send it, and to judge and store
what comes back.
"""

import json
import os
import time
from math import ceil
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.figure import Figure
from benchmarks.measure import measure, peer
from fleet.inventory.reader import read_inventory
from fleet.inventory.schema import HostEntry
from fleet.jobs.audit.options import AuditOptions
from fleet.jobs.audit.visit import audit_script
from fleet.lab.assets import model_gguf
from fleet.records.audit_history import HostHistory
from tests.support.cli import INV, inv
from tests.support.lab import own_lab
from tests.support.ports import free_port
from tests.support.sshd import Sshd

ANSIBLE, PYINFRA = "ansible-core==2.19.15", "pyinfra==3.10.0"
RUNS = 9
PARALLEL = AuditOptions().hosts_at_once
"""fleet's default, which the peers are given too."""
# One algorithm. Paramiko knows it only by the second name.
KEX = "curve25519-sha256,curve25519-sha256@libssh.org"

REPLAY = """\
mark={mark}
case $SSH_ORIGINAL_COMMAND in *-s) mark=$(grep -ao 'MARK=@fleet-[0-9a-f]*' | cut -c 6-) ;; esac
sleep {seconds:.2f}
exec sed "s/{mark}/$mark/" {folder}/report
"""


class Hosts:
    def __init__(self, folder, config, service, *, quick):
        self.folder, self.config, self.quick = folder, config, quick
        # Named, so that a failed login is an error, and not a second login by ssh.
        self.entry = HostEntry(services={"m": service}, transport="paramiko")
        self.script = audit_script(self.entry, HostHistory(), 240, quick=quick)
        (folder / "audit.sh").write_text(self.script.text)
        self.command = f"bash {folder}/audit.sh"
        self.env = {**os.environ, "HOME": str(folder), "FLEET_STATE_DIR": str(folder / "state")}

    def fleet(self, count):
        path, entry = self.folder / "inventory.yaml", self.entry.model_dump(exclude_defaults=True)
        hosts = dict.fromkeys(_names(count), entry)
        path.write_text(json.dumps({"ssh_config": str(self.config), "hosts": hosts}))
        argv = [*INV, "audit", "--inventory", path, "--fail-on", "never", "--format", "json"]
        argv += ["--timeout", "5m", *["--quick"] * self.quick]
        return self._all_of(count, f'"answer": "{"ready" if self.quick else "ok"}"', argv)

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

    def ssh(self, count):
        each = f'for name; do ssh -nF {self.config} "$name" {self.command} & done; wait'
        argv = ["/bin/sh", "-c", each, "-", *_names(count)]
        return self._all_of(count, f"{self.script.mark} done", argv)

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
    with TemporaryDirectory() as name, own_lab(f"{name}/lab") as lab:
        folder, config = Path(name), Path(name, "ssh_config")
        service = _serve(lab, folder)
        # OpenSSH's default key exchange costs far more than the one that Paramiko uses.
        everyone = lab.ssh_config.read_text().replace("Host lab", "Host *")
        config.write_text(f"{everyone}  KexAlgorithms {KEX}\n")
        hosts = Hosts(folder, config, service, quick=True)
        hosts.ansible(2)
        yield from _sharing_cores(hosts)

        hosts = Hosts(folder, config, service, quick=False)
        began = time.perf_counter()
        (folder / "report").write_text(f"\n{lab.run(hosts.command)}\n")
        seconds = time.perf_counter() - began
        replay = REPLAY.format(mark=hosts.script.mark, seconds=seconds, folder=folder)
        (folder / "replay.sh").write_text(replay)
        with Sshd(folder / "sshd", f"ForceCommand sh {folder}/replay.sh") as sshd:
            hosts.config = sshd.client_config("*", KexAlgorithms=KEX)
            yield from _replayed(hosts, ceil(100 / PARALLEL) * seconds)


def _serve(lab, folder):
    env = {**lab.env, "FLEET_STATE_DIR": str(folder), "FLEET_INVENTORY": str(lab.inventory_path)}
    options = ("--name", "m", "--port", free_port(), "--context-length", 512)
    inv("serve", "--host", "lab", "--model", model_gguf(), *options, env=env)
    (entry,) = read_inventory(lab.inventory_path.read_text(), folder).hosts.values()
    return entry.services["m"]


def _sharing_cores(hosts):
    """Here the hosts' own work is most of any tool's time, so plain ssh is the floor."""
    ours, theirs, floor = (tool(100).seconds for tool in (hosts.fleet, hosts.ansible, hosts.ssh))
    yield _ratio("100 hosts that share its cores", ours, "ansible-core raw", theirs)
    yield _ratio("plain ssh in fleet's place on those hosts", floor, "ansible-core raw", theirs)


def _replayed(hosts, floor):
    tools = (hosts.fleet, hosts.ansible, hosts.pyinfra)
    for tool in tools:
        tool(2)
    ours, ansible, pyinfra = zip(*([tool(100) for tool in tools] for _ in range(RUNS)), strict=True)
    thousand, hundred_s = hosts.growth()
    wall, their_wall = (median(cost.seconds for cost in runs) for runs in (ours, ansible))
    cpu, their_cpu = (median(cost.cpu_seconds for cost in runs) for runs in (ours, pyinfra))
    yield _ratio("wall time on 100 hosts", wall, "ansible-core raw", their_wall, 0.5)
    beyond = f"those hosts, beyond the {floor:.2f} s that their script takes"
    yield _ratio(beyond, wall - floor, "ansible-core raw", their_wall - floor)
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


def _ratio(what, ours, beside, theirs, most=None):
    figures = f"{ours:.2f} s", f"{beside} {theirs:.2f} s", f"{ours / theirs:.2f}×"
    target = (f"at most {most}×", ours <= most * theirs) if most else ("none", None)
    return Figure(f"Audit: {what}", *figures, *target)


def _names(count):
    return [f"h{number}" for number in range(count)]
