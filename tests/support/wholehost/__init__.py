"""A whole host in a container: systemd as PID 1, logind, sudo, zsh and sshd on loopback.

Accounts: admin (any sudo, zsh, a greeting), second (any sudo), limited (sudo to start and stop
`chat`; lingers), plain (no sudo), and llm, which runs the services.
Units: chat (production), neighbour, and, not started, gateway (needs chat), build@ACCOUNT
and supervisor.
"""

import fcntl
import json
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from fleet.host.ssh import SshHost
from fleet.lab import keeper
from fleet.lab.assets import llama_build, locked, model_gguf
from fleet.lab.machine import NAMESPACES, own_cgroup
from fleet.rendering import assignments, render
from tests.standins.gpus import StandinGpus
from tests.support.lab import generates
from tests.support.ports import free_port
from tests.support.sshd import keygen, public, wait_until
from tests.support.wholehost import image

BUILDS = (5649, 7700, 9222)
BINARY = "/opt/llama/b9222/bin/llama-server"
MODEL = "/opt/models/SmolLM2-135M-Instruct-Q8_0.gguf"
POWER = Path(__file__).with_name("power.sh")
STORY = """
tail -v -n 40 {/var/lib/fleet,/home/*/.local/state/fleet-host}/windows/*/{events,runner.log} 2>&-
tail -v -n 15 /home/*/chat.log 2>&-
echo '==> journal <=='; journalctl --no-pager --no-hostname --output short-precise --lines 80
echo '==> processes <=='; ps -e --forest -o pid,user,stat,etimes,args --cols 200
"""

running = []
"""The hosts that are up in this process."""


def unavailable():
    """Why this machine cannot run a whole host, if it cannot."""
    if os.geteuid() != 0:
        return "a whole test host needs root"
    if not (shutil.which("systemd-nspawn") and shutil.which("debootstrap")):
        return "a whole test host needs systemd-container and debootstrap"
    return None if own_cgroup() else "a whole test host needs a writable cgroup2 hierarchy"


def fetch():
    """Everything that a whole host needs from the network."""
    image.layer()
    model_gguf()
    for build in BUILDS:
        llama_build(build)


@contextmanager
def whole_host(folder, binds=(), kind=None):
    """A freshly installed host, with production answering. It ends with this process.

    `binds` are further folders of this machine to show it, as OUTSIDE or OUTSIDE:INSIDE.
    """
    folder = Path(folder)
    (folder / "disk").mkdir(parents=True)
    with locked(folder / keeper.USERS, fcntl.LOCK_SH):
        host = (kind or WholeHost)(folder, binds)
        running.append(host)
        try:
            host.await_boot()
            yield host
        except Exception as error:
            error.add_note(host.story())
            raise
        finally:
            running.remove(host)
            host.keeper.terminate()
            host.keeper.wait()


def service_files(home, port):
    variables = assignments({"LLAMA_BIN": BINARY, "MODEL": MODEL})
    return {
        f"{home}/serve-chat.sh": render("lab/serve-chat.sh.j2"),
        f"{home}/chat.env": render("lab/chat.env.j2", port=port, paths=variables, threads=1),
        f"{home}/chatctl": render("lab/chatctl.sh.j2"),
    }


class WholeHost:
    def __init__(self, folder, binds):
        self.folder = folder
        self.ssh_port, self.port, self.neighbour_port = self._ports()
        self.ssh_config = folder / "ssh_config"
        self.init = None
        self.service = {
            "unit": "chat",
            "port": self.port,
            "script": "/home/llm/serve-chat.sh",
            "env_file": "/home/llm/chat.env",
            "env_file_var": "LAB_CHAT_ENV_FILE",
        }
        name = f"fleet-whole-{secrets.token_hex(4)}"
        self.memory_cgroup = _memory_cgroup(name)
        self._seed()
        binds = [*binds, *(f"{llama_build(build)}:/opt/llama/b{build}" for build in BUILDS)]
        binds.append(f"{model_gguf().parent}:{Path(MODEL).parent}")
        command = [*NAMESPACES, "--cgroup", *self._power()]
        cgroups = [own_cgroup() / name, *filter(None, [self.memory_cgroup])]
        command += [f"--bind-ro={bind}" for bind in binds]
        self.keeper = keeper.launch(folder, str(folder / "seed"), cgroups, command)

    def _ports(self):
        return [free_port() for _ in range(3)]

    def _power(self):
        return ["bash", POWER, self.folder, f"{image.layer()}:{image.base()}"]

    def _seed(self):
        seed = self.folder / "seed"
        key, host_key = keygen(self.folder / "client"), keygen(self.folder / "host")
        files = {
            "/etc/ssh/address": f"ListenAddress 127.0.0.1:{self.ssh_port}\n",
            "/etc/ssh/client_key.pub": public(key) + "\n",
            "/etc/default/neighbour": f"MODEL={MODEL}\nPORT={self.neighbour_port}\n",
            **service_files("/home/llm", self.port),
        }
        for name, text in files.items():
            _write(seed / name[1:], text)
        shutil.copy(host_key, seed / "etc/ssh/host_key")
        (self.folder / "known_hosts").write_text(f"whole {public(host_key)}\n")
        self.ssh_config.write_text(
            f"Host whole\n  HostName 127.0.0.1\n  Port {self.ssh_port}\n  HostKeyAlias whole\n"
            f"  IdentityFile {key}\n  IdentitiesOnly yes\n  IdentityAgent none\n"
            f"  UserKnownHostsFile {self.folder}/known_hosts\n  GlobalKnownHostsFile /dev/null\n"
        )

    def await_boot(self):
        self.init = wait_until(self._find_init, "the host's systemd")
        wait_until(lambda: self.is_active("multi-user.target"), "the host to boot")
        wait_until(lambda: generates(self.neighbour_port), "the neighbour")
        if self.is_active("chat"):
            wait_until(self.generates, "production")

    def _find_init(self):
        assert self.keeper.returncode is None, (self.folder / keeper.LOG).read_text()
        for pid in keeper.descendants(self.keeper.pid):
            with suppress(OSError):
                status = Path(f"/proc/{pid}/status").read_text()
                is_init = re.search(r"\AName:\tsystemd\n(.*\n)*NSpid:.*\t1\n", status)
                if is_init and pid != self.init:
                    return pid
        return None

    def run(self, script, check=True):
        """Bash as root, outside any login session. Returns what it printed."""
        enter = ["nsenter", "--target", str(self.init), "--all", "--root", "--wd"]
        argv = [*enter, "env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "bash", "-s"]
        return _output(argv, script, check)

    def story(self):
        """Its windows' events and logs, its journal and its processes."""
        inside = ""
        with suppress(subprocess.TimeoutExpired):
            inside = self.run(STORY, check=False)
        return (self.folder / keeper.LOG).read_text() + inside

    def login(self, account, script, check=True):
        """Bash in an SSH session, with whatever the account's shell prints first."""
        argv = ["ssh", "-F", self.ssh_config, f"{account}@whole", "bash", "-s"]
        return _output(argv, script, check)

    def host(self, account="admin"):
        return SshHost("whole", f"{account}@whole", self.ssh_config)

    def path(self, inside):
        """The file as this machine sees it, until the next reboot."""
        return Path(f"/proc/{self.init}/root{inside}")

    def write(self, inside, text, owner=None):
        """A text that starts with #! is made executable, and a unit is loaded."""
        _write(self.path(inside), text)
        if owner:
            self.run(f"chown {owner}: {shlex.quote(inside)}")
        if inside.startswith("/etc/systemd/system/"):
            self.run("systemctl daemon-reload")

    def inventory(self, account="admin", **service):
        """A file for --inventory, with host `whole`. A key given as None is left out."""
        chat = {
            key: value for key, value in {**self.service, **service}.items() if value is not None
        }
        entry = {"ssh": f"{account}@whole", "services": {"chat": chat}}
        path = self.folder / f"inventory-{account}.yaml"
        path.write_text(json.dumps({"ssh_config": str(self.ssh_config), "hosts": {"whole": entry}}))
        return path

    def generates(self):
        return generates(self.port)

    def is_active(self, unit):
        return self.run(f"systemctl is-active {unit}", check=False) == "active"

    def main_pid(self, unit):
        return int(self.run(f"systemctl show --value --property MainPID {unit}"))

    def gpus(self, card="H100", count=1):
        """Stand-in cards, on every account's PATH."""
        return StandinGpus(self.path("/usr/local/bin"), card, count)

    def spare_logouts(self):
        """KillUserProcesses=no, which is the default of most distributions."""
        self.write("/etc/systemd/logind.conf.d/20-spare.conf", "[Login]\nKillUserProcesses=no\n")
        self.run("systemctl restart systemd-logind")

    def manage_by_commands(self, account="plain"):
        """Production becomes the account's own process, with start and stop commands."""
        home = f"/home/{account}"
        for name, text in service_files(home, self.port).items():
            self.write(name, text, account)
        self.run(
            "systemctl disable --now --quiet chat && systemd-run --quiet --property=Type=forking "
            f"--property=KillMode=none --uid={account} {home}/chatctl start"
        )
        self.service = {
            **self.service,
            "unit": None,
            "script": f"{home}/serve-chat.sh",
            "env_file": f"{home}/chat.env",
            **{key: f"~/chatctl {key.replace('_', '-')}" for key in ("start", "stop", "is_active")},
        }
        wait_until(self.generates, "production")

    def reboot(self, *, power_cut=False):
        """The disk survives. With `power_cut`, nothing gets to shut down."""
        (self.folder / "again").touch()
        os.kill(self.init, signal.SIGKILL if power_cut else signal.SIGRTMIN + 5)
        self.await_boot()

    def fill_disk(self):
        self.run("cat /dev/zero >/ballast", check=False)

    def free_disk(self):
        self.run("rm /ballast")

    def limit_memory(self, spare_mib):
        """Past what the host holds now and this much more, the kernel kills something on it."""
        if self.memory_cgroup:
            stat = dict(
                map(str.split, (self.memory_cgroup / "memory.stat").read_text().splitlines())
            )
            limit = str(int(stat["total_rss"]) + int(stat["total_shmem"]) + (spare_mib << 20))
            (self.memory_cgroup / "memory.limit_in_bytes").write_text(limit)
            (self.memory_cgroup / "memory.swappiness").write_text("0")
            return
        self.run(
            "used=$(systemctl show --value --property MemoryCurrent system.slice) && "
            "systemctl set-property --runtime system.slice MemorySwapMax=0 "
            f"MemoryMax=$((used + {spare_mib << 20}))"
        )


def _memory_cgroup(name):
    """Where the memory controller is on cgroup v1, out of reach of the host's own systemd."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        if controllers == "memory":
            return Path(f"/sys/fs/cgroup/memory{own}", name)
    return None


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755 if text.startswith("#!") else 0o644)


def _output(argv, script, check):
    options = {"capture_output": True, "text": True, "errors": "replace", "timeout": 120}
    done = subprocess.run(argv, input=script, **options)
    assert done.returncode == 0 or not check, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()
