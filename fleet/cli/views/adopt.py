"""What `adopt` found, as text."""

import shlex
from collections.abc import Iterator

from rich.console import Group, RenderableType

from fleet.cli.output import plain, verbatim
from fleet.inventory.editor import service_yaml
from fleet.jobs.adopt.document import Adopted, Adoption


def adoption_view(adoption: Adoption) -> RenderableType:
    return Group(*_parts(adoption))


def _parts(adoption: Adoption) -> Iterator[RenderableType]:
    for service in adoption.services:
        entry = service_yaml(adoption.host, service.name, service.entry, ssh=adoption.ssh)
        yield verbatim(entry)
        yield from (plain(f"Not worked out: {text}", "yellow") for text in service.unknown)
        yield from (plain(f"Left as it is: {text}", "yellow") for text in service.differences)
        yield plain(_outcome(adoption, service) + "\n", "bold")
    for server in adoption.left_out:
        port = f"port {server.port}" if server.port else None
        details = (f"pid {server.pid}", port, server.model)
        what = f"{server.engine} ({', '.join(filter(None, details))})"
        yield plain(f"Left out {what}: {server.reason}.", "yellow")
    if adoption.left_out:
        yield plain("An entry with `start`, `stop` and `is_active` commands can describe it.")
    if adoption.services:
        yield plain(f"Next: fleet audit --host {shlex.quote(adoption.host)}")
    elif not adoption.left_out:
        yield plain(f"No llama.cpp, vLLM, ATOM or apr server is running on {adoption.host}.")


def _outcome(adoption: Adoption, service: Adopted) -> str:
    if service.change == "unchanged":
        return f"{service.name} is already in {adoption.inventory}."
    verb = service.change if adoption.written else f"would be {service.change}"
    return f"{service.name}: {verb} in {adoption.inventory}."
