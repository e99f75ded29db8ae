"""The service's own command with changes, and the command that this comes to on the host."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fleet.host.command import Command
from fleet.host.scripts import Section, Setting
from fleet.service.facts import read_command
from fleet.service.target import Target

_NO_ISOLATION = 3
_CAPTURE_S = 45


@dataclass(frozen=True)
class LaunchEdits:
    """With no changes, it is production as it would start now."""

    variables: Mapping[str, str] = field(default_factory=dict)
    log_key: str | None = None
    """The variable that is pointed at a private log."""
    binary: str | None = None
    """Replaces the first word of a command that starts the server itself."""
    wrapper: int = 0
    """How many words, such as taskset's, come before that one."""
    drop: Mapping[str, int] = field(default_factory=dict)
    """Flags to take out, each with the most values that it has."""
    add: tuple[str, ...] = ()
    after: Mapping[str, str] = field(default_factory=dict)
    """Words whose following value is replaced."""
    cover: tuple[str, ...] = ()
    """The programs that a script may start as the server. A capture stands in for them."""


@dataclass(frozen=True)
class Captured:
    command: Command | None
    why_not: str = ""
    isolated: bool = True
    """False where the host cannot run the script harmlessly, so that it was not run at all."""


def launch_settings(launches: Sequence[LaunchEdits], first: int = 0) -> dict[str, Setting]:
    settings: dict[str, Setting] = {}
    for number, launch in enumerate(launches, first):
        parts: dict[str, Setting] = {
            "VARIABLES": [f"{name}={value}" for name, value in launch.variables.items()],
            "LOG_KEY": launch.log_key,
            "BINARY": launch.binary,
            "WRAPPER": launch.wrapper,
            "DROP": [str(word) for pair in launch.drop.items() for word in pair],
            "ADD": launch.add,
            "AFTER": [word for pair in launch.after.items() for word in pair],
            "COVER": launch.cover,
        }
        settings |= {f"LAUNCH_{number}_{name}": value for name, value in parts.items()}
    return settings


def capture(target: Target, launches: Sequence[LaunchEdits], *, direct: bool) -> list[Captured]:
    """`direct`: the unit starts the server itself, so there is no script to run."""
    if not launches:
        return []
    settings = {**launch_settings(launches), "LAUNCHES": len(launches), "DIRECT": direct}
    sections = target.run("service/launches.sh", settings, timeout=60 + _CAPTURE_S * len(launches))
    return [read_capture(sections[f"launch {number}"]) for number in range(len(launches))]


def read_capture(section: Section) -> Captured:
    """From `report_launch`."""
    if command := read_command(section):
        return Captured(command)
    return Captured(None, " ".join(section.text.split()), section.status != _NO_ISOLATION)
