"""Where and how to log in, as `ssh -G` resolves it. OpenSSH alone parses its configuration."""

import hashlib
import os
import pwd
import re
import shlex
import socket
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import BadInput, Refused, Unreachable
from fleet.inventory.names import destination_problem
from fleet.paths import expanded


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
    def ssh_command(self) -> str:
        """What the operator types to reach the same host."""
        return shlex.join([*ssh(self.config), self.destination])

    def paths(self, keyword: str) -> list[Path]:
        values = self.options.get(keyword, ())
        if keyword.endswith("knownhostsfile"):
            # These are printed on one line and unquoted, though a path may hold a space.
            values = [path for value in values for path in re.split(r" (?=[/~%])", value)]
        return [_at_home(self.expand(value)) for value in values if value != "none"]

    def expand(self, text: str) -> str:
        """Fill in the %-tokens and ${VARIABLES} of ssh_config(5)."""
        if "%" not in text and "${" not in text:
            return text
        tokens = self._tokens()
        return re.sub(
            r"%(.)|\$\{(\w+)\}",
            lambda m: tokens.get(m[1], m[0]) if m[1] else os.environ.get(m[2], m[0]),
            text,
        )

    def _tokens(self) -> dict[str, str]:
        account = pwd.getpwuid(os.getuid())
        here = socket.gethostname()
        typed = self.option("host") or self.destination.rpartition("@")[2]
        connection = f"{here}{self.hostname}{self.port}{self.user}".encode()
        return {
            "%": "%",
            "C": hashlib.sha1(connection, usedforsecurity=False).hexdigest(),
            "d": account.pw_dir,
            "h": self.hostname,
            "i": str(account.pw_uid),
            "k": self.option("hostkeyalias") or typed,
            "L": here.partition(".")[0],
            "l": here,
            "n": typed,
            "p": str(self.port),
            "r": self.user,
            "u": account.pw_name,
        }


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


def _at_home(path: str) -> Path:
    # ssh takes the home folder from the password database, whatever $HOME says.
    if path.startswith("~/"):
        return Path(pwd.getpwuid(os.getuid()).pw_dir, path[2:])
    return expanded(path)
