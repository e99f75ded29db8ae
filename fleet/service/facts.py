"""A service as it is configured and as it runs, from templates/lib/facts.sh."""

import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, cast

from fleet.host.command import Command
from fleet.host.scripts import Section, Sections, Setting
from fleet.inventory.schema import Service

State = Literal["active", "starting", "stopping", "inactive", "unknown"]

_FAULTS = {
    "utf-16": "the file is UTF-16, which bash cannot read",
    "bom": "it begins with a byte order mark, which bash takes for a command",
    "crlf": "it ends in CRLF, so bash keeps a carriage return in the value",
    "command not found": "bash runs part of it as a command; look for a space by = or in a value",
    "No such file": "bash looks for a file or a command that is not there",
    "syntax error": "bash cannot parse it",
    "unexpected EOF": "a quote is never closed",
    "not a valid identifier": "bash finds no variable's name there; look for a space by =",
}


@dataclass(frozen=True)
class ServiceFacts:
    """Secrets are already redacted."""

    state: State
    unit: Mapping[str, str]
    """Some of systemd's properties; and `user`, `uid`, `folder`, `sourced`, `environment_files`."""
    values: Mapping[str, str]
    """The variables that the service has once its env file is read."""
    exec_start: tuple[str, ...]
    """With variables still unexpanded."""
    file_problems: tuple[str, ...]
    """Why the script or the env file cannot be read, or would be misread."""
    names_read: frozenset[str]
    """The variables that its command, script and env file refer to; also a few programs."""
    configuration: str
    """A digest of the unit, the script and the env files."""
    dependents: tuple[str, ...]
    pids: tuple[int, ...]
    processes: Mapping[int, Command]
    """Another account's process shows no environment and no folder."""
    log: str | None

    @property
    def folder(self) -> str:
        return self.unit["folder"]

    def server(self, recognises: Callable[[Sequence[str]], bool]) -> Command | None:
        return next((c for c in self.processes.values() if recognises(c.argv)), None)


def service_settings(service: Service, log: str | None = None) -> dict[str, Setting]:
    """What the scripts under templates/lib need to know."""
    return {
        "UNIT": service.unit,
        "SCOPE": service.scope,
        "START": service.start,
        "STOP": service.stop,
        "IS_ACTIVE": service.is_active,
        "SCRIPT": service.script,
        "ENV_FILE": service.env_file,
        "ENV_FILE_VAR": service.env_file_var,
        "PORT": service.port,
        "PRODUCTION_LOG": log or service.log,
    }


def read_service(service: Service, sections: Sections, prefix: str = "") -> ServiceFacts:
    """From the sections of `report_service PREFIX`."""
    own = {n.removeprefix(prefix): s for n, s in sections.items() if n.startswith(prefix)}
    unit, values = own["unit"].fields, variables(own["values"].words)
    log = service.log or values.get(service.keys.log)
    processes = {
        int(name.split()[1]): command
        for name, section in own.items()
        if name.startswith("process ") and (command := read_command(section))
    }
    return ServiceFacts(
        state=cast("State", own["state"].text.strip()),
        unit=unit,
        values=values,
        exec_start=tuple(own["exec-start"].words),
        file_problems=tuple(_file_problems(service, own["script"], own["env-file"])),
        names_read=frozenset(own["script"].text.split()),
        configuration=own["configuration"].text.strip(),
        dependents=tuple(own["dependents"].text.split()),
        pids=tuple(int(word) for word in own["pids"].text.split() if word.isdigit()),
        processes=processes,
        log=posixpath.join(unit["folder"], log) if log and not log.startswith("/dev/") else None,
    )


def read_command(section: Section) -> Command | None:
    """From `print_command`: the folder, the number of arguments, those, and the environment."""
    words = section.words
    if not section.ok or len(words) < 3 or not words[1].isdigit():
        return None
    end = 2 + int(words[1])
    return Command(tuple(words[2:end]), variables(words[end:]), words[0] or None)


def variables(entries: Iterable[str]) -> dict[str, str]:
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def _file_problems(service: Service, script: Section, env_file: Section) -> Iterable[str]:
    if not script.ok:
        yield f"The script {service.script} is missing or cannot be read."
    if not env_file.ok:
        yield f"The env file {service.env_file} is missing or cannot be read."
        return
    faults: dict[str, str] = {}
    for line in env_file.text.splitlines():
        number, _, kind = line.partition(" ")
        if kind in _FAULTS:
            faults.setdefault(number, kind)
        if kind in ("crlf", "utf-16"):
            # Every later complaint follows from this one.
            break
    for number, kind in list(faults.items())[:5]:
        yield f"{service.env_file}:{number}: {_FAULTS[kind]}."
