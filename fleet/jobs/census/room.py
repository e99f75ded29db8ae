"""Whether an arm has room beside a running production, device by device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from fleet.capacity.fit import Fit
from fleet.checks.gate import CheckedLaunch
from fleet.engines.memory import Usage
from fleet.host.gpus import Gpu
from fleet.jobs.census.sizing import Sizer
from fleet.quantities import format_mib, format_tokens
from fleet.records.audit import Finding
from fleet.service.findings import refusal

RAM = "RAM"

_ERROR = 0.5
"""Of the plan's estimated parts: compute buffers and overhead."""
_OTHERWISE = "Or leave out --no-outage."


@dataclass(frozen=True)
class Claim:
    """An arm's claim on one device, in MiB."""

    device: str
    need: float
    """The plan, with its error."""
    growth: float
    """What production may yet take there."""
    margin: float
    free: float

    @property
    def whole(self) -> int:
        return ceil(self.need + self.growth + self.margin)

    @property
    def fits(self) -> bool:
        return self.whole <= self.free


class Room:
    def __init__(self, sizer: Sizer) -> None:
        self._sizer = sizer
        self._state = sizer.state
        self._production = sizer.fit(sizer.production, sizer.gpus)

    def claims(self, launch: CheckedLaunch, gpus: Sequence[Gpu]) -> tuple[Claim, ...]:
        """Empty where the planner cannot size the arm or production."""
        fit = self._sizer.fit(launch, gpus)
        return tuple(self._claims(fit, gpus)) if fit and self._production else ()

    def findings(self, launch: CheckedLaunch, gpus: Sequence[Gpu]) -> Iterator[Finding]:
        if not (claims := self.claims(launch, gpus)):
            # The sizer's `problem` is that of its last fit, which has just been the arm's.
            if not self._production:
                self._sizer.fit(self._sizer.production, self._sizer.gpus)
            message = f"its room beside production cannot be worked out: {self._sizer.problem}"
            yield refusal("no-room", message, "Leave out --no-outage.")
        elif short := next((claim for claim in claims if not claim.fits), None):
            need, growth, margin, free = map(
                format_mib, (short.need, short.growth, short.margin, short.free)
            )
            yield refusal(
                "no-room",
                f"beside production it needs {need} of {short.device} with the plan's error, "
                f"{growth} for production's growth and the margin of {margin}, and {free} is free",
                f"{self._what_would_fit(launch, gpus)} {_OTHERWISE}",
            )

    def others_mib(self) -> dict[str, float]:
        """For each of production's cards, what would still be in use once it has left."""
        own_mib = self._sizer.production_mib
        return {f"GPU {gpu.index}": (gpu.used_mib or 0) - own_mib(gpu) for gpu in self._sizer.gpus}

    @property
    def production_ram_mib(self) -> float:
        return sum(process.private_mib for process in self._state.processes.values())

    def _claims(self, fit: Fit, gpus: Sequence[Gpu]) -> Iterator[Claim]:
        margin = self._sizer.margin_mib
        cards, in_ram = _by_device(fit, gpus)
        theirs, theirs_in_ram = _by_device(self._production or fit, self._sizer.gpus)
        for gpu in (gpu for gpu in gpus if gpu.index in cards):
            planned = theirs.get(gpu.index, Usage())
            growth = max(planned.growth, planned.total - self._sizer.production_mib(gpu))
            need = _with_error(cards[gpu.index])
            yield Claim(f"GPU {gpu.index}", need, growth, margin, gpu.free_mib or 0)
        # Production's mapped weights count as available, and it would crawl without them.
        growth = max(theirs_in_ram.weights, theirs_in_ram.total - self.production_ram_mib)
        available = self._state.host.gpus.ram_available_mib or 0
        yield Claim(RAM, _with_error(in_ram), growth, margin, available)

    def _what_would_fit(self, launch: CheckedLaunch, gpus: Sequence[Gpu]) -> str:
        fit, longest, shapes = self._sizer.fit(launch, gpus), 0, []
        for kind in (fit.shape.kv_type, *fit.memory.smaller_kv_types) if fit else ():
            other = fit and fit.having(kv_type=kind, shared_pool=False)
            if not other or other.problem:
                continue
            context = other.largest_context(lambda f: all(c.fits for c in self._claims(f, gpus)))
            if context > longest:
                shapes.append(f"{other.shape.slots}×{format_tokens(context)} with {kind}")
                longest = context
        return f"{', or '.join(shapes)} would fit." if shapes else "No context would fit."


def _by_device(fit: Fit, gpus: Sequence[Gpu]) -> tuple[dict[int, Usage], Usage]:
    """On each card, and in main memory."""
    if not fit.devices[0].is_gpu:
        return {}, fit.footprint.all_devices
    pool, usages = fit.pool_mib, fit.footprint.devices
    filled = (usage if pool is None else replace(usage, kv_cache=pool) for usage in usages)
    return dict(zip((gpu.index for gpu in gpus), filled, strict=False)), fit.footprint.host


def _with_error(usage: Usage) -> float:
    return usage.total + _ERROR * (usage.compute + usage.overhead)
