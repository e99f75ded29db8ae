"""Restarting, starting and stopping a model that spans hosts.

A restart is of the first rank alone. The others follow it: each restarts once that one has ended.
"""

from dataclasses import dataclass

from fleet.checks import window as checks
from fleet.errors import Refused
from fleet.host.access import Site
from fleet.host.together import on_all, on_each
from fleet.inventory.schema import Service
from fleet.jobs.operate.options import OperationOptions
from fleet.jobs.operate.restart import operate, start_at_boot
from fleet.progress import SILENT, Progress
from fleet.records.operations import Action, Operation
from fleet.service.served import worker_service
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.change import Change
from fleet.window.group import apply_change
from fleet.window.survey import find_target


@dataclass(frozen=True)
class _Worker:
    site: Site
    target: Target
    running: bool

    @property
    def name(self) -> str:
        return self.site.name


def operate_all(
    site: Site, name: str | None, action: Action, options: OperationOptions, progress: Progress
) -> Operation:
    """As `operate`, for every rank where there are several."""
    name, service = site.service(name)
    if not service.workers:
        return operate(site, name, action, options, progress)
    with site.others(service.workers) as sites:
        if action == "stop":
            result = operate(site, name, action, options, progress)
            stop_workers = not (options.dry or result.failure)
        else:
            progress.step("Checking that every rank could start")
            workers = on_all(sites, lambda each: _check(each, name, service))
            options = options.having(before=lambda: on_all(workers, _start))
            result = operate(site, name, action, options, progress)
            stop_workers = action == "start" and result.failure is not None
        if not stop_workers:
            return result
        errors = on_each(sites, lambda each: _stop(each, name, service))
    left = [
        f"{each.name} may still run its rank: {why.message}"
        for each, why in zip(sites, errors, strict=True)
        if why
    ]
    failure = " ".join(filter(None, (result.failure, *left)))
    return updated(result, outcome="failed", failure=failure) if failure else result


def _check(site: Site, name: str, head: Service) -> _Worker:
    target, state = checks.look_at(site, name, worker_service(head), None, repairing=True)
    checks.refuse(checks.worker_findings(target, state))
    return _Worker(site, target, state.active)


def _start(worker: _Worker) -> None:
    start_at_boot(worker.target, wanted=True)
    if not worker.running:
        _in_a_window(worker.site, worker.target, Change("start", leave="running"))


def _stop(site: Site, name: str, head: Service) -> None:
    target, _ = find_target(site.host, name, worker_service(head))
    start_at_boot(target, wanted=False)
    _in_a_window(site, target, Change("stop", leave="stopped"))


def _in_a_window(site: Site, target: Target, change: Change) -> None:
    changed = apply_change(site, target, change, SILENT)
    if why := changed.reason if changed.restore.complete else changed.restore.proof:
        raise Refused(f"Its rank did not {change.job}: {why}.")
