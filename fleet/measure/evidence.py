"""The files and events that a window keeps for one arm. Arm 0 is production."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from fleet.engines import Engine
from fleet.engines.api import Api
from fleet.engines.bootlog import BootLog, LogReader
from fleet.engines.flags import uses
from fleet.host.command import Command
from fleet.host.exchange import Replies, Reply
from fleet.records.census import Arm
from fleet.service.http import read_replies
from fleet.service.launch import parse_launch, portable
from fleet.window.handle import Event, Window

_CREDENTIALS = re.compile(r"(?<=/credentials/)[^/]+")


@dataclass(frozen=True)
class Ending:
    kind: str
    """served, died, hung, slow-fill, boot-timeout, flood, budget or disk-full."""
    status: int | None = None
    oom_kills: int = 0
    """How many processes the kernel killed for memory while the arm ran."""


@dataclass(frozen=True)
class ArmEvidence:
    files: Mapping[str, str]
    events: Mapping[str, Event]
    """By phase: boot, ready, fill, end."""

    @property
    def ending(self) -> Ending | None:
        """None where the window ended before the arm did."""
        if "end" not in self.events:
            return None
        kind, status, kills = [*self.events["end"].detail.split()[2:], "-", "0"][:3]
        return Ending(
            kind, int(status) if status.isdigit() else None, int(kills) if kills.isdigit() else 0
        )

    @property
    def probes_s(self) -> dict[str, float]:
        """Each lasts until the next begins."""
        begun = [(event.at, phase) for phase, event in self.events.items() if "probe-" in phase]
        spans = pairwise(sorted(begun))
        return {name.removeprefix("probe-"): round(end - at, 2) for (at, name), (end, _) in spans}

    @property
    def skipped_probes(self) -> list[str]:
        """The probes that it was not given, because it could no longer win."""
        return [phase.removeprefix("spared-") for phase in self.events if "spared-" in phase]

    @property
    def replies(self) -> dict[str, Reply]:
        return read_replies(self.files)

    @property
    def argv(self) -> tuple[str, ...]:
        """The server's, as its process had it. Empty where it was not seen."""
        lines = self.files.get("argv", "").split("\n")[:-1]
        return tuple(re.sub(r"\\(.)", lambda m: "\n" if m[1] == "n" else m[1], w) for w in lines)

    @property
    def logs(self) -> list[str]:
        return [self.files[name] for name in ("console.log", "server.log") if self.files.get(name)]

    def boot(self, reader: LogReader, api: Api) -> BootLog:
        """One boot may be in both logs, or its start in one and its death in the other."""
        logs = [api.own_log(text) for text in reversed(self.logs)]
        boots = [reader.read(text) for text in logs]
        if len(boots) == 2 and all(boot.ledger.model_mib for boot in boots):
            return next((boot for boot in boots if boot.error), boots[0])
        return reader.read("\n".join(logs))


def evidence_by_arm(window: Window, files: Mapping[str, str]) -> dict[str, ArmEvidence]:
    """By the arm's number as text; `after` is production once it was restored."""
    own: dict[str, dict[str, str]] = {}
    for path, text in files.items():
        if path.startswith("evidence/"):
            _, arm, name = path.split("/", 2)
            own.setdefault(arm, {})[name] = text
    if "production.log" in files:
        own.setdefault("0", {})["server.log"] = files["production.log"]
    events: dict[str, dict[str, Event]] = {}
    for event in window.events:
        if event.kind == "arm":
            arm, phase, *_ = event.detail.split()
            if phase == "boot":
                # An arm that gave way to a user is booted again, and only its last run counts.
                events.pop(arm, None)
            events.setdefault(arm, {})[phase] = event
    return {arm: ArmEvidence(own.get(arm, {}), events.get(arm, {})) for arm in own.keys() | events}


def beside_others(api: Api, arm: Arm, production: Replies, own: Replies) -> Arm:
    """Add a warning if the server unloaded other models to make room for this arm's."""
    before, now = api.models(production, 0) or (), api.models(own, 0) or ()
    had = {model.name for model in before if model.resident}
    if lost := ", ".join(model.name for model in now if model.name in had and not model.resident):
        warning = f"it unloaded {lost}, which production holds beside it"
        return arm.model_copy(update={"warnings": (*arm.warnings, warning)})
    return arm


def as_it_ran(engine: Engine, arm: Arm, argv: tuple[str, ...]) -> Arm:
    """Record the arm's real command if it differs: a script may pick its flags at run time."""

    def flags(words: tuple[str, ...]) -> list[tuple[str, str | None]]:
        # An arm's credentials are in a folder of its own name, and an interpreter is no flag.
        launch = parse_launch(engine, Command(tuple(_CREDENTIALS.sub("", w) for w in words)))
        own = launch.argv[launch.argv.index(launch.program) :] if launch else ()
        return list(uses(portable(engine, own)))

    if not flags(argv) or not flags(arm.argv) or flags(argv) == flags(arm.argv):
        return arm
    warning = "it ran with other flags than pre-flight saw"
    return arm.model_copy(update={"argv": argv, "warnings": (*arm.warnings, warning)})
