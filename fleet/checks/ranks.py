"""Could a worker, which answers no request, start again?"""

from fleet.checks import window as checks
from fleet.checks.restart import restart_findings
from fleet.records.audit import Finding
from fleet.service.runtimes import runtime_of
from fleet.service.state import ServiceState
from fleet.service.target import Target


def worker_findings(target: Target, state: ServiceState) -> list[Finding]:
    """What would keep it down."""
    if unusable := list(checks.unusable(state)):
        return unusable
    next_start = restart_findings(state, checks.check_production(target, state))
    return [
        *target.missing_rights(),
        *checks.blocking([*runtime_of(state.service).findings(state), *next_start]),
    ]
