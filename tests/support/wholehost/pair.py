"""Two whole hosts, `a` and `b`, each in a network namespace of its own, joined by one cable."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from tests.standins.engines import install_on_host
from tests.support.weights import write_checkpoint
from tests.support.wholehost import whole_host
from tests.support.wholehost.containers import ContainerHost

ADDRESSES = {"a": "10.77.0.1", "b": "10.77.0.2"}
INTERFACES = {"a": "rank0", "b": "eth9"}

_CLEAR = """
systemctl stop 'fleet-*'; nft flush ruleset
for account in dock plain; do
    rm -rf /home/$account/.config/systemd/user/{,*.wants/}fleet-*
    for order in 'stop fleet-*' daemon-reload; do systemctl --user --machine $account@ $order; done
    rm -rf /home/$account/.local/state/fleet-host
done
rm -rf /{etc,run}/systemd/system*/{,*.wants/}fleet-* /var/lib/fleet /srv/*
systemctl daemon-reload; systemctl reset-failed
"""


class NodeHost(ContainerHost):
    """Its Docker does not start until it is asked for."""

    def _seed(self):
        super()._seed()
        wants = self.folder / "seed/etc/systemd/system"
        for unit in ("docker", "containerd"):
            (wants / f"{unit}.service.d").mkdir(parents=True)
            (wants / f"{unit}.service.d/wait.conf").write_text(
                "[Unit]\nConditionPathExists=/docker\n"
            )


@contextmanager
def host_pair(folder, binds=()):
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        starts = [whole_host(folder / name, binds, NodeHost) for name in ADDRESSES]
        yield Pair(folder, *pool.map(stack.enter_context, starts))


class Pair:
    def __init__(self, folder, a, b):
        self.a, self.b = a, b
        self.hosts = {"a": a, "b": b}
        self.ssh_config = folder / "ssh_config"
        stanzas = (
            h.ssh_config.read_text().replace("whole\n", f"{n}\n", 1) for n, h in self.hosts.items()
        )
        self.ssh_config.write_text("".join(stanzas))
        self.connect()

    def connect(self):
        """Also after a reboot, which takes a host's network with it."""
        for name, host in self.hosts.items():
            host.run(f"ip link delete {INTERFACES[name]}", check=False)
        enter = ["nsenter", f"--net={self.a.folder}/net"]
        ends = [INTERFACES["a"], "type", "veth", "peer", "name", INTERFACES["b"]]
        subprocess.run([*enter, "ip", "link", "add", *ends, "netns", str(self.b.init)], check=True)
        for name, host in self.hosts.items():
            own = INTERFACES[name]
            host.run(f"ip address add {ADDRESSES[name]}/24 dev {own} && ip link set {own} up")

    def cut_power(self, name):
        """It boots again, and waits for `connect`."""
        # Or the kernel that they share would close the connections for it.
        self.hosts[name].run(f"ip link set {INTERFACES[name]} down")
        self.hosts[name].reboot(power_cut=True)

    def equip(self):
        """Two stand-in cards each, the stand-in vLLM, and a checkpoint in /srv/tiny."""
        for host in self.hosts.values():
            host.gpus("H100", 2)
            host.run("chmod 1777 /usr/local/bin/gpus; mkdir /srv/tiny")
            install_on_host(host, "vllm", "0.32.0")
            write_checkpoint(host.path("/srv/tiny"))

    def inventory(self, path, vllm, account="admin"):
        entry = {"groups": ["both"], "engines": {"vllm": vllm}}
        hosts = {name: {"ssh": f"{account}@{name}", **entry} for name in self.hosts}
        audit = {"min_disk": "10MiB"}
        path.write_text(
            json.dumps({"ssh_config": str(self.ssh_config), "audit": audit, "hosts": hosts})
        )

    def ask(self, prompt="The capital of France is", tokens=8, port=8000, seconds=5):
        """What the model goes on with, or None."""
        body = json.dumps({"prompt": prompt, "max_tokens": tokens, "temperature": 0})
        curl = f"curl -sf --max-time {seconds} --json '{body}' 127.0.0.1:{port}/v1/completions"
        said = self.a.run(curl, check=False)
        return json.loads(said)["choices"][0]["text"] if said else None

    def pids(self, unit="fleet-serve-m"):
        return [host.main_pid(unit) for host in self.hosts.values()]

    def traces(self):
        """Whatever serve has left on them."""
        look = """ls -d /var/lib/fleet/services/* /{etc,run}/systemd/system*/{,*.wants/}fleet-* 2>&-
            systemctl --plain --no-legend --state=active,activating list-units 'fleet-*'"""
        return [line for host in self.hosts.values() for line in host.run(look).splitlines()]

    def clear(self):
        for host in self.hosts.values():
            host.run(_CLEAR, check=False)
