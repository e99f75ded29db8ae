"""What the operator asked of a census, checked before any host is dialled."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from fleet.errors import BadInput
from fleet.inventory.names import suggestion
from fleet.inventory.schema import ProbeName, Service
from fleet.inventory.workload import parse_load, parse_slo
from fleet.quantities import parse_count, parse_duration, parse_mib, parse_tokens
from fleet.records.census import Goal
from fleet.records.window import Guard
from fleet.service.guard import parse_guard

Time = str | float


@dataclass(frozen=True)
class CensusOptions:
    """A None leaves the setting to the inventory."""

    service: str | None
    arms: tuple[str, ...]
    goal: Goal | None
    max_downtime_s: float
    wait_idle_s: float
    skip_failing: bool
    accept_drift: bool
    fill_slots: bool
    guard: Guard | None
    probes: tuple[ProbeName, ...] | None
    margin_mib: int | None
    boot_timeout_s: float | None
    probe_timeout_s: float | None
    load: str | None
    slo: str | None
    no_outage: bool = False
    first_fit: bool = False
    model: str | None = None

    def applied_to(self, service: Service) -> Service:
        """The boot timeout is left out: a short one for the arms must not hurry the restore."""
        names = ("probes", "margin_mib", "probe_timeout_s", "load", "slo")
        given = {name: getattr(self, name) for name in names}
        service = service.model_copy(update={k: v for k, v in given.items() if v is not None})
        by_default = self.probes is None and (service.load or service.slo)
        if "load" not in service.probes and (self.load or self.slo or by_default):
            return service.model_copy(update={"probes": (*service.probes, "load")})
        return service


def read_request(
    *,
    service: str | None = None,
    arms: Sequence[str] = (),
    want: str | None = None,
    max_downtime: Time = "15m",
    wait_idle: Time | None = None,
    skip_failing: bool = False,
    accept_drift: bool = False,
    fill_slots: bool = False,
    guard: str | None = None,
    probes: str | None = None,
    margin: str | None = None,
    boot_timeout: Time | None = None,
    probe_timeout: Time | None = None,
    load: str | None = None,
    slo: str | None = None,
    no_outage: bool = False,
    first_fit: bool = False,
    model: str | None = None,
) -> CensusOptions:
    return CensusOptions(
        service=service or None,
        model=model or None,
        arms=(arms,) if isinstance(arms, str) else tuple(arms),
        goal=parse_goal(want) if want else None,
        max_downtime_s=parse_duration(str(max_downtime), "--max-downtime"),
        wait_idle_s=seconds(wait_idle, "--wait-idle") or 0,
        skip_failing=skip_failing,
        accept_drift=accept_drift,
        fill_slots=fill_slots,
        guard=parse_guard(guard),
        probes=_probes(probes) if probes else None,
        margin_mib=round(parse_mib(margin, "--margin")) if margin else None,
        boot_timeout_s=seconds(boot_timeout, "--boot-timeout"),
        probe_timeout_s=seconds(probe_timeout, "--probe-timeout"),
        load=load if load and parse_load(load) else None,
        slo=slo if slo and parse_slo(slo) else None,
        no_outage=no_outage,
        first_fit=first_fit,
    )


def seconds(given: Time | None, option: str) -> float | None:
    return None if given in (None, "") else parse_duration(str(given), option)


def parse_goal(text: str) -> Goal:
    """`2x128k`, `128k`, `max-context` or `2xmax-context`."""
    match = re.fullmatch(r"(?:(\d+) ?[x×*] ?)?(max(?:-context)?|\d[^x×*]*)", text.strip().lower())
    if not match:
        raise BadInput(
            f"--want: {text[:60]!r} is not a goal.",
            "Write slots and context per slot, as 2x128k, or max-context.",
        )
    return Goal(
        slots=parse_count(match[1], "--want") if match[1] else None,
        context_per_slot=None if match[2].startswith("max") else parse_tokens(match[2], "--want"),
    )


def _probes(text: str) -> tuple[ProbeName, ...]:
    known: tuple[ProbeName, ...] = get_args(ProbeName)
    names = [] if text.strip() == "none" else re.findall(r"[^,\s]+", text)
    for name in names:
        if name not in known:
            raise BadInput(f"--probes: there is no probe {name!r}.", suggestion(name, known))
    return tuple(name for name in known if name in names)
