"""From the sections of templates/service/state.sh to a ServiceState."""

import ipaddress
import posixpath
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import cast

from fleet.engines import engine_named
from fleet.host.command import Command, Config, parse_variables
from fleet.host.exchange import Reply
from fleet.host.scripts import Section, Sections
from fleet.inventory.schema import Service
from fleet.service.containers.facts import read_facts
from fleet.service.definition import Definition
from fleet.service.file_times import read_file_times
from fleet.service.host_facts import HostFacts, read_free_space
from fleet.service.http import read_reply
from fleet.service.runtimes import runtime_of
from fleet.service.state import Activity, Address, Effort, ServiceProcess, ServiceState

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


def read_state(
    service: Service, host: HostFacts, sections: Sections, number: int = 0
) -> ServiceState | None:
    """None where the time ran out before even the service's state and processes were known."""
    prefix = f"service {number} "
    given = {n.removeprefix(prefix): s for n, s in sections.items() if n.startswith(prefix)}
    if "ages" not in given:
        return None
    own = defaultdict(lambda: Section(1, b""), given)
    about, (now, ticks) = own["about"].fields, own["ages"].text.split()[:2]
    addresses = re.findall(r"(?m)^(?:[0-9A-F]{8}|[0-9A-F]{32})$", own["listening"].text)
    state = ServiceState(
        service=service,
        activity=cast("Activity", own["state"].text.strip()),
        definition=Definition(
            words=tuple(own["words"].words),
            environment=parse_variables(own["environment"].words),
            folder=about["folder"],
            env_file=service.env_file and posixpath.join(about["folder"], service.env_file),
            env_file_var=service.env_file_var,
            sourced="sourced" in about,
            environment_files=tuple(own["environment-files"].words),
        ),
        host=host,
        user=about["user"],
        values=parse_variables(own["values"].words),
        environment_files=tuple(own["environment-files"].words),
        configuration=about["configuration"],
        container=read_facts(own["container"]),
        details=own["details"].fields,
        obstacles=tuple(own["obstacles"].text.splitlines()),
        file_problems=tuple(_file_problems(service, own["script"], own["env-file"])),
        starts_a_script="starts_a_script" in about,
        unseen=about["unseen"],
        same_rights="same_rights" in about,
        as_root=bool(about["as_root"]),
        dependents=tuple(own["dependents"].text.split()),
        pids=tuple(own["pids"].numbers),
        processes=dict(_processes(own)),
        config=_config(service, own["config"]),
        clock=(float(now), int(ticks)),
        free_space=read_free_space(own["disk"]),
        boot_log=given["log"].text if "log" in given else None,
        addresses=tuple(map(_address, addresses)),
        url=own["url"].text.strip() or None,
        has_key=bool(about["has_key"]),
        complete="end" in given,
    )
    state = with_replies(state, given)
    state = runtime_of(state.service).described(state)
    started = None if state.uptime is None else state.clock[0] - state.uptime
    return replace(state, files=read_file_times(started, own["times"], own["maps"]))


def with_replies(state: ServiceState, sections: Sections) -> ServiceState:
    """With what templates/service/server.sh printed, beside what the state has already."""

    def named(prefix: str) -> dict[str, Section]:
        return {n.removeprefix(prefix): s for n, s in sections.items() if n.startswith(prefix)}

    def replies(prefix: str) -> dict[str, Reply]:
        return {n: read_reply(s.words[1]) or Reply(0, "") for n, s in named(prefix).items()}

    patience = {name: float(said.words[0]) for name, said in named("reply ").items()}
    effort = {
        name: Effort(said.numbers[0] / 100 / patience[name], said.numbers[1])
        for name, said in named("effort ").items()
        if len(said.numbers) == 2
    }
    return replace(
        state,
        replies={**state.replies, **replies("reply ")},
        keyless={**state.keyless, **replies("keyless reply ")},
        patience={**state.patience, **patience},
        effort={**state.effort, **effort},
    )


def _processes(own: Sections) -> Iterator[tuple[int, ServiceProcess]]:
    for pid, ticks, kib in re.findall(r"(?m)^(\d+) (\d+) ?(\d*)$", own["ages"].text):
        if command := read_command(own[f"process {pid}"]):
            program = own[f"program {pid}"]
            same = program.text.strip() == "same" if program.ok else None
            outputs = tuple(own[f"outputs {pid}"].words)
            yield int(pid), ServiceProcess(command, int(ticks), int(kib or 0) / 1024, same, outputs)


def _config(service: Service, section: Section) -> Config | None:
    file = engine_named(service.engine).commandline.config_file
    return file.read(section.words[0]) if file and section.data else None


def read_command(section: Section) -> Command | None:
    """From `print_command`: the folder, the number of arguments, those, and the environment."""
    words = section.words
    if not section.ok or len(words) < 3 or not words[1].isdigit():
        return None
    end = 2 + int(words[1])
    return Command(tuple(words[2:end]), parse_variables(words[end:]), words[0] or None)


def _file_problems(service: Service, script: Section, env_file: Section) -> Iterable[str]:
    if service.script and not script.ok:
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


def _address(word: str) -> Address:
    parts = [int(word[start : start + 8], 16) for start in range(0, len(word), 8)]
    address = ipaddress.ip_address(struct.pack(f"<{len(parts)}I", *parts))
    return getattr(address, "ipv4_mapped", None) or address
