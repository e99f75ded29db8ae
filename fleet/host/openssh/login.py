"""Logging in with the keys that ssh would offer, the configured ones first."""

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
from paramiko.ssh_exception import AuthenticationException, BadAuthenticationType

from fleet.errors import Refused
from fleet.host.openssh.deadline import Deadline
from fleet.host.openssh.hostkeys import CERTIFICATE
from fleet.host.openssh.target import SshTarget

_loading = threading.Lock()


class LoginRefused(Refused):
    """The host accepted none of the keys."""


class Login:
    """A Paramiko `auth_strategy`."""

    def __init__(self, target: SshTarget, deadline: Deadline) -> None:
        self._target = target
        self._deadline = deadline
        self._locked: list[Path] = []

    def authenticate(self, transport: Transport) -> None:
        offered: list[str] = []
        with _agent_keys(self._target, self._deadline) as held:
            for label, key in self._keys(held):
                offered.append(label)
                try:
                    transport.auth_publickey(self._target.user, key)
                except BadAuthenticationType:
                    break
                except (AuthenticationException, SSHException) as error:
                    if not transport.is_active():
                        # sshd hangs up after MaxAuthTries; on the first key, the network did.
                        if len(offered) == 1:
                            raise EOFError from error
                        break
                if transport.is_authenticated():
                    return
            else:
                with suppress(SSHException):
                    # Some servers, such as Tailscale's, know the user already.
                    transport.auth_none(self._target.user)
        if not transport.is_authenticated():
            raise self._refusal(offered)

    def _keys(self, held: list[AgentKey]) -> Iterator[tuple[str, PKey]]:
        seen = set()
        for label, key in self._candidates(held):
            if (identity := key.public_blob.key_blob if key.public_blob else key.asbytes()) in seen:
                continue
            seen.add(identity)
            yield label, key

    def _candidates(self, held: list[AgentKey]) -> Iterator[tuple[str, PKey]]:
        certificates = self._target.paths("certificatefile")
        for path in self._target.paths("identityfile"):
            public = _public(path.with_name(f"{path.name}.pub")) or _public(path)
            in_agent: list[PKey] = [k for k in held if public and k.asbytes() == public.key_blob]
            for key in in_agent or self._from_file(path):
                for file in (*certificates, path.with_name(f"{path.name}-cert.pub")):
                    if certified := _certified(key, file):
                        yield str(file), certified
                yield str(path), key
        if self._target.option("identitiesonly") != "yes":
            for key in held:
                for file in certificates:
                    if certified := _certified(key, file):
                        yield str(file), certified
                yield f"the agent's {key.comment or key.get_name()}", key

    def _from_file(self, path: Path) -> list[PKey]:
        try:
            with _loading:
                return [_private(path, path.stat().st_mtime_ns)]
        except FileNotFoundError:
            return []
        except (OSError, TypeError, ValueError, SSHException, UnknownKeyType, UnsupportedAlgorithm):
            self._locked.append(path)
            return []

    def _refusal(self, offered: list[str]) -> LoginRefused:
        target = self._target
        tried = f"Offered: {', '.join(offered)}." if offered else "There was no key to offer."
        fix = f"Make `{target.ssh_command} true` work without a password."
        if self._locked:
            fix = f"{self._locked[0]} needs a passphrase or a token: load it with ssh-add. {fix}"
        return LoginRefused(f"{target.hostname} refused the login of {target.user}. {tried}", fix)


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
        for key in keys:
            if key.name.endswith(CERTIFICATE):
                vars(key).update(public_blob=PublicBlob(key.name, key.blob))
        yield keys


def _agent_address(target: SshTarget) -> str | None:
    setting = target.options.get("identityagent", ("SSH_AUTH_SOCK",))[0]
    if setting == "SSH_AUTH_SOCK" or (setting.startswith("$") and setting[1:].isidentifier()):
        return os.environ.get(setting.lstrip("$"))
    return next(map(str, target.paths("identityagent")), None)


@lru_cache(maxsize=256)
def _private(path: Path, version: int) -> PKey:
    """Kept, because parsing an RSA key takes longer than a whole login."""
    key = PKey.from_path(path)
    key.public_blob = None
    return key


def _public(path: Path) -> PublicBlob | None:
    try:
        return PublicBlob.from_file(str(path))
    except (OSError, ValueError):
        return None


def _certified(key: PKey, file: Path) -> PKey | None:
    certificate = _public(file)
    # A certificate embeds its key's numbers, which follow the name of the key's type.
    numbers = key.asbytes()[4 + int.from_bytes(key.asbytes()[:4]) :]
    if not certificate or numbers not in certificate.key_blob:
        return None
    twin = object.__new__(type(key))
    vars(twin).update(vars(key), public_blob=certificate)
    return twin
