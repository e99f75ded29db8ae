"""Making findings."""

import shlex
from collections.abc import Mapping

from fleet.host.command import masked
from fleet.inventory.codes import CODES
from fleet.records.audit import Finding
from fleet.values import updated

BLOCKERS = frozenset(name for name, code in CODES.items() if code.blocks)


def found(code: str, message: str, subject: str | None = None, fix: str | None = None) -> Finding:
    """`fix` replaces the code's usual fix where the rule knows a better one."""
    severity = CODES[code].severity
    return Finding(code=code, subject=subject, severity=severity, message=masked(message), fix=fix)


def refusal(code: str, message: str, fix: str | None = None) -> Finding:
    """A reason not to open a window. An audit never reports it."""
    return Finding(code=code, severity="critical", message=masked(message), fix=fix)


def caution(code: str, message: str) -> Finding:
    return Finding(code=code, severity="warning", message=masked(message))


def not_lingering(user: str, what: str) -> Finding:
    """`what` is the unit or the container that this user's manager runs."""
    message = f"{user} does not linger, so the {what} runs only while they are logged in."
    fix = f"On the host: `sudo loginctl enable-linger {shlex.quote(user)}`."
    return found("unit-not-enabled", message, "linger", fix)


def addressed(
    finding: Finding, host: str, service: str | None = None, hints: Mapping[str, str] | None = None
) -> Finding:
    """The finding with its service and its fix, where {service} is the options that name it.

    `hints` are those of the service's runtime.
    """
    options = shlex.join(["--host", host, *(["--service", service] if service else [])])
    names = {"host": shlex.quote(host), "service": options, **(hints or {})}
    fix = finding.fix or CODES[finding.code].fix.format(**names)
    return updated(finding, service=service, fix=fix)
