"""Arms for a goal: KV types and slot layouts, best quality first, less those that cannot fit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleet.jobs.census.arms import Candidate
from fleet.jobs.census.sizing import Sizer
from fleet.quantities import format_mib, format_tokens
from fleet.records.census import Dropped, Goal
from fleet.service.state import ServiceState


@dataclass(frozen=True)
class Layout:
    slots: int
    context: int
    kv_type: str
    ruled_out: str | None = None

    @property
    def name(self) -> str:
        size = format_tokens(self.context).replace(",", "") if self.context else "max"
        return f"{self.kv_type}-{self.slots}x{size}"


def arms_for_goal(
    goal: Goal | None, state: ServiceState, sizer: Sizer, written: Sequence[Candidate]
) -> tuple[list[Candidate], list[Dropped]]:
    if goal is None:
        return [], []
    engine = state.engine
    types = (engine.commandline.full_kv_type, *engine.memory.smaller_kv_types)
    if goal.context_per_slot is None:
        counts = [goal.slots] if goal.slots else list(dict.fromkeys((sizer.slots, 1)))
        layouts = [layout for slots in counts for layout in _longest(sizer, slots, types)]
    else:
        layouts = list(_exactly(sizer, goal.slots or sizer.slots, goal.context_per_slot, types))
    layouts.sort(key=lambda layout: types.index(layout.kv_type))
    taken = {arm.name for arm in written}
    arms = [_candidate(state, layout) for layout in layouts if not layout.ruled_out]
    dropped = [Dropped(name=one.name, reason=one.ruled_out) for one in layouts if one.ruled_out]
    same = [arm.overrides for arm in written]
    return [a for a in arms if a.name not in taken and a.overrides not in same], dropped


def _exactly(sizer: Sizer, slots: int, context: int, types: Sequence[str]) -> Iterator[Layout]:
    """Where no type fits, the nearest layouts that do are measured instead."""
    layouts = [
        Layout(slots, context, kind, _too_big(sizer, slots, context, kind)) for kind in types
    ]
    yield from layouts
    if not all(layout.ruled_out for layout in layouts):
        return
    for kind in types:
        fewer = (n for n in range(slots - 1, 0, -1) if not _too_big(sizer, n, context, kind))
        if count := next(fewer, None):
            yield Layout(count, context, kind)
            break
    shorter = [one for one in _longest(sizer, slots, types) if not one.ruled_out]
    yield from (one for one in shorter[-1:] if one.context < context)


def _too_big(sizer: Sizer, slots: int, context: int, kv_type: str) -> str | None:
    """An arm that might fit is measured, so estimates count only half."""
    longest = sizer.largest_context(1, kv_type, math.inf)
    if longest == 0:
        return sizer.problem
    if longest and context > longest:
        return f"the model's context ends at {format_tokens(longest)}"
    need, ceiling = sizer.need(slots, context, kv_type), sizer.ceiling_mib
    if need is None or need.total_mib is None or ceiling is None:
        return None
    growth = need.growth_mib or 0
    if (
        need.total_mib - ((need.compute_mib or 0) + (need.overhead_mib or 0) - growth) / 2
        <= ceiling
    ):
        return None
    later = f" and {format_mib(growth)} taken as the slots fill" if growth else ""
    return (
        f"it needs about {format_mib(need.total_mib)}, {format_mib(need.kv_mib)} of it KV cache"
        f"{later}, and there is {format_mib(ceiling)}"
    )


def _longest(sizer: Sizer, slots: int, types: Sequence[str]) -> Iterator[Layout]:
    best = 0
    for kind in types:
        context = sizer.longest(slots, kind)
        if context == 0:
            yield Layout(slots, 0, kind, f"no context fits in {format_mib(sizer.ceiling_mib)}")
        elif context <= best:
            yield Layout(slots, context, kind, "a better KV type reaches the same context")
        else:
            yield Layout(slots, context, kind)
        best = max(best, context)


def _candidate(state: ServiceState, layout: Layout) -> Candidate:
    keys = state.service.keys
    total = state.engine.commandline.total_context(layout.slots, layout.context)
    overrides = {
        keys.context: str(total),
        keys.slots: str(layout.slots),
        keys.kv_type: layout.kv_type,
    }
    return Candidate(layout.name, overrides, generated=True)
