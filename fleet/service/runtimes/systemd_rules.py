"""Findings about a unit."""

import re
from collections.abc import Iterator

from fleet.quantities import format_duration
from fleet.records.audit import Finding
from fleet.service.findings import caution, found, not_lingering, refusal
from fleet.service.runtimes.base import HostAccess
from fleet.service.state import ServiceState

_A_DAY_S = 86400
_UNIT_S = {"us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": _A_DAY_S}
_NO_PROGRAM = 203
_PROBLEMS = {
    "gone": "does not exist",
    "not-executable": "is not executable",
    "unmet": "is not met, so systemd would not start it",
}
_STEPS = {
    200: "enter its WorkingDirectory=",
    208: "open its StandardInput=",
    209: "open its StandardOutput=",
    210: "enter its RootDirectory=",
    216: "find its Group= or SupplementaryGroups=",
    217: "find its User=",
    222: "open its StandardError=",
    226: "set up its mounts: a path in ReadWritePaths=, BindPaths= or the like may be gone",
    243: "load its credentials",
}
"""By the exit status that systemd.exec(5) gives each step of a start."""
_ONLY_FROM_SYSTEMD = {
    **dict.fromkeys(("RootDirectory", "RootImage", "TemporaryFileSystem"), ("",)),
    **dict.fromkeys(("BindPaths", "BindReadOnlyPaths"), ("",)),
    **dict.fromkeys(
        ("LoadCredential", "LoadCredentialEncrypted", "SetCredential", "SetCredentialEncrypted"),
        ("CREDENTIALS_DIRECTORY", "/credentials/"),
    ),
    "RuntimeDirectory": ("RUNTIME_DIRECTORY", "/run/"),
    "DynamicUser": ("STATE_DIRECTORY", "CACHE_DIRECTORY", "LOGS_DIRECTORY", "/var/"),
}
"""Each with the words by which a command or a script shows that it relies on the setting."""


def missing(state: ServiceState) -> Finding | None:
    service, load = state.service, state.details.get("LoadState")
    if load == "loaded":
        return None
    if load:
        return found("unit-missing", f"The {service.scope} unit {service.unit} is {load}.")
    return found("unit-missing", f"No {service.scope} manager of systemd answered.")


def restarts(state: ServiceState) -> int | None:
    count = state.details.get("NRestarts", "")
    return int(count) if count.isdigit() else None


def seconds(span: str) -> float:
    """As `systemctl show` prints one. Zero for `infinity`."""
    parts = re.findall(r"([\d.]+)(us|ms|s|min|h|d)\b", span)
    return sum(float(number) * _UNIT_S[unit] for number, unit in parts)


def longest_stop_s(state: ServiceState) -> float:
    """Each stop command gets the whole timeout, and then the signal does."""
    limit = seconds(state.details.get("TimeoutStopUSec", "")) or _A_DAY_S
    return limit * (1 + int(state.details.get("stop_commands") or 0))


def why_slow_to_stop(state: ServiceState) -> str | None:
    if int(state.details.get("stop_commands") or 0):
        return "its unit runs a command to stop it"
    return "it ignores the signal that stops it" if state.details.get("ignores_stop") else None


def findings(state: ServiceState) -> Iterator[Finding]:
    yield from _obstacles(state)
    yield from _at_boot(state)
    yield from _deaths(state)
    if state.details["NeedDaemonReload"] == "yes":
        name = state.service.unit
        yield found("unit-not-reloaded", f"{name} has changed on disk since systemd read it.")


def window_findings(state: ServiceState) -> Iterator[Finding]:
    unit = state.details
    if "yes" in (unit.get("RefuseManualStart"), unit.get("RefuseManualStop")):
        yield refusal("no-rights", f"{state.service.unit} refuses a manual start or stop.")
    if state.active and _outlives_its_unit(state):
        yield refusal(
            "kill-mode",
            f"With KillMode={unit['KillMode']}, a stop of the unit would leave the server running.",
            "Start the server with `exec`, or take KillMode= out of the unit.",
        )
    if jobs := unit.get("interrupted"):
        yield caution(
            "dependents", f"Stopping production ends {jobs}, which will not be run again."
        )
    if trigger := unit["TriggeredBy"]:
        yield caution("trigger", f"{trigger} may start production, which would end the window.")


def outside_the_unit(target: HostAccess, state: ServiceState) -> Iterator[Finding]:
    """For arms that are plain processes of the operator's."""
    definition, settings = state.definition, state.details["settings"].split()
    code = " ".join((*definition.words, *definition.command.argv, *definition.files.values()))
    for setting in settings:
        if any(sign in code for sign in _ONLY_FROM_SYSTEMD.get(setting, ())):
            yield refusal(
                "weak-guard",
                f"An arm needs what {setting}= gives production, and the {target.guard} guard "
                "cannot give it that.",
                "Use an account that can have the system guard.",
            )
            return
    account = target.account
    if account.uid and state.user != account.user:
        message = (
            f"Arms will run as {account.user}. To run as {state.user} they need the system guard."
        )
        yield caution("weak-guard", message)


def _outlives_its_unit(state: ServiceState) -> bool:
    """A stop command, or a script that catches the signal, may end it all the same."""
    unit = state.details
    if unit.get("KillMode") not in ("process", "none") or "ExecStop" in unit["settings"].split():
        return False
    signalled = unit["MainPID"] == str(state.pid) or unit.get("catches_stop")
    return unit["KillMode"] == "none" or not (signalled or state.pid is None)


def _obstacles(state: ServiceState) -> Iterator[Finding]:
    if state.details.get("Transient") == "yes":
        message = "It is a transient unit, which is gone once it has stopped."
        yield found("cannot-start", message, "transient", "Write a unit file for it.")
    seen = [line.partition(" ")[::2] for line in state.obstacles]
    for kind, what in seen:
        if kind == "unknown":
            yield found("unchecked", f"This systemd cannot say whether its {what} is met.")
        elif kind != "copy":
            problem = _PROBLEMS[kind]
            yield found("cannot-start", f"Its {what.replace('=', '= ', 1)} {problem}.", what)
        elif len(seen) == 1 and (why := _why_not(dict(p.split("=", 1) for p in what.split()))):
            yield found("cannot-start", f"systemd could not {why}.")


def _why_not(copy: dict[str, str]) -> str | None:
    """From the properties of a copy that did not start. None where that proves nothing."""
    status = int(copy.get("ExecMainStatus") or 0)
    if copy.get("LoadState") in ("bad-setting", "error"):
        return "load the unit as it is on disk"
    if copy.get("LoadState") != "loaded" or status == _NO_PROGRAM:
        return None
    if copy.get("Result") == "resources":
        return "gather what it needs, such as an EnvironmentFile="
    if copy.get("Result") == "exit-code" and status >= min(_STEPS):
        return _STEPS.get(status, f"set up its process (status {status} in systemd.exec)")
    if copy.get("Result") in ("exit-code", "exec-condition"):
        return "pass its ExecStartPre= or ExecCondition= checks"
    return None


def _at_boot(state: ServiceState) -> Iterator[Finding]:
    unit = state.details
    pulled_in = unit["TriggeredBy"] or unit.get("WantedBy") or unit.get("RequiredBy")
    enabled = unit["UnitFileState"]
    if enabled != "enabled" and (not pulled_in or enabled in ("enabled-runtime", "transient")):
        message = f"The unit is {enabled}, not enabled, so a reboot would leave it down."
        yield found("unit-not-enabled", message)
    elif "no_linger" in unit:
        yield not_lingering(state.user, "unit")


def _deaths(state: ServiceState) -> Iterator[Finding]:
    """The count is the subject, so that one more death is a change."""
    unit = state.details
    if (count := restarts(state)) and (state.uptime or 0) < _A_DAY_S:
        last = "" if state.uptime is None else f", last {format_duration(state.uptime)} ago"
        yield found("restarts", f"systemd has restarted it {_times(count)}{last}.", str(count))
    if kills := int(unit.get("oom_kills") or 0) or int(unit["Result"] == "oom-kill"):
        yield found("oom-kill", f"The kernel has killed it for memory {_times(kills)}.", str(kills))


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
