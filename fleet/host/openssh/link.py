"""One checked, logged-in Fabric connection."""

import logging
import re
import socket
from dataclasses import dataclass
from functools import cache
from typing import Any

import fabric
from paramiko import SSHConfig, SSHException, Transport
from paramiko.ssh_exception import IncompatiblePeer

from fleet.errors import Refused
from fleet.host.openssh.deadline import Deadline
from fleet.host.openssh.hostkeys import HostKeyRefused, KnownHosts
from fleet.host.openssh.login import Login, LoginRefused
from fleet.host.openssh.route import Route, open_route
from fleet.host.openssh.target import SshTarget

NETWORK_ERRORS = (OSError, EOFError, SSHException)

# Without a handler, Paramiko's threads print tracebacks on standard error.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _Connection(fabric.Connection):  # type: ignore[misc]
    # Fabric stores an attribute that its class lacks in the Config, which then rebuilds itself
    # while other threads are reading it.
    __setattr__ = object.__setattr__


@dataclass(frozen=True)
class Link:
    connection: fabric.Connection
    route: Route

    @property
    def transport(self) -> Transport:
        transport: Transport = self.connection.transport
        return transport

    def close(self) -> None:
        # The socket goes first, so that nothing waits on a silent peer.
        self.route.close()
        self.connection.client.close()


def open_link(target: SshTarget, deadline: Deadline) -> Link:
    """Raises one of NETWORK_ERRORS where another try may help, and Refused where it cannot."""
    known = KnownHosts(target)
    route = open_route(target, deadline)
    deadline.watch(route.socket)
    link = Link(_connection(target, route, known, deadline), route)
    try:
        link.connection.open()
    except BaseException as error:
        complaint = route.complaint() if isinstance(error, NETWORK_ERRORS) else ""
        link.close()
        if explained := _explain(target, error, complaint):
            raise explained from error
        raise
    link.transport.set_keepalive(int(target.option("serveraliveinterval") or 0))
    return link


def _connection(
    target: SshTarget, route: Route, known: KnownHosts, deadline: Deadline
) -> fabric.Connection:
    def transport(connection: socket.socket, **options: Any) -> Transport:
        made = Transport(connection, **options)
        security = made.get_security_options()
        security.key_types = known.prefer(tuple(security.key_types))
        # With GCM no packet needs a MAC, which Paramiko compares byte by byte in Python.
        security.ciphers = tuple(sorted(security.ciphers, key=lambda name: "gcm" not in name))
        # Only the deadline decides how long a slow host may take.
        made.banner_timeout = made.handshake_timeout = made.auth_timeout = deadline.left + 1
        # Closing shuts the socket, so the reader need wake only for keepalives.
        connection.settimeout(1)
        return made

    options = {
        "sock": route.socket,
        "transport_factory": transport,
        "auth_strategy": Login(target, deadline),
    }
    connection = _Connection(
        target.hostname, target.user, target.port, config=_blank(), connect_kwargs=options
    )
    connection.client.set_missing_host_key_policy(known)
    return connection


@cache
def _blank() -> fabric.Config:
    return fabric.Config(ssh_config=SSHConfig(), lazy=True)


def _explain(target: SshTarget, error: BaseException, complaint: str) -> Exception | None:
    if isinstance(error, IncompatiblePeer):
        return Refused(f"{target.hostname} shares no SSH algorithm with Paramiko: {error}.")
    fix = f"Run `{target.ssh_command}` and settle what it asks."
    if "Host key verification failed" in complaint:
        return HostKeyRefused(f"ssh refused the jump host to {target.hostname}: {complaint}", fix)
    if re.search(r"Permission denied \(|Too many authentication failures", complaint):
        return LoginRefused(f"The jump host to {target.hostname} refused: {complaint}", fix)
    return ConnectionError(complaint) if complaint else None
