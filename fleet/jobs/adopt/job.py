"""Find a host's servers, work out their entries, and add them to the inventory."""

from pathlib import Path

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
from fleet.jobs.adopt.entry import entry_for, follow
from fleet.jobs.adopt.merge import merged
from fleet.jobs.adopt.servers import FoundServer, Unit, find_servers, read_processes, read_units
from fleet.progress import SILENT, Progress
from fleet.service.capture import with_files
from fleet.service.inspect import Depth, inspect
from fleet.service.launch import Changes, Launch, parse_launch
from fleet.service.runtimes import runtime_of
from fleet.service.target import Target
from fleet.window.survey import survey

_ANY_PORT = 1
"""Stands in until the port is known."""


def adopt_host(
    host: str,
    *,
    name: str | None = None,
    inventory: str | Path | None = None,
    dry: bool = False,
    progress: Progress = SILENT,
) -> Adoption:
    """Changes nothing on the host, and runs none of its scripts."""
    loaded = load(inventory)
    if name and (problem := label_problem(name)):
        raise BadInput(f"--name: {problem}")
    with open_site(loaded, host, progress, any_destination=True) as site:
        known = site.name in loaded.inventory.hosts
        if name and name != site.name and (known or name in loaded.inventory.hosts):
            taken = site.name if known else name
            raise BadInput(f"{loaded.path} already has the host {taken!r}.", "Leave out --name.")
        adopted, left_out = _examine(site, progress)
    title, ssh = name or site.name, site.entry.ssh or site.name
    changed = [service for service in adopted if service.change != "unchanged" and not dry]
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
    for server in find_servers(read_processes(listing), units):
        found = None
        if server.unit:
            progress.step(f"Reading {server.unit.name}")
            found = _work_out(site, account, server, server.unit)
        if found:
            adopted.append(one := merged(services, *found))
            services[one.name] = one.entry
        else:
            left_out.append(_left_out(server))
    by_commands = {service.port for service in services.values() if not service.unit}
    return adopted, [server for server in left_out if server.port not in by_commands]


def _work_out(
    site: Site, account: Account, server: FoundServer, unit: Unit
) -> tuple[Service, list[str]] | None:
    given = {"engine": server.engine.name, "unit": unit.name, "scope": unit.scope}
    draft = Service.model_validate({**given, "port": _ANY_PORT})
    target = Target(
        site.host, unit.name, draft, account, runtime_of(draft).strongest_guard(account)
    )
    state = with_files(target, inspect(target, Depth(try_start=True)))
    launch = state.running or Launch(server.engine, Command(server.process.argv))
    if not launch.command.env:
        # Another account's process hides its environment, where the engine may find settings.
        values = follow(state, state.definition.files).values
        launch = launch.with_changes(Changes({key: v for key, v in values.items() if v}))
    settings = {"SERVER_PID": server.process.pid}
    listening = target.run("adopt/ports.sh", settings, timeout=60)["ports"].numbers
    port = launch.settings.port
    if port not in listening and len(set(listening)) == 1:
        port = listening[0]
    return entry_for(state, launch.command, port) if port else None


def _left_out(server: FoundServer) -> LeftOut:
    command = Command(server.process.argv)
    settings = (parse_launch(server.engine, command) or Launch(server.engine, command)).settings
    return LeftOut(
        engine=server.engine.name,
        pid=server.process.pid,
        port=settings.port,
        model=settings.model and masked(settings.model),
        reason=server.why_not or "its port could not be found",
    )
