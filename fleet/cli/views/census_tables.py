"""The tables of a census report: one row for each arm that has something to show."""

from collections.abc import Mapping, Sequence

from fleet.cli.views.page import NOTHING, Cell, Grid, figure
from fleet.quantities import format_tokens
from fleet.records.census import Arm, Verdict
from fleet.records.probes import ProbeResult, Spread
from fleet.records.shape import Shape

VERDICTS: Mapping[Verdict | None, Cell] = {
    "fits": Cell("FITS", "good"),
    "tight": Cell("tight", "warn"),
    "no_fit": Cell("NO FIT", "bad"),
    "reshaped": Cell("reshaped", "warn"),
    "failed": Cell("failed", "bad"),
    "skipped": Cell("skipped", "dim"),
    None: Cell("live", "dim"),
}
STATUSES = {
    "pass": Cell("pass", "good"),
    "fail": Cell("FAIL", "bad"),
    "inconclusive": Cell("unclear", "warn"),
    "skipped": Cell(NOTHING, "dim"),
}
_NOT_ASKED = ProbeResult(status="skipped")


def probe(arm: Arm, name: str) -> ProbeResult:
    return arm.probes.get(name, _NOT_ASKED)


def shape_text(shape: Shape) -> str:
    if shape.context_per_slot is None:
        return f"{shape.slots}×?" if shape.slots else NOTHING
    pooled = " pool" if shape.shared_pool and shape.slots != 1 else ""
    return f"{shape.slots or '?'}×{format_tokens(shape.context_per_slot)}{pooled}"


def rate_text(rate: Spread | None) -> str:
    return f"{figure(rate.median)} ({figure(rate.low)}–{figure(rate.high)})" if rate else NOTHING


def divergence_text(nats: float | None) -> str:
    return NOTHING if nats is None else f"{nats:.4f}"


def own_mib(arm: Arm) -> float | None:
    """What the server itself took at settle. A GPU's figure counts other people's memory too."""
    memory = arm.memory
    if memory.kind != "gpu" or memory.used_mib is None:
        return memory.used_mib
    idle = [device.idle_mib for device in memory.devices if device.idle_mib is not None]
    return memory.used_mib - sum(idle) if idle and len(idle) == len(memory.devices) else None


def memory_table(arms: Sequence[Arm]) -> Grid:
    kinds = {arm.memory.kind for arm in arms}
    rows = []
    for arm in arms:
        served = arm.served.context_per_slot is not None
        asked = shape_text(arm.requested)
        sizes = (arm.ledger.kv_mib, arm.memory.used_mib, arm.memory.free_mib, arm.memory.peak_mib)
        rows.append(
            [
                Cell(arm.name),
                VERDICTS[arm.verdict],
                Cell(shape_text(arm.served) if served or asked == NOTHING else f"({asked})"),
                Cell(arm.requested.kv_type or NOTHING),
                *(Cell(figure(size)) for size in sizes),
            ]
        )
    hints = ["Shape is slots × context per slot."]
    if any(row[2].text.startswith("(") for row in rows):
        hints.append("One in brackets was asked for, not served.")
    if any("pool" in row[2].text for row in rows):
        hints.append("In a pool the slots share one cache.")
    where = "GPU memory" if "gpu" in kinds else "RAM" if "ram" in kinds else "Memory"
    headers = ("arm", "verdict", "shape", "cache", "KV", "used", "free", "peak")
    return Grid(f"{where}, MiB", headers, rows, 4, " ".join(hints))


def fullest_device_table(arms: Sequence[Arm]) -> Grid:
    """Room on one GPU is no use to another, so a sum can hide a card that is full."""
    rows = []
    for arm in arms:
        measured = [d for d in arm.memory.devices if d.free_at_peak_mib is not None]
        if len(measured) > 1:
            fullest = min(measured, key=lambda device: device.free_at_peak_mib or 0)
            sizes = (fullest.used_mib, fullest.free_mib, fullest.peak_mib, fullest.free_at_peak_mib)
            rows.append([Cell(arm.name), Cell(fullest.device), *(Cell(figure(s)) for s in sizes)])
    headers = ("arm", "GPU", "used", "free", "peak", "free at peak")
    return Grid("The fullest GPU, MiB", headers, rows, 2)


def prediction_table(arms: Sequence[Arm]) -> Grid:
    rows = []
    for arm in arms:
        if (plan := arm.predicted) is None:
            continue
        pairs = (
            (plan.model_mib, arm.ledger.model_mib),
            (plan.kv_mib, arm.ledger.kv_mib),
            (plan.compute_mib, arm.ledger.compute_mib),
            (plan.total_mib, own_mib(arm)),
        )
        rows.append([Cell(arm.name), *(Cell(" / ".join(map(figure, pair))) for pair in pairs)])
    return Grid("Predicted / measured, MiB", ("arm", "weights", "KV", "compute", "total"), rows, 1)


def speed_table(arms: Sequence[Arm]) -> Grid:
    rows = []
    for arm in arms:
        rate, fill = probe(arm, "rate"), probe(arm, "fill")
        if not (rate.prefill_tps or rate.decode_tps or fill.decode_tps):
            continue
        deep = NOTHING
        if fill.decode_tps and fill.depth_tokens:
            deep = f"{figure(fill.decode_tps.median)} at {fill.depth_tokens:,}"
        name = Cell(f"{arm.name} *", "warn") if arm.rate_flags else Cell(arm.name)
        rates = (rate_text(rate.prefill_tps), rate_text(rate.decode_tps), deep)
        rows.append([name, *map(Cell, rates)])
    caption = "Median (lowest–highest)."
    if any(row[0].tone for row in rows):
        caption += " * May be too low: see the notes."
    return Grid("Speed, tokens/s", ("arm", "prefill", "decode", "deep decode"), rows, 1, caption)


def drift_table(arms: Sequence[Arm]) -> Grid:
    rows = []
    for arm in arms:
        drift = probe(arm, "drift")
        if drift.kl_divergence is not None and drift.top1_agreement is not None:
            figures = (
                f"{drift.top1_agreement:.0%}",
                divergence_text(drift.kl_divergence),
                divergence_text(drift.kl_divergence_deep),
                figure(drift.depth_tokens),
            )
            rows.append([Cell(arm.name), *map(Cell, figures)])
    headers = ("arm", "same top token", "KL", "KL deep", "depth")
    return Grid("Drift from production", headers, rows, 1)


def probe_table(arms: Sequence[Arm]) -> Grid:
    asked = [arm for arm in arms if any(p.status != "skipped" for p in arm.probes.values())]
    fullest_first = sorted(asked, key=lambda arm: -len(arm.probes))
    names = list(dict.fromkeys(name for arm in fullest_first for name in arm.probes))
    rows = [[Cell(arm.name), *(STATUSES[probe(arm, n).status] for n in names)] for arm in asked]
    return Grid("Probes", ("arm", *names), rows)
