"""Memory that an arm will take as its slots fill, and that its probes did not make it take."""

from fleet.records.census import Arm

_NOTICEABLE_MIB = 16


def unexercised_mib(arm: Arm) -> float:
    """On each of its GPUs. An estimate, which what was measured can only lower."""
    plan, memory = arm.predicted, arm.memory
    if not (plan and plan.growth_mib and memory.kind == "gpu" and memory.devices):
        return 0
    # A build that reserves it at boot shows that in its compute buffer.
    reserved = max((arm.ledger.compute_mib or 0) - (plan.compute_mib or 0), 0)
    seen = max((memory.peak_mib or 0) - (memory.used_mib or 0), 0)
    left = min(plan.growth_mib - reserved - seen, plan.growth_mib * (1 - _filled(arm)))
    return left / len(memory.devices) if left >= _NOTICEABLE_MIB else 0


def _filled(arm: Arm) -> float:
    """The share of the cache that the fill probe reached."""
    fill, shape = arm.probes.get("fill"), arm.served
    if not (fill and fill.depth_tokens and shape.context_per_slot):
        return 0
    slots, together = shape.slots or 1, "slots at once" in (fill.detail or "")
    tokens = shape.context_per_slot * (1 if shape.shared_pool else slots)
    return min(fill.depth_tokens * (slots if together else 1) / tokens, 1)
