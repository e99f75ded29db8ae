"""Find a host's servers, work out their entries, and add them to the inventory."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from fleet.errors import BadInput
from fleet.host.access import Site, open_site
from fleet.host.account import Account
from fleet.host.command import Command
from fleet.host.scripts import Sections, script
from fleet.inventory import load
from fleet.inventory.editor import put_service
from fleet.inventory.names import label_problem
from fleet.inventory.schema import Service
from fleet.jobs.adopt.document import Adopted, Adoption, LeftOut
from fleet.jobs.adopt.entry import Evidence, entry_for, follow, start_of
from fleet.jobs.adopt.merge import merged
from fleet.jobs.adopt.servers import FoundServer, Unit, find_servers, read_processes, read_units
from fleet.progress import SILENT, Progress
from fleet.service.guard import strongest_guard
from fleet.service.surroundings import look_around
from fleet.service.target import Target
from fleet.window.survey import survey

_MAX_SOURCED = 16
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
    line, pid = server.engine.commandline, server.process.pid
    given = {"engine": server.engine.name, "unit": unit.name, "scope": unit.scope}
    draft = Service.model_validate({**given, "port": _ANY_PORT})
    target = Target(site.host, unit.name, draft, account, strongest_guard(account, draft))
    around = look_around(target)
    facts = around.service
    start = start_of(line, facts)
    files, _ = _read(target, pid, start.arguments[:1])
    sourced = [one.path for one in follow(start, facts, files).sourced if one.path]
    more, sections = _read(target, pid, sourced[:_MAX_SOURCED])
    files |= more

    command = facts.processes.get(pid) or Command(server.process.argv)
    if not command.env:
        # Another account's process hides its environment, where the engine may find settings.
        values = follow(start, facts, files).values
        command = replace(command, env={key: value for key, value in values.items() if value})
    listening = [int(port) for port in sections["ports"].text.split() if port.isdigit()]
    port = line.read(command).port
    if listening and port not in listening:
        port = listening[0] if len(set(listening)) == 1 else port
    if not port:
        return None
    gpus = tuple(gpu.index for gpu in around.production_gpus(None))
    seen = Evidence(
        facts=facts,
        command=command,
        start=start,
        files=files,
        environment_files=list(filter(None, sections["environment-files"].words)),
        outputs=sections["outputs"].words,
        gpus=gpus if gpus or not (around.gpus.gpus or around.gpus.problem) else None,
    )
    return entry_for(line, draft.model_copy(update={"port": port}), seen)


def _read(target: Target, pid: int, paths: Collection[str]) -> tuple[dict[str, str], Sections]:
    sections = target.run("adopt/read.sh", {"SERVER_PID": pid, "FILES": list(paths)}, timeout=120)
    said = {path: sections[f"file {number}"] for number, path in enumerate(paths)}
    return {path: section.text for path, section in said.items() if section.ok}, sections


def _left_out(server: FoundServer) -> LeftOut:
    settings = server.engine.commandline.read(Command(server.process.argv))
    return LeftOut(
        engine=server.engine.name,
        pid=server.process.pid,
        port=settings.port,
        model=settings.model,
        reason=server.why_not or "its port could not be found",
    )
