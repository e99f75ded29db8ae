"""Restarting, starting and stopping a model that spans hosts.

Only the first rank gets a window. The others follow it: each restarts once that one has ended.
"""

from collections.abc import Sequence

from fleet.checks import window as checks
from fleet.checks.ranks import check_worker
from fleet.errors import Refused
from fleet.host.access import Site
from fleet.host.together import on_all, on_each
from fleet.inventory.schema import Service
from fleet.jobs.operate.options import OperationOptions
from fleet.jobs.operate.restart import operate
from fleet.jobs.serve.control import ServiceControl
from fleet.jobs.serve.unit import ServiceLayout
from fleet.progress import Progress
from fleet.records.operations import Action, Operation
from fleet.service.ranks import worker_service
from fleet.service.served import served_name
from fleet.values import updated
from fleet.window.survey import survey


def operate_all(
    site: Site, name: str | None, action: Action, options: OperationOptions, progress: Progress
) -> Operation:
    """As `operate`, for every rank where there are several."""
    name, service = site.service(name)
    if not service.workers:
        return operate(site, name, action, options, progress)
    with site.others(service.workers) as workers:
        if action == "stop":
            result = operate(site, name, action, options, progress)
            return result if options.dry or result.failure else _stop(workers, service, result)
        progress.step("Checking that every rank could start")
        on_all(workers, lambda each: checks.refuse(check_worker(each, worker_service(service))))

        def start_workers() -> None:
            on_all(workers, lambda each: _switch(each, service, on=True))

        result = operate(site, name, action, options.having(before=start_workers), progress)
        return _stop(workers, service, result) if action == "start" and result.failure else result


def _stop(workers: Sequence[Site], head: Service, result: Operation) -> Operation:
    outcomes = zip(workers, on_each(workers, lambda w: _switch(w, head, on=False)), strict=True)
    left = [f"{site.name} may still run its rank: {why.message}" for site, why in outcomes if why]
    failure = " ".join(filter(None, (result.failure, *left)))
    return updated(result, outcome="failed", failure=failure) if failure else result


def _switch(site: Site, head: Service, *, on: bool) -> None:
    if not (name := served_name(head)):
        raise Refused(f"{head.unit} has `workers`, but `fleet serve` did not make it.")
    control = ServiceControl(site.host, ServiceLayout(name, head.scope, survey(site.host)[0]))
    control.start_at_boot(wanted=on)
    control.run_unit(wanted=on)
