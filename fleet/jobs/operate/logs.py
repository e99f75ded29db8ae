"""A service's log, from wherever it really writes."""

import re
from collections.abc import Iterator, Mapping, Sequence

from fleet.errors import BadInput, FleetError, Refused
from fleet.host.access import Site
from fleet.host.together import on_each
from fleet.inventory.schema import Service
from fleet.records.operations import LogLines
from fleet.rendering import Setting
from fleet.service.capture import with_files
from fleet.service.inspect import Depth, inspect, with_target
from fleet.service.runtimes import runtime_of
from fleet.service.served import worker_service
from fleet.values import updated
from fleet.window.survey import find_target

MOST_LINES = 100_000

_CURSOR = re.compile(r"(?m)^-- cursor: (\S+)\n*\Z")


def read_logs(site: Site, name: str | None, lines: int, *, follow: bool) -> Iterator[LogLines]:
    """The last lines. To `follow` is to go on with the new ones, of which there may be none."""
    if lines > MOST_LINES:
        raise BadInput(f"--lines: The limit is {MOST_LINES:,}.")
    name, service = site.service(name)
    if not service.workers:
        yield from _read(site, name, service, lines, follow=follow)
        return
    with site.others(service.workers) as workers:
        logs = {site.name: _read(site, name, service, lines, follow=follow)}
        for each in workers:
            logs[each.name] = _read(each, name, worker_service(service), lines, follow=follow)
        yield from _of_ranks([site, *workers], logs, follow=follow)


def _of_ranks(
    sites: Sequence[Site], logs: Mapping[str, Iterator[LogLines]], *, follow: bool
) -> Iterator[LogLines]:
    """Each line begins with its host. One that cannot be read is told of once."""
    while sites:
        batches = list(zip(sites, on_each(sites, lambda s: next(logs[s.name])), strict=True))
        read = [batch for _, batch in batches if isinstance(batch, LogLines)]
        if not read:
            raise next(error for _, error in batches if isinstance(error, FleetError))
        lines = [
            f"[{site.name}] {line}"
            for site, batch in batches
            for line in (batch.lines if isinstance(batch, LogLines) else [batch.message])
        ]
        yield updated(read[0], lines=tuple(lines))
        sites = [site for site, batch in batches if follow and isinstance(batch, LogLines)]


def _read(
    site: Site, name: str, service: Service, lines: int, *, follow: bool
) -> Iterator[LogLines]:
    target, _ = find_target(site.host, name, service)
    state = inspect(target, Depth())
    if missing := state.status.missing:
        raise Refused(missing.message, "Check its entry in the inventory.")
    target = with_target(target, with_files(target, state) if state.definition.words else state)
    started = 0 if state.uptime is None else int(state.clock[0] - state.uptime)
    settings: dict[str, Setting] = {"LINES": lines, "STARTED": started, "FOLLOW": follow}
    settings |= {"CURSOR": None, "WAIT": False}
    while True:
        said = target.run("service/logs.sh", settings, timeout=120)
        source = (
            said["file"].text.strip()
            if "file" in said
            else runtime_of(state.service).keeps_output_in
        )
        if source is None:
            raise Refused(
                f"Nothing shows where {name} on {site.name} writes its log.",
                "Name the file as `log` in the inventory.",
            )
        if not said["log"].ok:
            raise Refused(f"{target.account.user} cannot read {source} on {site.name}.")
        text = said["log"].text
        if cursor := _CURSOR.search(text):
            text, settings["CURSOR"] = text[: cursor.start()], cursor[1]
        found = text.removesuffix("\n").split("\n") if text.strip() else []
        yield LogLines(host=site.name, service=name, source=source, lines=tuple(found))
        if not follow:
            return
        settings["WAIT"] = True
