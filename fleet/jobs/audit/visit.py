"""Auditing one host: one connection, and one deadline for everything."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from fleet.errors import BadInput, FleetError, Refused, Unreachable
from fleet.host.base import Host
from fleet.host.gpus import read_gpus
from fleet.host.openssh.hostkeys import HostKeyRefused
from fleet.host.openssh.login import LoginRefused
from fleet.host.scripts import Sections, Setting, script
from fleet.inventory.codes import FindingCode
from fleet.jobs.audit.catalog import Found, finding
from fleet.jobs.audit.evidence import Evidence, read_evidence, read_free_space
from fleet.jobs.audit.judge import Expected, Observed, conclude, judge
from fleet.jobs.audit.next_start import next_start
from fleet.jobs.audit.request import audit_script
from fleet.jobs.audit.restart_rules import Doubts, doubts, restart_findings
from fleet.jobs.audit.unit_rules import unit_exists
from fleet.quantities import MIB
from fleet.records.audit import HostAudit
from fleet.records.audit_history import HostHistory
from fleet.service.checks import Checked, run_checks
from fleet.service.facts import service_settings
from fleet.window.handle import read_windows


@dataclass(frozen=True)
class _Line:
    """The host, for one service's scripts, until the host's deadline."""

    host: Host
    seen: Evidence
    deadline: float

    def run(self, template: str, settings: Mapping[str, Setting], *, timeout: float) -> Sections:
        text = script(template, {**service_settings(self.seen.service), **settings})
        left = min(timeout, self.deadline - time.monotonic())
        return self.host.run(
            text, timeout=left, root="as_root" in self.seen.standing, limit=8 * MIB
        )


def audit_host(
    host: Host, expected: Expected, *, timeout: float, quick: bool
) -> tuple[HostAudit, HostHistory]:
    deadline = time.monotonic() + timeout
    host.connect(timeout)
    left = deadline - time.monotonic()
    # The script ends early enough for a slow login, and for its output to arrive.
    text = audit_script(expected.entry, expected.memory, left - min(left / 4, 4), quick=quick)
    limit = (2 + 3 * len(expected.entry.services)) * MIB
    try:
        sections = host.run(text, timeout=left, limit=limit)
    except Unreachable:
        if time.monotonic() < deadline:
            raise
        raise Unreachable(f"{host.name} took the login, but did not answer in time.") from None
    try:
        return judge(expected, _observe(host, expected, sections, deadline, quick=quick))
    except (LookupError, ValueError) as error:
        raise Refused(f"The report of {host.name} cannot be read: {error!r:.200}.") from error


def not_audited(expected: Expected, error: FleetError) -> HostAudit:
    code: FindingCode = "audit-failed"
    if isinstance(error, Unreachable):
        code = "unreachable"
    elif isinstance(error, (HostKeyRefused, LoginRefused, BadInput)):
        code = "ssh-refused"
    found = finding(Found(code, error.message, fix=error.fix), expected.name)
    return conclude(expected, [found], "unreachable")


def _observe(
    host: Host, expected: Expected, sections: Sections, deadline: float, *, quick: bool
) -> Observed:
    windows, free_space = read_windows(sections), read_free_space(sections["disk"])
    services, restart = {}, {}
    for number, (name, service) in enumerate(expected.entry.services.items()):
        services[name] = seen = read_evidence(number, service, sections, quick=quick)
        if seen:
            free_space |= seen.free_space
        if seen and seen.complete and unit_exists(seen) and not windows.locked:
            start = next_start(seen)
            doubted = doubts(seen, start)
            checked = _settle(_Line(host, seen, deadline), doubted) if doubted else None
            restart[name] = restart_findings(seen, start, doubted, checked)
    gpus = read_gpus(sections) if "gpu-end" in sections else None
    return Observed(services, restart, gpus, windows, free_space, float(sections["clock"].text))


def _settle(line: _Line, doubted: Doubts) -> Checked | None:
    """The one further script: its commands follow from what the first one found."""
    command, left = doubted.command, int(line.deadline - time.monotonic())
    if left < 1:
        return None
    files = [(command, path) for path in doubted.files]
    programs = [(command, command.argv[0])] if doubted.checks else []
    try:
        return run_checks(line, doubted.checks.values(), files, programs, seconds=left)
    except Refused:
        return None
