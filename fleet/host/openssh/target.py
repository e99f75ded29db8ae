"""Where and how to log in, as `ssh -G` resolves it. OpenSSH alone parses its configuration."""

import os
import pwd
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fleet.errors import BadInput, Refused, Unreachable
from fleet.inventory.names import destination_problem
from fleet.paths import expanded

_BEYOND_FABRIC = (
    *("ProxyJump", "ProxyCommand", "BindAddress", "BindInterface"),
    *("KnownHostsCommand", "RevokedHostKeys", "CertificateFile", "PKCS11Provider"),
)


class NeedsOpenssh(Exception):
    """Why Fabric cannot make this login. Whether it can be made at all is for ssh to say."""


@dataclass(frozen=True)
class SshTarget:
    destination: str
    config: Path | None
    options: Mapping[str, Sequence[str]]
    """Each lower-case keyword that `ssh -G` printed, with its values in order."""

    def option(self, keyword: str) -> str | None:
        value = self.options.get(keyword, ("none",))[0]
        return None if value == "none" else value

    @property
    def hostname(self) -> str:
        return self.options["hostname"][0]

    @property
    def port(self) -> int:
        return int(self.options["port"][0])

    @property
    def user(self) -> str:
        return self.options["user"][0]

    @property
    def known_as(self) -> str:
        """Its name in known_hosts."""
        plain = self.hostname if self.port == 22 else f"[{self.hostname}]:{self.port}"
        return (self.option("hostkeyalias") or plain).lower()

    @property
    def ssh_command(self) -> str:
        """What the operator types to reach the same host."""
        return shlex.join([*ssh(self.config), self.destination])

    def paths(self, keyword: str) -> list[Path]:
        values = self.options.get(keyword, ())
        if keyword.endswith("knownhostsfile"):
            # These are printed on one line and unquoted, though a path may hold a space.
            values = [path for value in values for path in re.split(r" (?=[/~%])", value)]
        if any("%" in value or "$" in value for value in values):
            raise NeedsOpenssh(f"its {keyword} has a token or a variable")
        return [_at_home(value) for value in values if value != "none"]

    def require_plain(self) -> None:
        """Raises NeedsOpenssh where the entry has more than an address, keys and known hosts."""
        for keyword in _BEYOND_FABRIC:
            if self.option(keyword.lower()):
                raise NeedsOpenssh(f"its entry has {keyword}")
        if any(Path(f"{key}-cert.pub").exists() for key in self.paths("identityfile")):
            raise NeedsOpenssh("its key has a certificate")


def ssh(config: Path | None) -> list[str]:
    return ["ssh", "-F", str(config)] if config else ["ssh"]


def with_port_as_url(destination: str) -> str:
    """People write `user@host:2222`, which ssh takes only as a URL."""
    has_port = re.fullmatch(r"(?:[^/]*@)?(?:[^:@/]+|\[[^]]+\]):\d+", destination)
    return f"ssh://{destination}" if has_port else destination


def resolve(destination: str, config: Path | None, timeout: float) -> SshTarget:
    # A host's name is its default destination, and ProxyCommand hands that to a shell.
    if problem := destination_problem(destination):
        raise BadInput(problem, "Give the host an `ssh:` destination in the inventory.")
    destination = with_port_as_url(destination)
    try:
        done = _print_settings(destination, config, timeout)
    except FileNotFoundError:
        raise Refused("There is no ssh on PATH.", "Install the OpenSSH client.") from None
    except subprocess.TimeoutExpired:
        raise Unreachable(f"`ssh -G {destination}` did not end in time.") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise BadInput(f"ssh cannot resolve {destination}: {said}")
    options: dict[str, list[str]] = {}
    for line in os.fsdecode(done.stdout).splitlines():
        keyword, _, value = line.partition(" ")
        options.setdefault(keyword, []).append(value)
    return SshTarget(destination, config, options)


def files_read(destination: str, config: Path | None, timeout: float) -> list[Path] | None:
    """Every file of the configuration, as ssh itself lists them. None where it does not."""
    try:
        done = _print_settings(with_port_as_url(destination), config, timeout, "-v")
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.findall(rb"(?m)^debug1: Reading configuration data (.*?)\r?$", done.stderr)
    return [Path(os.fsdecode(path)) for path in found] if found and not done.returncode else None


def _print_settings(
    destination: str, config: Path | None, timeout: float, *more: str
) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        [*ssh(config), "-G", "-T", *more, "--", destination],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=timeout,
        start_new_session=True,
        check=False,
    )


@cache
def _at_home(path: str) -> Path:
    # ssh takes the home folder from the password database, whatever $HOME says.
    if path.startswith("~/"):
        return Path(pwd.getpwuid(os.getuid()).pw_dir, path[2:])
    return expanded(path)
