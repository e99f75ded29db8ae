"""The named conditions that a plan must meet, and the verdict that follows from them."""

from collections.abc import Iterable, Sequence

from fleet.capacity.fit import Fit
from fleet.engines.memory import Device
from fleet.quantities import format_mib, format_tokens
from fleet.records.plan import Contract, PlanVerdict, Severity
from fleet.values import updated

_MOST_NAMED = 12


def contracts_of(fit: Fit) -> tuple[Contract, ...]:
    model, count = fit.model, len(fit.devices)
    divides = f"the model divides among {count} GPUs" if count > 1 else "one device"
    types = f"{model.quantization.name} weights, {fit.shape.kv_type} cache"
    types += "" if fit.devices[0].vendor else "; not checked against an unnamed card"
    loading = (fit.memory.load_problem(model, device) for device in fit.devices)
    obstacle = next(filter(None, loading), fit.start_problem or _too_many_sequences(fit))
    known = "fleet has rules for this architecture and shape"
    return (
        _weights(fit),
        _sequence(fit.having(slots=1)),
        _batch(fit.on_any_host()),
        *_host_memory(fit),
        _context(fit),
        _unless("tp_legal", "TP legal", fit.split_problem, divides),
        _unless(
            "quantization_supported", "Quantization supported", fit.quantization_problem, types
        ),
        _unless("engine_starts", "Engine starts", obstacle, "no known obstacle"),
        _unless("no_known_risk", "No known risk", "; ".join(_risks(fit)), known, "warnings"),
    )


def verdict_of(contracts: Sequence[Contract]) -> PlanVerdict:
    failures = {contract.severity for contract in contracts if not contract.passed}
    return "blocked" if "blocked" in failures else "warnings" if failures else "ready"


def _weights(fit: Fit) -> Contract:
    pairs = zip((usage.weights for usage in fit.footprint.devices), fit.ceilings, strict=True)
    needed, limit = max(pairs, key=lambda pair: pair[0] - pair[1])
    return _within("weights_fit", "Weights fit", needed, limit, fit.devices[0])


def _sequence(fit: Fit) -> Contract:
    needed, limit = fit.footprint.devices[fit.tightest].total, fit.ceilings[fit.tightest]
    return _within("sequence_fits", "One sequence fits", needed, limit, fit.devices[0])


def _batch(fit: Fit) -> Contract:
    """It blocks where the batch does not fit at all, and warns where only the margin is lost."""
    index = fit.tightest
    total, margin = fit.footprint.devices[index].total, fit.margins[index]
    ceiling, device = fit.ceilings[index], fit.devices[index]
    return updated(
        _within("batch_fits", "Batch fits with a margin", total + margin, ceiling, device),
        passed=fit.fits_with_margin,
        severity="warnings" if fit.fits and not fit.fits_with_margin else "blocked",
        detail=f"{format_mib(total)} + {format_mib(margin)} of {_available(ceiling, device)}",
    )


def _host_memory(fit: Fit) -> Iterable[Contract]:
    """What stays in main memory beside the GPUs."""
    if (host := fit.devices[0].host) and (needed := fit.footprint.host.total):
        yield _within("host_memory_fits", "Main memory fits", needed, host.free_mib, host)


def _context(fit: Fit) -> Contract:
    context, limit = fit.shape.context_per_slot, fit.model.context_limit
    of = f"of {format_tokens(limit)}" if limit else "and the model states no limit"
    return Contract(
        id="context_within_limit",
        name="Context within the limit",
        passed=limit is None or context <= limit,
        severity="blocked",
        detail=f"{format_tokens(context)} tokens {of}",
        needed=context,
        limit=limit,
        unit="tokens",
    )


def _too_many_sequences(fit: Fit) -> str | None:
    asked, most = fit.shape.max_sequences, fit.most_sequences
    if asked and most is not None and asked > most and fit.having(max_sequences=1).fits:
        return f"there is recurrent state for {most:,} sequences, and it is to run {asked:,}"
    return None


def _risks(fit: Fit) -> Iterable[str]:
    if not fit.model.known:
        yield (
            f"fleet does not know the architecture {fit.model.architecture}: "
            "its cache is estimated from the usual keys"
        )
    if keys := fit.model.unread_keys:
        more = f" and {len(keys) - _MOST_NAMED} more" if len(keys) > _MOST_NAMED else ""
        yield (
            f"fleet does not understand the config's {', '.join(keys[:_MOST_NAMED])}{more}: "
            "its sizes are estimated without them"
        )
    if fit.model.draft and not fit.model.draft.understood:
        yield f"fleet has no rules for the draft model, a {fit.model.draft.architecture}"
    first = fit.devices[0]
    offloads = first.is_gpu and _offloaded_mib(fit) > 0
    pairs = zip(fit.footprint.devices, fit.rooms, strict=True)
    if offloads and not fit.compute_is_engines and any(0 <= r < u.compute for u, r in pairs):
        yield "with tensors in main memory, the compute buffer may be twice its estimate"
    if offloads and not (first.host or first.unified):
        needed = format_mib(fit.footprint.host.total)
        yield f"{needed} stays in main memory, whose size is unknown: give it with --ram"
    yield from fit.model.weight_guesses
    yield from fit.memory.risks(fit.model, fit.devices, fit.shape)


def _offloaded_mib(fit: Fit) -> float:
    """What the shape moves to main memory, beyond the embeddings that always stay there."""
    whole = fit.having(gpu_layers=None, cpu_moe=0, cpu_ffn=0, override_tensor=(), kv_offload=True)
    return 0 if whole.shape == fit.shape else fit.footprint.host.total - whole.footprint.host.total


def _available(mib: float, device: Device) -> str:
    return format_mib(mib) + (f", by {device.limited_by}" if device.limited_by else "")


def _within(id: str, name: str, needed: float, limit: float, device: Device) -> Contract:
    return Contract(
        id=id,
        name=name,
        passed=needed <= limit,
        severity="blocked",
        detail=f"{format_mib(needed)} of {_available(limit, device)}",
        needed=round(needed, 2),
        limit=round(limit, 2),
        unit="MiB",
    )


def _unless(
    id: str, name: str, problem: str | None, otherwise: str, severity: Severity = "blocked"
) -> Contract:
    detail = problem or otherwise
    return Contract(id=id, name=name, passed=not problem, severity=severity, detail=detail)
