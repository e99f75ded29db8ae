"""A socket to a host's sshd: direct, or through the ProxyJump or ProxyCommand of ssh_config."""

import ipaddress
import os
import signal
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from fleet.host.openssh.deadline import Deadline
from fleet.host.openssh.target import SshTarget, ssh, with_port_as_url

_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}


class Route:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def complaint(self) -> str:
        """What a helper on the way said about a failure."""
        return ""

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()


class Proxied(Route):
    """OpenSSH makes the jump, so it checks the bastion's key and honours its settings."""

    def __init__(self, argv: list[str]) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(ours)
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (it lives until close)
        with theirs:
            self._helper = subprocess.Popen(
                argv,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
                env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
                # Away from the terminal, a Ctrl-C leaves the line up for the restore that follows.
                start_new_session=True,
            )

    def complaint(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._helper.wait(0.2)
        said = os.pread(self._errors.fileno(), 4096, 0).decode(errors="replace")
        return " ".join(said.replace("@@", "").split())

    def close(self) -> None:
        super().close()
        if self._helper.poll() is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._helper.pid, signal.SIGKILL)
            self._helper.wait()
        self._errors.close()


def open_route(target: SshTarget, deadline: Deadline) -> Route:
    if jumps := target.option("proxyjump"):
        return Proxied(_jump(target, target.expand(jumps)))
    if command := target.option("proxycommand"):
        shell = os.environ.get("SHELL") or "/bin/sh"
        return Proxied([shell, "-c", f"exec {target.expand(command)}"])
    return Route(_dial(target, deadline))


def _jump(target: SshTarget, jumps: str) -> list[str]:
    before, _, last = jumps.rpartition(",")
    return [
        *ssh(target.config),
        *("-o", "BatchMode=yes"),
        *(("-J", before) if before else ()),
        *("-W", f"[{target.hostname}]:{target.port}"),
        *("--", with_port_as_url(last)),
    ]


def _dial(target: SshTarget, deadline: Deadline) -> socket.socket:
    addresses = _addresses(target, deadline)
    patience = float(target.option("connecttimeout") or 0) or deadline.left
    for tried, (family, kind, protocol, _, address) in enumerate(addresses):
        connection = socket.socket(family, kind, protocol)
        try:
            # An address that drops packets must leave time for the others.
            connection.settimeout(min(patience, deadline.left / (len(addresses) - tried)))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if source := target.option("bindaddress"):
                connection.bind((source, 0))
            connection.connect(address)
        except OSError:
            connection.close()
            if tried == len(addresses) - 1:
                raise
        else:
            return connection
    raise OSError(f"{target.hostname} has no address")


def _addresses(target: SshTarget, deadline: Deadline) -> list[Any]:
    found: Future[list[Any]] = Future()

    def look_up() -> None:
        family = _FAMILIES.get(target.option("addressfamily") or "", socket.AF_UNSPEC)
        try:
            found.set_result(
                socket.getaddrinfo(target.hostname, target.port, family, socket.SOCK_STREAM)
            )
        except (OSError, UnicodeError) as error:
            found.set_exception(socket.gaierror(socket.EAI_NONAME, str(error).rpartition("] ")[2]))

    try:
        ipaddress.ip_address(target.hostname)
    except ValueError:
        # The resolver takes no timeout, so it runs where it can be left behind.
        threading.Thread(target=look_up, daemon=True).start()
    else:
        look_up()
    return found.result(deadline.left)
