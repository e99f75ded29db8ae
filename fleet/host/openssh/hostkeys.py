"""The keys that known_hosts plainly gives a host. Whatever else a line may mean is left to ssh.

Paramiko's own reader stops at a marker line, and one `ssh-keygen -F` for each host and file would
cost as much CPU as the login itself.
"""

import base64
import hmac
import re
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from paramiko import MissingHostKeyPolicy, PKey, SSHClient

from fleet.errors import Refused
from fleet.host.openssh.target import NeedsOpenssh, SshTarget

_reading = threading.Lock()


class HostKeyRefused(Refused):
    """The host could not prove who it is. Nothing was sent to it."""


class KnownHosts(MissingHostKeyPolicy):
    """With no keys loaded into Paramiko, it brings every host's key here."""

    def __init__(self, target: SshTarget) -> None:
        files = [*target.paths("userknownhostsfile"), *target.paths("globalknownhostsfile")]
        lines, name = [line for file in files for line in _read(file)], target.known_as
        revoked = {word for line in lines if line[0] == "@revoked" for word in line}
        self._keys = {
            key: kind
            for hosts, kind, key, *_ in lines
            if _names(hosts, name) and key not in revoked
        }
        if not self._keys:
            raise NeedsOpenssh("known_hosts has no plain line for it")

    def can_check(self, algorithm: str) -> bool:
        return re.sub(r"^rsa-sha2-\d+$", "ssh-rsa", algorithm) in self._keys.values()

    def missing_host_key(self, client: SSHClient, hostname: str, key: PKey) -> None:
        if key.get_base64() not in self._keys:
            raise NeedsOpenssh(f"its key, {key.fingerprint}, is not the one in known_hosts")


def _names(hosts: str, name: str) -> bool:
    if hosts.startswith("|1|"):
        with suppress(ValueError):
            salt, digest = map(base64.b64decode, hosts[3:].split("|"))
            return hmac.digest(salt, name.encode(), "sha1") == digest
    return name in hosts and "!" not in hosts and name in hosts.split(",")


def _read(file: Path) -> list[list[str]]:
    try:
        with _reading:
            state = file.stat()
            return _parse(file, (state.st_mtime_ns, state.st_size, state.st_ino))
    except OSError:
        return []


@lru_cache(maxsize=8)
def _parse(file: Path, version: object) -> list[list[str]]:
    lines = map(str.split, file.read_text(errors="replace").split("\n"))
    return [words for words in lines if len(words) >= 3 and not words[0].startswith("#")]
