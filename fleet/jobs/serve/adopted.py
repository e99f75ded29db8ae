"""The engines that a host's adopted services already run."""

import posixpath
from collections.abc import Collection
from contextlib import suppress

from fleet.errors import Refused
from fleet.host.access import Site
from fleet.service.capture import with_next_launch
from fleet.service.inspect import Depth, inspect
from fleet.service.served import served_name
from fleet.service.state import ServiceState
from fleet.window.survey import find_target


def adopted_engines(site: Site, known: Collection[str]) -> dict[str, tuple[str, str]]:
    """For each engine that is not `known`, the KIND and PLACE of templates/serve/look.sh."""
    found: dict[str, tuple[str, str]] = {}
    for name, service in site.entry.services.items():
        if service.engine in (*known, *found) or served_name(service):
            continue
        with suppress(Refused):
            target, _ = find_target(site.host, name, service)
            state = inspect(target, Depth())
            if place := _place(state if state.running else with_next_launch(target, state)):
                found[service.engine] = place
    return found


def _place(state: ServiceState) -> tuple[str, str] | None:
    if (launch := state.running or state.next.launch) is None:
        return None
    if launch.container:
        return "image", launch.container.image
    program = launch.program if posixpath.isabs(launch.program) else launch.argv[0]
    if "/" not in program:
        return "search", launch.command.env.get("PATH", "")
    if posixpath.basename(program).startswith("python"):
        return "search", posixpath.dirname(state.located(program))
    return "binary", state.located(program)
