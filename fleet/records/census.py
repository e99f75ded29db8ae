"""A census as it is stored and reported. Sizes are MiB; what is unknown is None."""

from datetime import datetime
from typing import Literal

from fleet.errors import ExitCode
from fleet.inventory.workload import Load, Objective
from fleet.records.identity import Hardware, Identity
from fleet.records.ledger import Ledger
from fleet.records.load import ReplaySummary
from fleet.records.plan import Predicted
from fleet.records.probes import ProbeResult
from fleet.records.shape import Shape
from fleet.records.tuning import Tuning
from fleet.records.window import Guard, Requests, Restore
from fleet.values import Document, Task, Value

KIND = "census"

Verdict = Literal["fits", "tight", "no_fit", "reshaped", "failed", "skipped"]


class DeviceMemory(Value):
    device: str
    """`GPU 0`, by its index in nvidia-smi or amd-smi; or `RAM`."""
    idle_mib: float | None = None
    """In use after production stopped and before this arm booted: other people's memory."""
    used_mib: float | None = None
    free_mib: float | None = None
    peak_mib: float | None = None
    free_at_peak_mib: float | None = None
    production_mib: float | None = None
    """What production held here beside the arm. The other figures count it as free."""


class MemoryUse(Value):
    """Sums over the devices. `used` and `free` are at settle; their sum is the ceiling.

    On GPUs `used` is the whole card's. In RAM it is the server's resident size, and `free` is the
    host's available memory.
    """

    kind: Literal["gpu", "ram"] | None = None
    used_mib: float | None = None
    free_mib: float | None = None
    peak_mib: float | None = None
    free_at_peak_mib: float | None = None
    devices: tuple[DeviceMemory, ...] = ()


class Arm(Value):
    name: str
    verdict: Verdict | None = None
    """None for the baseline, which is production as it ran."""
    control_verdict: Verdict | None = None
    """Of the baseline: `fits` or `tight`, if its control arm served."""
    reason: str | None = None
    overrides: dict[str, str] = {}
    """The keys and flags that differ from production's."""
    generated: bool = False
    """Made from the goal, rather than written by the operator."""
    model: str | None = None
    """As its command names it."""
    argv: tuple[str, ...] = ()
    requested: Shape = Shape()
    served: Shape = Shape()
    capacity_tokens: int | None = None
    """All the tokens that its cache holds, where the engine logs that."""
    context_needed: int | None = None
    """The context that users' requests need. None where it is unknown, or no arm has less than
    production and so nothing was read."""
    ledger: Ledger = Ledger()
    predicted: Predicted | None = None
    memory: MemoryUse = MemoryUse()
    probes: dict[str, ProbeResult] = {}
    rate_flags: tuple[str, ...] = ()
    """Why its rates may be too low: CPU contention, live traffic, a shared device."""
    warnings: tuple[str, ...] = ()
    identity: Identity = Identity()
    started_s: float | None = None
    """Seconds after the stop began; `ended_s` likewise."""
    boot_s: float | None = None
    ended_s: float | None = None
    probes_s: dict[str, float] = {}
    """How long each probe took."""


class Dropped(Value):
    """An arm that never ran: the planner ruled it out, or it failed pre-flight."""

    name: str
    reason: str


class Goal(Value):
    """`--want`. Without a context, the goal is the longest one."""

    slots: int | None = None
    context_per_slot: int | None = None


class Recommendation(Value):
    arm: str | None
    """None where no arm qualifies, or production is to be kept."""
    reason: str
    summary: str | None = None
    """The reason, less what `others` says. An older record has neither."""
    others: dict[str, str] = {}
    """Why each other arm was not chosen, as words after its name."""
    tied_with: tuple[str, ...] = ()
    keep_production: bool = False
    gains: tuple[str, ...] = ()
    """What the arm does better than production, as words after its name; `costs` likewise."""
    costs: tuple[str, ...] = ()
    nearest_miss: str | None = None
    """Where nothing meets the SLO, the arm that came closest."""
    inconclusive: bool = False
    """The run cannot tell. It names no arm, and does not say to keep production."""
    next_step: str | None = None
    """What to run in order to settle an inconclusive result."""


class Census(Document):
    run_id: str
    host: str
    service: str
    engine: str
    task: Task = "generate"
    model: str | None = None
    """On a server of many models, the one whose settings the arms changed."""
    started_at: datetime
    guard: Guard
    hardware: Hardware = Hardware()
    configuration: str | None = None
    """A digest of the unit, script and env file that the arms were based on."""
    margin_mib: int
    max_downtime_s: float
    expected_downtime_s: float | None = None
    downtime_s: float | None = None
    """From the stop command to production's first generated token."""
    stop_s: float | None = None
    """How long the stop took."""
    no_outage: bool = False
    """The arms ran beside production."""
    cut_short: str | None = None
    """Why the window ended before its last arm did."""
    requests: Requests = Requests()
    gave_way: int = 0
    """How often the window closed for a waiting user. The downtime is that of all its rounds."""
    restore: Restore
    baseline: Arm | None = None
    """None where production was not running, or had not loaded the model."""
    control_arm: bool = False
    """The baseline's probes ran on production's own launch, booted like an arm."""
    arms: tuple[Arm, ...] = ()
    dropped: tuple[Dropped, ...] = ()
    goal: Goal | None = None
    load: Load | None = None
    replay: ReplaySummary | None = None
    slo: tuple[Objective, ...] = ()
    recommendation: Recommendation | None = None
    warnings: tuple[str, ...] = ()
    tuning: Tuning | None = None
    """None unless `fleet tune` chose the arms."""

    @property
    def booted(self) -> tuple[Arm, ...]:
        """The arms, after the control arm if there was one."""
        return (self.baseline, *self.arms) if self.baseline and self.control_arm else self.arms

    @property
    def exit_code(self) -> ExitCode:
        if not self.restore.complete:
            return ExitCode.NOT_RESTORED
        own = ExitCode.NO if self.cut_short else ExitCode.DONE
        promotion = self.tuning.promotion if self.tuning else None
        # Exit 3 would say that nothing was stopped.
        if promotion and promotion.exit_code:
            return max(promotion.exit_code, ExitCode.NO)
        return own
