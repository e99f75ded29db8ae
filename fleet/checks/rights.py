"""The strongest guard that an account can have for a service, and what it still lacks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleet.host.account import Account
from fleet.inventory.schema import Service
from fleet.records.window import Guard
from fleet.service.guard import needs_sudo

_OLDEST_BASH = 404
# These hand the work to a daemon outside the login session.
_DELEGATES = re.compile(r"\b(systemctl|systemd-run|supervisorctl|docker|s6-svc|rc-service|sv) ")


@dataclass(frozen=True)
class Concern:
    """Something that pre-flight found, with what to do about it."""

    message: str
    fix: str | None = None


def missing_rights(
    account: Account, service: Service, guard: Guard, dependents: Sequence[str] = ()
) -> Iterator[Concern]:
    if account.missing:
        yield Concern(f"The host lacks {', '.join(account.missing)}.", "Install them.")
    if account.bash < _OLDEST_BASH:
        yield Concern("The host's bash is older than 4.4.", "Install a newer one.")
    if guard == "system" and not account.root:
        yield Concern(
            "The system guard needs `sudo systemd-run` without a password.",
            _sudoers(account, [account.systemctl.removesuffix("systemctl") + "systemd-run"]),
        )
    if guard == "user" and not account.user_manager:
        yield Concern(
            f"The user guard needs a systemd user manager, and {account.user} has none.",
            _linger(account),
        )
    if service.start and logout_risk(account, guard) and not _DELEGATES.search(service.start):
        yield Concern(
            f"What `start` launches would end as soon as {account.user} logs out.", _linger(account)
        )
    if service.unit and needs_sudo(account, service, guard):
        wanted = [("start", service.unit), ("stop", service.unit)]
        wanted += [("start", unit) for unit in dependents]
        if lacking := [f"{v} {u}" for v, u in wanted if not account.may_systemctl(v, u)]:
            yield Concern(
                f"{account.user} may not run `sudo systemctl {lacking[0]}` without a password.",
                _sudoers(account, [f"{account.systemctl} {words}" for words in lacking]),
            )


def control_commands(account: Account, service: Service, guard: Guard) -> tuple[str, str]:
    """How the service is stopped and started, for the operator to read."""
    if not service.unit:
        return service.stop or "", service.start or ""
    prefix = "systemctl --user" if service.scope == "user" else "systemctl"
    if needs_sudo(account, service, guard):
        prefix = f"sudo -n {prefix}"
    return f"{prefix} stop {service.unit}", f"{prefix} start {service.unit}"


def logout_risk(account: Account, guard: Guard) -> Concern | None:
    """Where the window depends on the controller's connection."""
    if guard == "user" and not account.lingers:
        return Concern(
            f"{account.user} does not linger, so a lost connection ends the window early.",
            _linger(account),
        )
    if guard == "process" and account.logout_kills:
        return Concern(
            "This host ends a user's processes at logout, so a lost connection ends the window "
            "and may leave production down.",
            _linger(account),
        )
    return None


def _linger(account: Account) -> str:
    return f"On the host: sudo loginctl enable-linger {account.user}"


def _sudoers(account: Account, commands: Sequence[str]) -> str:
    escaped = (command.replace("\\", "\\\\").replace(":", "\\:") for command in commands)
    lines = "\n".join(f"{account.user} ALL=(root) NOPASSWD: {command}" for command in escaped)
    return f"Add to the host with `sudo visudo -f /etc/sudoers.d/fleet`:\n{lines}"
