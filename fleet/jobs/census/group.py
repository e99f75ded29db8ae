"""Pre-flight as a report, for one host or for many at once."""

from collections.abc import Sequence

from fleet.errors import FleetError
from fleet.host.access import Site
from fleet.host.pool import visit_hosts
from fleet.inventory import Loaded
from fleet.jobs.census.options import CensusOptions
from fleet.jobs.census.preflight import preflight
from fleet.jobs.census.report import FleetPreflight, Preflight, PreflightFailed
from fleet.progress import SILENT, Progress
from fleet.service.findings import refusal


def check_host(site: Site, request: CensusOptions, progress: Progress) -> Preflight:
    try:
        return preflight(site, request, progress).report
    except PreflightFailed as failed:
        return failed.report


def check_hosts(
    loaded: Loaded, names: Sequence[str], request: CensusOptions, progress: Progress
) -> FleetPreflight:
    """Without a service's name, every service of each host is checked."""

    def check(site: Site) -> list[Preflight]:
        services = [request.service] if request.service else [*site.entry.services] or [""]
        return [_checked(site, request.having(service=name)) for name in services]

    reports: list[Preflight] = []
    for name, outcome in visit_hosts(loaded, names, check, progress).items():
        reports += [_refusal(name, None, outcome)] if isinstance(outcome, FleetError) else outcome
    return FleetPreflight(ok=all(report.ok for report in reports), hosts=tuple(reports))


def _checked(site: Site, request: CensusOptions) -> Preflight:
    try:
        return check_host(site, request, SILENT)
    except FleetError as error:
        return _refusal(site.name, request.service, error)


def _refusal(host: str, service: str | None, error: FleetError) -> Preflight:
    problem = refusal("unchecked", error.message, error.fix)
    return Preflight(host=host, service=service, ok=False, problems=(problem,))
