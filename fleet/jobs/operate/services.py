"""One table of the fleet: what each service runs, and on what."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from fleet.checks.gate import check_launches
from fleet.engines.replies import excerpt, payload, text_at
from fleet.errors import BadInput, FleetError, Refused
from fleet.host.access import Site
from fleet.host.command import masked
from fleet.host.exchange import Request
from fleet.host.pool import visit_hosts
from fleet.host.together import on_each
from fleet.inventory import Loaded
from fleet.inventory.schema import Service
from fleet.progress import Progress
from fleet.records.operations import ServiceRow, ServiceTable
from fleet.service.capture import with_next_launch
from fleet.service.http import ask
from fleet.service.inspect import Depth, inspect
from fleet.service.runtimes import runtime_of
from fleet.service.served import worker_service
from fleet.service.state import NextLaunch, ServiceState
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.survey import survey

_LOGIN_S = 15


def list_services(loaded: Loaded, names: Sequence[str], progress: Progress) -> ServiceTable:
    """Nothing is generated, and nothing changed. A host that fails has rows that say why."""
    names = [name for name in names if (entry := loaded.host(name)).services or entry.builtin]
    if not names:
        raise BadInput(f"{loaded.path} lists no service there.", "`fleet adopt` adds them.")
    rows: list[ServiceRow] = []
    for host, outcome in visit_hosts(loaded, names, _on_host, progress).items():
        if isinstance(outcome, FleetError):
            rows += [
                ServiceRow(host=host, service=name, engine=service.engine, problem=outcome.message)
                for name, service in loaded.host(host).services.items()
            ]
        else:
            rows += outcome
    return ServiceTable(services=tuple(rows))


def _on_host(site: Site) -> list[ServiceRow]:
    rows = []
    for row in _rows(site, site.entry.services):
        service = site.entry.services[row.service]
        rows += [updated(row, rank=0), *_workers(site, row, service)] if service.workers else [row]
    return rows


def _rows(site: Site, services: Mapping[str, Service]) -> list[ServiceRow]:
    site.host.connect(_LOGIN_S)
    account, windows = survey(site.host)
    return [
        _row(
            Target(site.host, name, one, account, runtime_of(one).strongest_guard(account)),
            windows.open,
        )
        for name, one in services.items()
    ]


def _workers(site: Site, head: ServiceRow, service: Service) -> Iterator[ServiceRow]:
    with site.others(service.workers) as workers:
        said = on_each(workers, lambda w: _rows(w, {head.service: worker_service(service)})[0])
    for rank, (worker, row) in enumerate(zip(workers, said, strict=True), 1):
        if isinstance(row, FleetError):
            why = row.message
            row = ServiceRow(
                host=worker.name, service=head.service, engine=head.engine, problem=why
            )
        yield updated(row, rank=rank)


def _row(target: Target, in_window: bool) -> ServiceRow:
    state = inspect(target, Depth("describe"))
    missing = state.status.missing
    # In a window, any work on the host would skew its figures.
    if not (state.running or missing or in_window):
        with suppress(Refused):
            state = with_next_launch(target, state)
    launch, asked, served = state.running or state.next.launch, state.known_settings, state.served
    resident = [model.name for model in state.models if state.many_models and model.resident]
    cards = state.gpus(launch.command.env if launch and launch.container else None)
    known = not state.host.gpus.problem
    return ServiceRow(
        host=target.host.name,
        service=target.name,
        engine=target.service.engine,
        state="missing" if missing else state.activity,
        version=None if in_window else _says_itself(target, state) or _on_disk(target, state),
        image=launch.container.image if launch and launch.container else None,
        model=masked(", ".join(resident) or asked.model or served.model or "") or None,
        slots=served.shape.slots or asked.shape.slots,
        context_per_slot=served.shape.context_per_slot or asked.shape.context_per_slot,
        kv_type=asked.kv_type,
        gpus=tuple(gpu.index for gpu in cards) if known else None,
        cards=tuple(gpu.name for gpu in cards) if known else None,
        driver=state.host.gpus.driver,
    )


def _says_itself(target: Target, state: ServiceState) -> str | None:
    if not (state.active and (where := state.api.version_at)):
        return None
    replies = ask(target, state.address, [Request("version", where[0])], seconds=5)
    version = text_at(payload(replies.get("version")), where[1])
    return excerpt(version, 80) if version else None


def _on_disk(target: Target, state: ServiceState) -> str | None:
    """A binary that has been replaced says nothing about the one that runs."""
    replaced = state.pid is not None and not state.processes[state.pid].same_program
    launch = state.running or state.next.launch
    if launch is None or replaced:
        return None
    with suppress(Refused):
        [checked] = check_launches(target, state, [NextLaunch(launch)], devices=False)
        return checked.gate.version
    return None
