"""Findings about whether a service runs, and about its port."""

from collections.abc import Iterator

from fleet.records.audit import Finding
from fleet.service.findings import found
from fleet.service.questions import PROXY, open_paths
from fleet.service.runtimes import runtime_of
from fleet.service.state import ServiceState


def service_findings(state: ServiceState, *, in_window: bool = False) -> Iterator[Finding]:
    if missing := state.status.missing:
        yield missing
        return
    if not in_window:
        yield from _activity(state)
        yield from _port(state)
    yield from runtime_of(state.service).findings(state)


def _activity(state: ServiceState) -> Iterator[Finding]:
    if state.activity == "unknown":
        yield found("incomplete", "The host could not tell whether the service runs.")
    elif state.activity in ("inactive", "stopping"):
        yield found("unit-down", f"It is not running{state.status.why_down}.")
    elif not state.pids and state.activity == "starting":
        yield found("server-loading", "It is starting.")


def _port(state: ServiceState) -> Iterator[Finding]:
    port = state.service.port
    if state.activity == "inactive":
        if state.addresses and not state.status.starts_on_demand:
            yield found("port-taken", f"It is down, and something else listens on port {port}.")
        return
    exposed = [address for address in state.addresses if not address.is_loopback]
    statuses = {reply.status for name, reply in state.replies.items() if name != "health"}
    keyless = not state.has_key and not state.settings.has_api_key
    if exposed and keyless and 200 in statuses and not statuses & {401, 403}:
        yield found("open-port", f"Port {port} is open on {exposed[0]}, and asks for no key.")
    elif exposed and (paths := " and ".join(open_paths(state.keyless))):
        message = f"Port {port} is open on {exposed[0]}, and answers {paths} without its key."
        yield found("open-port", message, paths, PROXY)
