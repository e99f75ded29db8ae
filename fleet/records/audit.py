"""An audit as it is stored and reported. Sizes are MiB; what is unknown is None."""

from datetime import datetime
from typing import Literal

from fleet.errors import ExitCode
from fleet.values import Document, Task, Value

KIND = "audit"

Severity = Literal["info", "warning", "critical"]
Threshold = Literal["info", "warning", "critical", "never"]
HostState = Literal["ok", "warning", "critical", "unreachable"]
Answer = Literal[
    "ok",
    "ready",
    "unreachable",
    "loading",
    "busy",
    "asleep",
    "wedged",
    "garbled",
    "error",
    "unauthorized",
]
"""`ok`: it gave sound text, vectors or scores. `ready`: it answered, and was given no work."""
LOADED: tuple[Answer, ...] = ("ok", "ready", "busy", "garbled")

RANK = {"ok": 0, "info": 1, "warning": 2, "critical": 3, "unreachable": 4, "never": 5}


class Mark(Value):
    """What makes a finding the same one in the next audit, whatever its figures are then."""

    code: str
    service: str | None = None
    subject: str | None = None


class Finding(Mark):
    severity: Severity
    message: str
    fix: str | None = None
    arm: str | None = None
    """In a pre-flight, the arm that it is about."""

    @property
    def mark(self) -> Mark:
        return Mark(code=self.code, service=self.service, subject=self.subject)


class ModelAudit(Value):
    """One of the models of a router or of Ollama."""

    name: str
    status: str
    """loaded, loading, asleep or unloaded."""
    task: Task | None = None
    answer: Answer | None = None
    context_per_slot: int | None = None
    decode_tps: float | None = None


class ServiceAudit(Value):
    name: str
    engine: str
    state: str | None = None
    """active, starting, stopping, inactive or unknown."""
    answer: Answer | None = None
    """None where it was not asked."""
    can_start: bool | None = None
    """Whether it would start again from what is on disk now."""
    model: str | None = None
    slots: int | None = None
    context_per_slot: int | None = None
    decode_tps: float | None = None
    uptime_s: float | None = None
    restarts: int | None = None
    task: Task | None = None
    """None for a server of many models, unless the inventory names one."""
    models: tuple[ModelAudit, ...] = ()


class GpuAudit(Value):
    index: int
    name: str
    used_mib: float | None = None
    free_mib: float | None = None
    temperature_c: float | None = None
    errors: int | None = None


class HostAudit(Value):
    host: str
    state: HostState
    findings: tuple[Finding, ...] = ()
    """Worst first."""
    silenced: tuple[Finding, ...] = ()
    services: tuple[ServiceAudit, ...] = ()
    gpus: tuple[GpuAudit, ...] = ()
    driver: str | None = None
    other_services: tuple[str, ...] = ()
    """Those that `--service` left out."""


class FindingChange(Mark):
    host: str
    change: Literal["new", "cleared", "silenced"]
    at: datetime | None = None
    """When the audit that saw it began. An earlier audit's was not delivered then."""
    severity: Severity | None = None
    """Of a new finding; `message` likewise."""
    message: str | None = None


class Notification(Value):
    sent: bool
    problem: str | None = None


class Audit(Document):
    run_id: str
    started_at: datetime
    seconds: float
    quick: bool
    fail_on: Threshold
    hosts: tuple[HostAudit, ...]
    """Worst first, then in the order given."""
    changes: tuple[FindingChange, ...] = ()
    """Warnings and worse, since the last audit or, with `notify`, since the last one delivered."""
    notification: Notification | None = None
    """None where there was nothing to send, or nobody to send it to."""

    @property
    def exit_code(self) -> ExitCode:
        severities = (finding.severity for host in self.hosts for finding in host.findings)
        failing = any(RANK[severity] >= RANK[self.fail_on] for severity in severities)
        return ExitCode.NO if failing else ExitCode.DONE
