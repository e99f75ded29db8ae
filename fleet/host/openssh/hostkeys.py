"""Checking a host's key against known_hosts.

Paramiko's own reader stops at a marker line and knows no wildcards, and one `ssh-keygen -F` for
each host and file would cost as much CPU as the login itself.
"""

import base64
import binascii
import hmac
import re
import secrets
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from paramiko import MissingHostKeyPolicy, PKey, SSHClient

from fleet.errors import Refused
from fleet.host.openssh.target import SshTarget

CERTIFICATE = "-cert-v01@openssh.com"

_files = threading.Lock()


class HostKeyRefused(Refused):
    """The host could not prove who it is. Nothing was sent to it."""


@dataclass(frozen=True)
class KnownKey:
    file: Path
    line: int
    marker: str
    """`@revoked`, `@cert-authority` or nothing."""
    kind: str
    blob: bytes
    covers: Callable[[str], bool]


class KnownHosts(MissingHostKeyPolicy):
    """With no keys loaded into Paramiko, it brings every host's key here."""

    def __init__(self, target: SshTarget) -> None:
        self._target = target
        plain = target.hostname if target.port == 22 else f"[{target.hostname}]:{target.port}"
        self._name = (target.option("hostkeyalias") or plain).lower()
        # As ssh does, fall back to a line that names the host without its port.
        self._known = self._lines(self._name) or self._lines(
            (target.option("hostkeyalias") or target.hostname).lower()
        )

    def prefer(self, algorithms: tuple[str, ...]) -> tuple[str, ...]:
        """Host key algorithms, those that can be checked first."""
        kinds = {key.kind for key in self._marked("")}
        certified = bool(self._marked("@cert-authority"))
        plain = [name for name in algorithms if not name.endswith(CERTIFICATE)]
        plain.sort(key=lambda name: re.sub(r"rsa-sha2-\d+", "ssh-rsa", name) not in kinds)
        return (*(name + CERTIFICATE for name in plain if certified), *plain)

    def missing_host_key(self, client: SSHClient, hostname: str, key: PKey) -> None:
        if self._revoked(key.get_name(), key.asbytes()):
            raise HostKeyRefused(
                f"The host key of {self._name} ({key.fingerprint}) is revoked.",
                "Give the host a new key.",
            )
        if self._certified(key) or any(k.blob == key.asbytes() for k in self._marked("")):
            return
        if old := self._marked(""):
            forget = shlex.join(["ssh-keygen", "-f", str(old[0].file), "-R", self._name])
            raise HostKeyRefused(
                f"The host key of {self._name} has changed: it is now {key.fingerprint}, "
                f"which is not the key at {old[0].file}:{old[0].line}.",
                f"If you know why, run `{forget}`, then `{self._target.ssh_command}` to accept "
                "the new key. Otherwise somebody may be intercepting the connection.",
            )
        if self._target.option("stricthostkeychecking") not in ("accept-new", "false", "no"):
            raise HostKeyRefused(
                f"The host key of {self._name} is unknown: {key.get_name()} {key.fingerprint}.",
                f"Check that fingerprint, then accept it by running `{self._accept_command()}`.",
            )
        self._remember(key)

    def _accept_command(self) -> str:
        return self._target.ssh_command.replace("ssh ", "ssh -o StrictHostKeyChecking=ask ", 1)

    def _lines(self, name: str) -> list[KnownKey]:
        paths = self._target.paths
        files = [*paths("userknownhostsfile"), *paths("globalknownhostsfile")]
        return [key for file in files for key in _read(file) if key.covers(name)]

    def _marked(self, marker: str) -> list[KnownKey]:
        return [key for key in self._known if key.marker == marker]

    def _revoked(self, kind: str, blob: bytes) -> bool:
        if any(key.blob == blob for key in self._marked("@revoked")):
            return True
        line = kind.encode() + b" " + base64.b64encode(blob) + b"\n"
        return any(_listed(line, file) for file in self._target.paths("revokedhostkeys"))

    def _certified(self, key: PKey) -> bool:
        if not key.public_blob:
            return False
        kind, blob = key.public_blob.key_type, key.public_blob.key_blob
        name = (self._target.option("hostkeyalias") or self._target.hostname).lower()
        signer = _signer(kind.encode() + b" " + base64.b64encode(blob), name)
        return not self._revoked(kind, blob) and any(
            authority.blob == signer and not self._revoked(authority.kind, authority.blob)
            for authority in self._marked("@cert-authority")
        )

    def _remember(self, key: PKey) -> None:
        name = self._name
        if self._target.option("hashknownhosts") == "yes":
            salt = secrets.token_bytes(20)
            parts = (salt, hmac.digest(salt, name.encode(), "sha1"))
            name = "|1|" + "|".join(base64.b64encode(part).decode() for part in parts)
        for path in self._target.paths("userknownhostsfile")[:1]:
            try:
                path.parent.mkdir(mode=0o700, exist_ok=True)
                with _files, path.open("a+b") as file:
                    file.seek(max(0, file.tell() - 1))
                    gap = "" if file.read(1) in (b"", b"\n") else "\n"
                    file.write(f"{gap}{name} {key.get_name()} {key.get_base64()}\n".encode())
            except OSError as error:
                raise HostKeyRefused(
                    f"Cannot add the key of {self._name} to {path}: {error.strerror}."
                ) from error


def _signer(line: bytes, name: str) -> bytes | None:
    """The key that signed this certificate, if the certificate is good for the host today."""
    try:
        certificate = serialization.load_ssh_public_identity(line)
        if not isinstance(certificate, serialization.SSHCertificate):
            return None
        certificate.verify_cert_signature()
    except (ValueError, InvalidSignature, UnsupportedAlgorithm):
        return None
    names = [principal.decode(errors="replace") for principal in certificate.valid_principals]
    if (
        certificate.type != serialization.SSHCertificateType.HOST
        or certificate.critical_options
        or not certificate.valid_after <= time.time() < certificate.valid_before
        or (names and not _matcher(",".join(names))(name))
    ):
        return None
    signer = certificate.signature_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    return base64.b64decode(signer.split()[1])


def _listed(line: bytes, revoked: Path) -> bool:
    """As for ssh, a list that cannot be read revokes every key."""
    try:
        listing = revoked.read_bytes()
    except OSError:
        return True
    if not listing.startswith(b"SSHKRL"):
        return line.split()[1] in listing.split()
    query = ["ssh-keygen", "-Q", "-f", str(revoked), "/dev/stdin"]
    return subprocess.run(query, input=line, capture_output=True, check=False).returncode != 0


def _read(file: Path) -> tuple[KnownKey, ...]:
    try:
        with _files:
            state = file.stat()
            return _parse(file, (state.st_mtime_ns, state.st_size, state.st_ino))
    except OSError:
        return ()


@lru_cache(maxsize=8)
def _parse(file: Path, version: object) -> tuple[KnownKey, ...]:
    return tuple(_keys(file))


def _keys(file: Path) -> Iterator[KnownKey]:
    for number, line in enumerate(file.read_text(errors="replace").split("\n"), 1):
        words = line.split()
        marker = words.pop(0) if line.lstrip().startswith("@") else ""
        if len(words) < 3 or words[0].startswith("#"):
            continue
        try:
            blob, covers = base64.b64decode(words[2]), _matcher(words[0])
        except (binascii.Error, ValueError):
            continue
        yield KnownKey(file, number, marker, words[1], blob, covers)


def _matcher(hosts: str) -> Callable[[str], bool]:
    if hosts.startswith("|1|"):
        salt, digest = map(base64.b64decode, hosts[3:].split("|"))
        return lambda name: hmac.digest(salt, name.encode(), "sha1") == digest
    patterns = hosts.lower().split(",")
    if not re.search(r"[*?!]", hosts):
        return frozenset(patterns).__contains__
    wanted = _any_of([pattern for pattern in patterns if not pattern.startswith("!")])
    barred = _any_of([pattern[1:] for pattern in patterns if pattern.startswith("!")])
    return lambda name: bool(wanted.fullmatch(name)) and not barred.fullmatch(name)


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    # Not fnmatch: the brackets of [host]:port are literal here.
    escaped = (re.escape(p).replace(r"\*", ".*").replace(r"\?", ".") for p in patterns)
    return re.compile("|".join(escaped))
