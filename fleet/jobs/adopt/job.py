"""Find a host's servers, work out their entries, and add them to the inventory."""

from collections.abc import Iterable, Mapping

from fleet.errors import BadInput
from fleet.host.access import Site, open_site
from fleet.host.account import Account
from fleet.host.command import Command, masked
from fleet.host.scripts import script
from fleet.inventory import load
from fleet.inventory.editor import put_service
from fleet.inventory.names import label_problem
from fleet.inventory.schema import Service
from fleet.jobs.adopt.document import Adopted, Adoption, LeftOut
from fleet.jobs.adopt.entry import Reading, container_entry, entry_for
from fleet.jobs.adopt.merge import merged
from fleet.jobs.adopt.options import AdoptOptions
from fleet.jobs.adopt.servers import (
    FoundServer,
    Supervised,
    find_servers,
    read_processes,
    read_units,
)
from fleet.jobs.adopt.supervisor import program_of
from fleet.progress import Progress
from fleet.records.shape import Settings
from fleet.service.capture import with_files
from fleet.service.container import is_client
from fleet.service.inspect import Depth, inspect
from fleet.service.launch import Changes, Launch, parse_launch
from fleet.service.runtimes import runtime_of
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.survey import survey

_ANY_PORT = 1
"""Stands in until the port is known."""


def adopt_host(options: AdoptOptions, progress: Progress) -> Adoption:
    """Changes nothing on the host, and runs none of its scripts."""
    loaded, name = load(options.inventory), options.name
    if name and (problem := label_problem(name)):
        raise BadInput(f"--name: {problem}")
    with open_site(loaded, options.host, progress, any_destination=True) as site:
        known = site.name in loaded.inventory.hosts
        if name and name != site.name and (known or name in loaded.inventory.hosts):
            taken = site.name if known else name
            raise BadInput(f"{loaded.path} already has the host {taken!r}.", "Leave out --name.")
        adopted, left_out = _examine(site, progress)
    title, ssh = name or site.name, site.entry.ssh or site.name
    changed = [] if options.dry else [each for each in adopted if each.change != "unchanged"]
    for service in changed:
        put_service(site.inventory_path, title, service.name, service.entry, ssh=ssh)
    return Adoption(
        host=title,
        ssh=ssh if ssh != title else None,
        inventory=str(site.inventory_path),
        written=bool(changed),
        services=tuple(adopted),
        left_out=tuple(left_out),
    )


def _examine(site: Site, progress: Progress) -> tuple[list[Adopted], list[LeftOut]]:
    progress.step(f"Looking for servers on {site.name}")
    account, windows = survey(site.host)
    if windows.open:
        windows.refuse_if_taken(site.name)
    units = read_units(site.host.run(script("adopt/units.sh"), timeout=90))
    listing = site.host.run(script("adopt/processes.sh"), timeout=120, root=account.root)
    services = dict(site.entry.services)
    adopted, left_out = [], []
    # Units first: a container that one of them runs is that unit's.
    servers = sorted(find_servers(read_processes(listing), units), key=lambda s: s.unit is None)
    of_units: set[str] = set()
    for server in servers:
        found: tuple[Service, list[str]] | str = server.why_not or "its port could not be found"
        if rank := _settings(server).rank:
            found = f"it is rank {rank} of a model on several hosts, which is listed on the first"
        elif server.unit:
            progress.step(f"Reading {server.unit.name}")
            unit = {"unit": server.unit.name, "scope": server.unit.scope}
            found = _work_out(site, account, server, unit, of_units) or found
        elif server.supervised and not _has_commands(services.values(), server):
            progress.step("Asking supervisord")
            found = _supervised(site, account, server, server.supervised) or found
        elif server.container in of_units:
            continue
        elif server.container:
            progress.step(f"Reading container {server.container[:12]}")
            found = _in_container(site, account, server)
        if isinstance(found, str):
            left_out.append(_left_out(server, found))
        else:
            one = merged(services, *found)
            if _settings(server).many_models:
                one = updated(one, models=_models(site, account, one))
            adopted.append(one)
            services[one.name] = one.entry
    without_unit = {service.port for service in services.values() if not service.unit}
    return adopted, [server for server in left_out if server.port not in without_unit]


def _in_container(
    site: Site, account: Account, server: FoundServer
) -> tuple[Service, list[str]] | str:
    draft = Service.model_validate(
        {"engine": server.engine.name, "container": server.container, "port": _ANY_PORT}
    )
    guard = runtime_of(draft).strongest_guard(account)
    state = inspect(Target(site.host, "container", draft, account, guard), Depth())
    if unit := state.container["unit"]:
        return f"its container is run by {unit}, which this account cannot see"
    if state.container["removed"] == "true":
        return f"its container {state.container.name} was run with --rm, and a stop would remove it"
    return container_entry(state, Launch(server.engine, Command(server.process.argv)))


def _models(site: Site, account: Account, one: Adopted) -> tuple[str, ...]:
    guard = runtime_of(one.entry).strongest_guard(account)
    target = Target(site.host, one.name, one.entry, account, guard)
    state = inspect(target, Depth(ask="describe"))
    if state.api.loads_when_asked and state.presets_path:
        # Its own list leaves out those that are `unlisted`.
        state = with_files(target, state, state.presets_path)
    return tuple(sorted(model.name for model in state.models))


def _has_commands(services: Iterable[Service], server: FoundServer) -> bool:
    return any(service.start and service.port == _settings(server).port for service in services)


def _supervised(
    site: Site, account: Account, server: FoundServer, supervised: Supervised
) -> tuple[Service, list[str]] | str | None:
    program = program_of(site.host, supervised, root=account.root)
    if isinstance(program, str):
        return program
    return _work_out(site, account, server, {"supervisor": program}, set())


def _work_out(
    site: Site,
    account: Account,
    server: FoundServer,
    runtime: Mapping[str, object],
    containers: set[str],
) -> tuple[Service, list[str]] | None:
    """`runtime` has the keys that say what starts it. Its container is added to `containers`."""
    port = _settings(server).port if is_client(server.process.argv[0]) else None
    given = {"engine": server.engine.name, **runtime}
    draft = Service.model_validate({**given, "port": port or _ANY_PORT})
    target = Target(site.host, "server", draft, account, runtime_of(draft).strongest_guard(account))
    state = with_files(target, inspect(target, Depth(try_start=True)))
    containers.add(state.container["id"])
    launch = state.running or Launch(server.engine, Command(server.process.argv))
    if not (launch.command.env or launch.container):
        # Another account's process hides its environment, where the engine may find settings.
        values = Reading(state).values
        launch = launch.with_changes(Changes({key: v for key, v in values.items() if v}))
    settings = {"SERVER_PID": server.process.pid}
    listening = target.run("adopt/ports.sh", settings, timeout=60)["ports"].numbers
    port = launch.settings.port
    if port not in listening and len(set(listening)) == 1:
        port = listening[0]
    return entry_for(state, launch.command, port) if port else None


def _settings(server: FoundServer) -> Settings:
    command = Command(server.process.argv)
    return (parse_launch(server.engine, command) or Launch(server.engine, command)).settings


def _left_out(server: FoundServer, reason: str) -> LeftOut:
    settings = _settings(server)
    return LeftOut(
        engine=server.engine.name,
        pid=server.process.pid,
        port=settings.port,
        model=settings.model and masked(settings.model),
        reason=reason,
    )
