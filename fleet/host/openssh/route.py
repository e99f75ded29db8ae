"""A socket to a host's sshd, within a deadline."""

import ipaddress
import socket
import threading
from concurrent.futures import Future
from typing import Any

from fleet.host.openssh.deadline import Deadline
from fleet.host.openssh.target import SshTarget

_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}


class _ReadAhead(socket.socket):
    """Paramiko reads each packet in pieces, and every system call lets another thread in."""

    _ahead = b""

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        data = self._ahead or super().recv(max(size, 4096), flags)
        self._ahead = data[size:]
        return data[:size]


def dial(target: SshTarget, deadline: Deadline) -> socket.socket:
    addresses = _addresses(target, deadline)
    patience = float(target.option("connecttimeout") or 0) or deadline.left
    for tried, (family, kind, protocol, _, address) in enumerate(addresses):
        connection = _ReadAhead(family, kind, protocol)
        try:
            # An address that drops packets must leave time for the others.
            connection.settimeout(min(patience, deadline.left / (len(addresses) - tried)))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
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
