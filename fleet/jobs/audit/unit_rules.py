"""Findings about a service's unit and its port."""

import shlex
from collections.abc import Iterator

from fleet.jobs.audit.catalog import Found
from fleet.jobs.audit.evidence import Evidence
from fleet.quantities import format_duration

_RECENT_S = 86400


def restarts(seen: Evidence) -> int | None:
    count = seen.facts.unit.get("NRestarts", "")
    return int(count) if count.isdigit() else None


def unit_exists(seen: Evidence) -> bool:
    return not seen.service.unit or seen.facts.unit["LoadState"] == "loaded"


def unit_findings(seen: Evidence, *, in_window: bool) -> Iterator[Found]:
    unit, name = seen.facts.unit, seen.service.unit
    if not unit_exists(seen):
        yield _missing(seen)
        return
    if not in_window:
        yield from _state(seen)
    if not name:
        return
    yield from _at_boot(seen)
    yield from _deaths(seen)
    if unit["NeedDaemonReload"] == "yes":
        yield Found("unit-not-reloaded", f"{name} has changed on disk since systemd read it.")


def port_findings(seen: Evidence) -> Iterator[Found]:
    port = seen.service.port
    if seen.facts.state == "inactive":
        if seen.addresses and not seen.facts.unit["TriggeredBy"]:
            yield Found("port-taken", f"It is down, and something else listens on port {port}.")
        return
    exposed = [address for address in seen.addresses if not address.is_loopback]
    statuses = {reply.status for name, reply in seen.replies.items() if name != "health"}
    keyless = "has_key" not in seen.standing and not seen.settings.has_api_key
    if exposed and keyless and 200 in statuses and not statuses & {401, 403}:
        yield Found("open-port", f"Port {port} is open on {exposed[0]}, and asks for no key.")


def _missing(seen: Evidence) -> Found:
    service, load = seen.service, seen.facts.unit["LoadState"]
    if load:
        return Found("unit-missing", f"The {service.scope} unit {service.unit} is {load}.")
    return Found("unit-missing", f"No {service.scope} manager of systemd answered.")


def _state(seen: Evidence) -> Iterator[Found]:
    state, unit = seen.facts.state, seen.facts.unit
    if state == "unknown":
        yield Found("incomplete", "The host could not tell whether the service runs.")
    elif state in ("inactive", "stopping"):
        detail = f" ({unit['SubState']}, result {unit['Result']})" if seen.service.unit else ""
        yield Found("unit-down", f"It is not running{detail}.")
    elif not seen.facts.pids and state == "starting":
        yield Found("server-loading", "It is starting.")


def _at_boot(seen: Evidence) -> Iterator[Found]:
    unit = seen.facts.unit
    pulled_in = unit["TriggeredBy"] or seen.standing.get("wanted_by")
    state = unit["UnitFileState"]
    if state != "enabled" and (not pulled_in or state in ("enabled-runtime", "transient")):
        yield Found("unit-not-enabled", f"The unit is {state}, so a reboot would leave it down.")
    elif "no_linger" in seen.standing:
        yield Found(
            "unit-not-enabled",
            f"{unit['user']} does not linger, so the unit runs only while they are logged in.",
            "linger",
            f"On the host: `sudo loginctl enable-linger {shlex.quote(unit['user'])}`.",
        )


def _deaths(seen: Evidence) -> Iterator[Found]:
    """The count is the subject, so that one more death is a change."""
    if (count := restarts(seen)) and (seen.uptime or 0) < _RECENT_S:
        last = "" if seen.uptime is None else f", last {format_duration(seen.uptime)} ago"
        yield Found("restarts", f"systemd has restarted it {_times(count)}{last}.", str(count))
    kills = int(seen.standing.get("oom_kills") or 0) or int(seen.facts.unit["Result"] == "oom-kill")
    if kills:
        yield Found("oom-kill", f"The kernel has killed it for memory {_times(kills)}.", str(kills))


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
