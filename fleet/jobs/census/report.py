"""What pre-flight found, as it is reported."""

from fleet.errors import ExitCode, Refused
from fleet.records.audit import Finding
from fleet.records.census import Dropped
from fleet.records.identity import Identity
from fleet.records.plan import Predicted
from fleet.records.shape import Shape
from fleet.records.window import Guard
from fleet.values import Document, Value


class CheckedArm(Value):
    name: str
    ok: bool
    generated: bool = False
    overrides: dict[str, str] = {}
    argv: tuple[str, ...] = ()
    gate: str = "none"
    """`parsed`: the binary parsed this argv. `help`: only the flags' names were checked."""
    requested: Shape = Shape()
    predicted: Predicted | None = None
    identity: Identity = Identity()
    warnings: tuple[str, ...] = ()


class Preflight(Document):
    host: str
    service: str | None = None
    ok: bool
    """A census could go ahead."""
    guard: Guard | None = None
    problems: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    arms: tuple[CheckedArm, ...] = ()
    dropped: tuple[Dropped, ...] = ()
    expected_downtime_s: float | None = None
    earlier_runs: int = 0
    """How many the forecast rests on. With none, it is a guess from the models' sizes."""
    max_downtime_s: float | None = None
    worst_downtime_s: float | None = None
    """More than that where production may take longer to stop, which no limit can cut short."""
    commands: tuple[str, ...] = ()
    """How production is stopped, and then started."""
    no_outage: bool = False
    could_run_beside: bool = False
    """Every arm has room beside production, and none could disturb it."""
    drain: str | None = None
    undrain: str | None = None

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.DONE if self.ok else ExitCode.REFUSED


class FleetPreflight(Document):
    ok: bool
    hosts: tuple[Preflight, ...]

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.DONE if self.ok else ExitCode.REFUSED


class PreflightFailed(Refused):
    """`report` holds every problem."""

    def __init__(self, report: Preflight) -> None:
        lines = (f"{p.arm}: {p.message}" if p.arm else p.message for p in report.problems)
        super().__init__(
            "\n".join((f"Pre-flight failed on {report.host}.", *lines)), "Nothing was stopped."
        )
        self.report = report
