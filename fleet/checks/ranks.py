"""Could a worker, which answers no request, start again?"""

from fleet.checks import window as checks
from fleet.checks.restart import restart_findings
from fleet.host.access import Site
from fleet.inventory.schema import Service
from fleet.records.audit import Finding
from fleet.service.runtimes import runtime_of


def check_worker(site: Site, service: Service) -> list[Finding]:
    """What would keep it down."""
    target, state = checks.look_at(site, str(service.unit), service, None, repairing=True)
    if unusable := list(checks.unusable(state)):
        return unusable
    next_start = restart_findings(state, checks.check_production(target, state))
    return [
        *target.missing_rights(),
        *checks.blocking([*runtime_of(state.service).findings(state), *next_start]),
    ]
