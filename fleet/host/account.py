"""The operator's account on a host, and what sudo lets it run without a password."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from posixpath import basename

from fleet.host.scripts import Sections


@dataclass(frozen=True)
class SudoRule:
    command: str
    """As sudoers has it. A leading ! forbids."""
    free: bool
    """It needs no password."""

    def covers(self, program: str, arguments: str) -> bool:
        path, _, pattern = self.command.removeprefix("!").strip().partition(" ")
        # sudo compares files, so /bin/systemctl is /usr/bin/systemctl on a merged /usr.
        if path != "ALL" and not fnmatchcase(basename(program), basename(path) or "*"):
            return False
        if pattern.startswith("^") and pattern.endswith("$"):
            try:
                return re.search(pattern, arguments) is not None
            except re.error:
                return False
        return fnmatchcase(arguments, re.sub(r"\\(.)", r"\1", pattern) or "*")


@dataclass(frozen=True)
class Account:
    user: str
    uid: int
    gid: int
    home: str
    path: str
    umask: str
    systemctl: str
    page_bytes: int
    bash: int
    """Its version, as 502 for 5.2."""
    missing: tuple[str, ...]
    """Programs that fleet needs and the host lacks."""
    system_state: str
    user_state: str
    root: bool
    """It can run a transient system unit."""
    user_manager: bool
    lingers: bool
    logout_kills: bool
    sudo_rules: tuple[SudoRule, ...] = ()
    others: tuple[str, ...] = ()
    """Other accounts that keep windows or promotions in their homes. Only root can tell."""
    root_blocked: bool = False
    """sudo allows `systemd-run`, and yet `--pipe` does not work from an SSH session."""
    old_systemd: bool = False
    """It lacks `Type=exec` or `StandardOutput=append:`."""
    selinux: bool = False
    """It is enforcing."""

    def may_systemctl(self, verb: str, unit: str) -> str | None:
        """The spelling of the unit that sudo accepts without a password, if there is one."""
        if self.uid == 0:
            return unit
        bare = unit.removesuffix(".service")
        for name in (unit, bare, f"{bare}.service"):
            rules = [r for r in self.sudo_rules if r.covers(self.systemctl, f"{verb} {name}")]
            if rules and rules[-1].free and not rules[-1].command.startswith("!"):
                return name
        return None


def read_account(sections: Sections) -> Account:
    """From templates/service/rights.sh."""
    said = sections["account"].fields
    sudo = sections.get("sudo")
    return Account(
        user=said["user"],
        uid=int(said["uid"]),
        gid=int(said["gid"]),
        home=said["home"],
        path=said["path"],
        umask=said["umask"],
        systemctl=said["systemctl"] or "/usr/bin/systemctl",
        page_bytes=int(said["page"] or 4096),
        bash=int(said["bash"]),
        missing=tuple(said["missing"].split()),
        system_state=said["system_state"],
        user_state=said["user_state"],
        root="root" in said,
        user_manager="user_manager" in said,
        lingers="linger" in said,
        logout_kills="logout_kills" in said,
        others=tuple(
            u for u in said.get("others", "").split() if u not in (said["user"], "UNKNOWN")
        ),
        sudo_rules=tuple(read_sudo_rules(sudo.text)) if sudo and sudo.ok else (),
        # A home on a hung mount fails the same call, but only after it has said that it is root.
        root_blocked="root_failed" in said and "root" not in said,
        old_systemd="old_systemd" in said,
        selinux="selinux" in said,
    )


def read_sudo_rules(listing: str) -> Iterator[SudoRule]:
    """The rules for running as root, from `sudo -ll`, in the order in which the last one wins."""
    defaults, *entries = re.split(r"^(?:Sudoers entry|LDAP Role|SSSD Role).*", listing, flags=re.M)
    for entry in entries:
        head, _, commands = entry.partition("Commands:")
        users = re.search(r"RunAsUsers: (.*)", head)
        if users and not {"root", "ALL", "#0"} & set(users[1].split(", ")):
            continue
        said = re.findall(r"(!?)authenticate", defaults + head)
        for line in filter(None, map(str.strip, commands.splitlines())):
            yield SudoRule(line, free=said[-1:] == ["!"])
