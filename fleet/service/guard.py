"""Which guard an account can have, and what it still lacks."""

from collections.abc import Iterator, Sequence

from fleet.host.account import Account
from fleet.records.audit import Finding
from fleet.records.window import Guard
from fleet.service.findings import refusal

_OLDEST_BASH = 404


def missing_for_guard(account: Account, guard: Guard) -> Iterator[Finding]:
    if account.missing:
        yield refusal("no-tools", f"The host lacks {', '.join(account.missing)}.", "Install them.")
    if account.bash < _OLDEST_BASH:
        yield refusal("no-tools", "The host's bash is older than 4.4.", "Install a newer one.")
    if guard == "system" and account.root_blocked:
        message = "The system guard needs `sudo systemd-run --pipe`, which fails over SSH here."
        fix = "Look for an SELinux denial with `sudo ausearch -m avc`, or leave --guard out."
        yield refusal("no-rights", message, fix)
    elif guard == "system" and not account.root:
        fix = sudoers_fix(account, [account.systemctl.removesuffix("systemctl") + "systemd-run"])
        message = "The system guard needs `sudo systemd-run` without a password."
        yield refusal("no-rights", message, fix)
    if guard == "user" and not account.user_manager:
        message = f"The user guard needs a systemd user manager, and {account.user} has none."
        yield refusal("no-rights", message, linger_fix(account))


def logout_risk(account: Account, guard: Guard) -> Finding | None:
    """Where the window depends on the controller's connection."""
    if guard == "user" and not account.lingers:
        message = f"{account.user} does not linger, so a lost connection ends the window early."
    elif guard == "process" and account.logout_kills:
        message = (
            "This host ends a user's processes at logout, so a lost connection ends the window "
            "and may leave production down."
        )
    else:
        return None
    return Finding(code="logout", severity="warning", message=message, fix=linger_fix(account))


def linger_fix(account: Account) -> str:
    return f"On the host: sudo loginctl enable-linger {account.user}"


def sudoers_fix(account: Account, commands: Sequence[str]) -> str:
    escaped = (command.replace("\\", "\\\\").replace(":", "\\:") for command in commands)
    lines = "\n".join(f"{account.user} ALL=(root) NOPASSWD: {command}" for command in escaped)
    return f"Add to the host with `sudo visudo -f /etc/sudoers.d/fleet`:\n{lines}"
