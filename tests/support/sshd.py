"""A real sshd on loopback, with its own keys, and a client configuration that reaches it."""

import getpass
import os
import shlex
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.ports import free_port
from tests.support.programs import host_path, programs

# Debian's sshd wants /run/sshd, and conda-forge's /var/empty.
FURNISH = """
mount -n -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/sshd /run/var/empty
[ -d /var/empty ] || mount -n -t overlay -o lowerdir=/run/var:/var overlay /var
mount -n --bind "$0" /etc/passwd
"""


def keygen(path, kind="ed25519", passphrase=""):
    bits = ["-b", "2048"] if kind == "rsa" else []
    argv = ["ssh-keygen", "-q", "-t", kind, *bits, "-N", passphrase, "-C", path.name, "-f", path]
    subprocess.run(argv, check=True)
    return path


def public(path):
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


def wait_until(condition, what="the condition", seconds=60):
    asked = time.monotonic()
    deadline = asked + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        # A costly look is made less often, or it would take a core from what it waits for.
        time.sleep(min(0.02 + 3 * (time.monotonic() - asked), 0.25))
        asked = time.monotonic()
    return found


def _listens(address):
    """A socket's file appears before its server listens."""
    with socket.socket(socket.AF_UNIX) as connection:
        return connection.connect_ex(str(address)) == 0


@contextmanager
def agent(folder, *keys):
    address = folder / "agent"
    process = subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.DEVNULL)
    try:
        wait_until(lambda: _listens(address), "the agent")
        env = {**os.environ, "SSH_AUTH_SOCK": str(address)}
        subprocess.run(["ssh-add", "-q", *keys], env=env, check=True)
        yield address
    finally:
        process.terminate()
        process.wait()


class Sshd:
    """`settings` are lines of sshd_config, and `env` reaches every session."""

    def __init__(self, folder, *settings, env=None, host_keys=("ed25519",)):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.port = free_port()
        self.key = keygen(folder / "client")
        self.host_keys = [keygen(folder / f"host-{kind}", kind) for kind in host_keys]
        self.authorized = folder / "authorized_keys"
        self.authorized.write_text(public(self.key) + "\n")
        self.known_hosts = folder / "known_hosts"
        self.known_hosts.write_text(f"{self.name} {public(self.host_keys[0])}\n")
        self.log = folder / "sshd.log"
        # The developer's own start-up files would slow every login, and may print.
        self.env = {"HOME": folder, "PATH": host_path(), **(env or {})}
        self.settings = list(settings)
        self.process = None

    @property
    def name(self):
        """As known_hosts spells it."""
        return f"[127.0.0.1]:{self.port}"

    def stanza(self, pattern="box", **options):
        options = {
            "HostName": "127.0.0.1",
            "Port": self.port,
            "User": getpass.getuser(),
            "IdentityFile": self.key,
            "IdentityAgent": "none",
            "UserKnownHostsFile": self.known_hosts,
            "GlobalKnownHostsFile": "/dev/null",
            **options,
        }
        lines = (f"  {key} {value}\n" for key, value in options.items() if value is not None)
        return f"Host {pattern}\n{''.join(lines)}"

    def client_config(self, pattern="box", **options):
        path = self.folder / "ssh_config"
        path.write_text(self.stanza(pattern, **options))
        return path

    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    def start(self):
        config = self.folder / "sshd_config"
        variables = " ".join(f'"{name}={value}"' for name, value in self.env.items())
        lines = [
            *self.settings,
            f"ListenAddress 127.0.0.1:{self.port}",
            *(f"HostKey {key}" for key in self.host_keys),
            f"AuthorizedKeysFile {self.authorized}",
            f"SetEnv {variables}",
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "MaxStartups 200",
        ]
        config.write_text("\n".join(lines) + "\n")
        self.log.write_text("")
        argv = [programs().sshd, "-D", "-f", config, "-E", self.log]
        self.process = subprocess.Popen(_furnished(argv, self.folder), stdin=subprocess.DEVNULL)
        wait_until(lambda: "listening" in self.log.read_text() or self.process.poll(), "sshd")
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()


def _furnished(argv, folder):
    """As root, sshd needs an account and a folder. Private mounts supply them, as in the lab."""
    is_installed = not programs().from_conda and Path("/run/sshd").is_dir()
    if os.geteuid() != 0 or is_installed:
        return argv
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("as root, a plain sshd needs openssh-server or the right to mount")
    accounts = Path("/etc/passwd").read_text() + "sshd:*:65533:65534::/run/sshd:/bin/false\n"
    (folder / "passwd").write_text(accounts)
    command = f"{FURNISH}exec {shlex.join(map(str, argv))}"
    return ["unshare", "--mount", "sh", "-ec", command, folder / "passwd"]
