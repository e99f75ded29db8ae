"""The `paramiko` transport: one checked, logged-in Fabric connection."""

import logging
import socket
from contextlib import suppress
from functools import cache, partial
from typing import Any

import fabric
from paramiko import Channel, SSHConfig, SSHException, Transport

from fleet.host.base import POLL_S, Capture, Session, input_packets
from fleet.host.openssh.deadline import Deadline
from fleet.host.openssh.hostkeys import KnownHosts
from fleet.host.openssh.login import Login
from fleet.host.openssh.route import dial
from fleet.host.openssh.target import NeedsOpenssh, SshTarget
from fleet.host.scripts import Script

NETWORK_ERRORS = (OSError, EOFError, SSHException)

_CHUNK = 1 << 18
_ALGORITHMS = {
    "kex": "kexalgorithms",
    "ciphers": "ciphers",
    "digests": "macs",
    "key_types": "hostkeyalgorithms",
}

# Without a handler, Paramiko's threads print tracebacks on standard error.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _Connection(fabric.Connection):  # type: ignore[misc]
    # Fabric stores an attribute that its class lacks in the Config, which then rebuilds itself
    # while other threads are reading it.
    __setattr__ = object.__setattr__

    def resolve_connect_kwargs(self, connect_kwargs: dict[str, Any]) -> dict[str, Any]:
        """The Config is blank, and each look into one of its sections is slow."""
        return connect_kwargs


class _Transport(Transport):
    def _parse_debug(self, message: object) -> None:
        """sshd sends some at each login, and Paramiko escapes them byte by byte for no log."""


class FabricLink:
    def __init__(self, target: SshTarget, deadline: Deadline) -> None:
        """Raises one of NETWORK_ERRORS where another try may help, and else NeedsOpenssh."""
        target.require_plain()
        known = KnownHosts(target)
        self._socket = dial(target, deadline)
        deadline.watch(self._socket)
        self._connection = _connection(target, self._socket, known, deadline)
        try:
            self._connection.open()
        except BaseException as error:
            self.close()
            hung_up = "protocol banner" in str(error) or "No existing session" in str(error)
            if isinstance(error, SSHException) and not (hung_up or deadline.passed):
                raise NeedsOpenssh(f"Paramiko failed: {error}") from error
            raise
        self._transport: Transport = self._connection.transport
        self._transport.set_keepalive(_keepalive_s(target))

    @property
    def is_up(self) -> bool:
        return self._transport.is_active()

    def open_session(self, deadline: Deadline) -> Session:
        deadline.watch(self._socket)
        return partial(_converse, self._transport.open_session(timeout=deadline.left))

    def close(self) -> None:
        # The socket goes first, so that nothing waits on a silent peer.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._connection.client.close()


def _connection(
    target: SshTarget, route: socket.socket, known: KnownHosts, deadline: Deadline
) -> fabric.Connection:
    def transport(connection: socket.socket, **options: Any) -> Transport:
        made = _Transport(connection, **options)
        security = made.get_security_options()
        for kind, keyword in _ALGORITHMS.items():
            allowed = (target.option(keyword) or "").split(",")
            setattr(security, kind, [name for name in getattr(security, kind) if name in allowed])
        security.key_types = tuple(filter(known.can_check, security.key_types))
        # With GCM no packet needs a MAC, which Paramiko compares byte by byte in Python.
        security.ciphers = tuple(sorted(security.ciphers, key=lambda name: "gcm" not in name))
        # Only the deadline decides how long a slow host may take.
        made.banner_timeout = made.handshake_timeout = made.auth_timeout = deadline.left + 1
        # Closing shuts the socket, so the reader need wake only for keepalives.
        connection.settimeout(1 if _keepalive_s(target) else None)
        return made

    options = {
        "sock": route,
        "transport_factory": transport,
        "auth_strategy": Login(target, deadline),
    }
    connection = _Connection(
        target.hostname,
        target.user,
        target.port,
        config=_blank(),
        connect_timeout=0,  # None of its own: the deadline closes the socket.
        connect_kwargs=options,
    )
    connection.client.set_missing_host_key_policy(known)
    return connection


def _keepalive_s(target: SshTarget) -> int:
    return int(target.option("serveraliveinterval") or 0)


@cache
def _blank() -> fabric.Config:
    return fabric.Config(ssh_config=SSHConfig(), lazy=True)


def _converse(channel: Channel, command: str, script: Script, capture: Capture) -> int | None:
    """Over a raw channel: Fabric's `run` sends input slowly and decodes output piece by piece."""
    channel.exec_command(command)
    # A shell that has ended takes no input, and its output says why it ended.
    with suppress(OSError):
        for packet in input_packets(script):
            channel.sendall(packet)
        channel.shutdown_write()
    channel.settimeout(POLL_S)
    while _receive(channel, capture) and not capture.lingering:
        pass
    status = None if capture.finished else channel.recv_exit_status()
    _receive_errors(channel, capture)
    if status == -1 and not channel.get_transport().is_active():
        raise EOFError
    channel.close()
    return status


def _receive(channel: Channel, capture: Capture) -> bool:
    """Whether more may come."""
    _receive_errors(channel, capture)
    try:
        data = channel.recv(_CHUNK)
    except TimeoutError:
        return True
    capture.add(data)
    return bool(data)


def _receive_errors(channel: Channel, capture: Capture) -> None:
    while channel.recv_stderr_ready():
        capture.add_error(channel.recv_stderr(_CHUNK))
