"""Logging in with plain keys, from files and from the agent, the configured ones first."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from paramiko import AgentKey, PKey, SSHException, Transport
from paramiko.agent import AgentSSH
from paramiko.pkey import PublicBlob, UnknownKeyType

from fleet.errors import Refused
from fleet.host.openssh.deadline import Deadline
from fleet.host.openssh.target import NeedsOpenssh, SshTarget

_loading = threading.Lock()


class LoginRefused(Refused):
    """The host accepted none of the keys."""


class Login:
    """A Paramiko `auth_strategy`."""

    def __init__(self, target: SshTarget, deadline: Deadline) -> None:
        self._target = target
        self._deadline = deadline

    def authenticate(self, transport: Transport) -> None:
        with _agent_keys(self._target, self._deadline) as held:
            for tried, key in enumerate(_once_each(self._keys(held))):
                try:
                    transport.auth_publickey(self._target.user, key)
                except SSHException as error:
                    # sshd hangs up after MaxAuthTries; on the first key, the network did.
                    if not (transport.is_active() or tried):
                        raise EOFError from error
                if transport.is_authenticated():
                    return
        raise NeedsOpenssh("it took none of the keys that Paramiko can read")

    def _keys(self, held: list[AgentKey]) -> Iterator[PKey]:
        for path in self._target.paths("identityfile"):
            public = _public(path.with_name(f"{path.name}.pub")) or _public(path)
            yield from [key for key in held if key.asbytes() == public] or _from_file(path)
        if self._target.option("identitiesonly") != "yes":
            yield from held


class _Agent(AgentSSH):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connect(connection)  # type: ignore[attr-defined]


@contextmanager
def _agent_keys(target: SshTarget, deadline: Deadline) -> Iterator[list[AgentKey]]:
    """Each login has its own line to the agent: a shared one mixes up the signatures."""
    with socket.socket(socket.AF_UNIX) as connection:
        keys: list[AgentKey] = []
        if address := _agent_address(target):
            with suppress(OSError, SSHException):
                connection.settimeout(deadline.left)
                connection.connect(address)
                keys = list(_Agent(connection).get_keys())
        yield [key for key in keys if "-cert-" not in key.name]


def _agent_address(target: SshTarget) -> str | None:
    setting = target.options.get("identityagent", ("SSH_AUTH_SOCK",))[0]
    if setting == "SSH_AUTH_SOCK" or (setting.startswith("$") and setting[1:].isidentifier()):
        return os.environ.get(setting.lstrip("$"))
    return next(map(str, target.paths("identityagent")), None)


def _once_each(keys: Iterator[PKey]) -> Iterator[PKey]:
    """Lazily, so that no key is read which is not needed."""
    seen = set()
    for key in keys:
        if key.asbytes() not in seen:
            seen.add(key.asbytes())
            yield key


def _from_file(path: Path) -> list[PKey]:
    try:
        with _loading:
            return [_private(path, path.stat().st_mtime_ns)]
    except (OSError, TypeError, ValueError, SSHException, UnknownKeyType, UnsupportedAlgorithm):
        return []


@lru_cache(maxsize=256)
def _private(path: Path, version: int) -> PKey:
    """Kept, because parsing an RSA key takes longer than a whole login."""
    return PKey.from_path(path)


def _public(path: Path) -> bytes | None:
    try:
        return PublicBlob.from_file(str(path)).key_blob
    except (OSError, ValueError):
        return None
