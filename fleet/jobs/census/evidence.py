"""The files and events that a window keeps for one arm. Arm 0 is production."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleet.engines.bootlog import BootLog, LogReader
from fleet.host.exchange import Reply
from fleet.service.http import read_replies
from fleet.window.handle import Event, Window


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
    def replies(self) -> dict[str, Reply]:
        return read_replies(self.files)

    @property
    def logs(self) -> list[str]:
        return [self.files[name] for name in ("console.log", "server.log") if self.files.get(name)]

    def boot(self, reader: LogReader) -> BootLog:
        """One boot may be in both logs, or its start in one and its death in the other."""
        boots = [reader.read(text) for text in reversed(self.logs)]
        if len(boots) == 2 and all(boot.ledger.model_mib for boot in boots):
            return next((boot for boot in boots if boot.error), boots[0])
        return reader.read("\n".join(reversed(self.logs)))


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
            events.setdefault(arm, {})[phase] = event
    return {arm: ArmEvidence(own.get(arm, {}), events.get(arm, {})) for arm in own.keys() | events}
