"""What logs, restart, start, `stop --keep` and services report."""

from typing import Literal

from fleet.errors import ExitCode
from fleet.records.window import Guard, Requests, Restore
from fleet.values import Document, Value

Action = Literal["restart", "start", "stop"]


class Operation(Document):
    action: Action
    host: str
    service: str
    outcome: Literal["planned", "unchanged", "restarted", "started", "stopped", "failed"]
    guard: Guard
    run_id: str | None = None
    """Of the window, where one was opened."""
    downtime_s: float | None = None
    requests: Requests = Requests()
    restore: Restore | None = None
    """What showed that it serves, or why nothing did."""
    failure: str | None = None
    warnings: tuple[str, ...] = ()

    @property
    def exit_code(self) -> ExitCode:
        if self.restore and self.restore.repair:
            return ExitCode.NOT_RESTORED
        return ExitCode.NO if self.outcome == "failed" else ExitCode.DONE


class LogLines(Document):
    host: str
    service: str
    source: str
    """A file's path, `journal` or `container`."""
    lines: tuple[str, ...]


class ServiceRow(Value):
    """What is unknown is None."""

    host: str
    service: str
    engine: str
    rank: int | None = None
    """A model that spans hosts has a row for each."""
    state: str | None = None
    version: str | None = None
    """Of the build that runs; for a service that is down, of the one that would start."""
    image: str | None = None
    model: str | None = None
    slots: int | None = None
    context_per_slot: int | None = None
    kv_type: str | None = None
    gpus: tuple[int, ...] | None = None
    cards: tuple[str, ...] | None = None
    """The name of each."""
    driver: str | None = None
    problem: str | None = None
    """Why the host said nothing of it."""


class ServiceTable(Document):
    services: tuple[ServiceRow, ...]

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.NO if any(row.problem for row in self.services) else ExitCode.DONE
