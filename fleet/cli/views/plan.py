"""The page for a plan."""

from collections import Counter
from collections.abc import Iterator, Mapping

from fleet.cli.views.page import (
    Cell,
    Grid,
    Note,
    Notes,
    Page,
    Tone,
    Verbatim,
    fleet_command,
    labelled,
)
from fleet.engines import engine_named
from fleet.jobs.plan.options import PlanOptions
from fleet.quantities import format_mib, format_tokens
from fleet.records.plan import MemoryBudget, Plan

_BAR_WIDTH = 58
# A part's first letter stands for it in the bar.
_PARTS = {
    "weights": "Weights",
    "kv_cache": "KV cache",
    "state": "State (recurrent)",
    "compute": "Compute",
    "draft": "Draft",
    "overhead": "Overhead",
}
_ANSWERS = {"ready": "can serve", "warnings": "may serve", "blocked": "cannot serve"}
_TONES: Mapping[str, Tone] = {"ready": "good", "warnings": "warn", "blocked": "bad"}


def plan_page(plan: Plan, options: PlanOptions) -> Page:
    def checks(*, passed: bool) -> list[Note]:
        return [
            Note(
                Cell("pass", "good") if passed else Cell("FAIL", _TONES[each.severity]),
                f"{each.name}: {each.detail}",
            )
            for each in plan.contracts
            if each.passed == passed
        ]

    notes = [("Note", note) for note in plan.notes]
    if plan.censuses:
        notes.append(("Note", f"Corrected by the census of {', '.join(plan.censuses)}."))
    blocks = (
        Notes("", checks(passed=False)),
        labelled(_subject(plan)),
        Notes("", list(_bars(plan))),
        _budget(plan),
        labelled((*_capacity(plan), *_speed(plan))),
        labelled(notes),
        Verbatim("What would fit", plan.would_fit),
    )
    details = (labelled(_roofline(plan)), Notes("", checks(passed=True)))
    shape = f"{plan.batch_size} × {format_tokens(plan.seq_len)} tokens"
    title = f"{plan.verdict.upper()}: {plan.model.name} {_ANSWERS[plan.verdict]} {shape}."
    return Page(title, (), blocks, _TONES[plan.verdict], details, [_next_command(plan, options)])


def _next_command(plan: Plan, options: PlanOptions) -> str:
    only_the_shape = not (options.quant or options.kv_type or plan.nodes > 1)
    if plan.verdict != "blocked" and plan.served_by and only_the_shape:
        want = f"{plan.batch_size}x{plan.seq_len}"
        return fleet_command("census", host=options.host, service=plan.served_by, want=want)
    if plan.verdict != "blocked":
        model, host = options.model, options.host or "HOST"
        shape = {"context_length": str(plan.seq_len), "slots": str(plan.batch_size)}
        shape |= {"quant": options.quant, "kv_type": options.kv_type}
        serve = fleet_command("serve", host=host, model=model, engine=plan.engine, **shape)
        others = "".join(f" --host HOST{number}" for number in range(2, plan.nodes + 1))
        return serve.replace("fleet", "fleet --dry", 1).replace(" --model", f"{others} --model", 1)
    remedies = (each.partition(" (")[0] for each in plan.would_fit if each.startswith("--"))
    if remedy := next(remedies, None):
        replaced = (word[2:].replace("-", "_") for word in remedy.split() if word[:2] == "--")
        hardware = ("host", "service", "gpu") if "--hardware" in remedy else ()
        return f"{options.as_command('plan', *replaced, *hardware)} {remedy}"
    return "# Plan again, with a smaller model or more hardware"


def _subject(plan: Plan) -> Iterator[tuple[str, str]]:
    model, hardware = plan.model, plan.hardware
    size = f"{_count(model.parameters)} parameters"
    if model.active_parameters < model.parameters:
        size += f" ({_count(model.active_parameters)} active)"
    yield "Model", f"{model.architecture}, {size}, {model.quantization}"
    cards = " + ".join(
        f"{count} × {name}" if hardware.kind == "gpu" else name
        for name, count in Counter(device.name for device in hardware.devices).items()
    )
    cards += f" on {plan.nodes} hosts" if plan.nodes > 1 else ""
    used = f", of which {hardware.used} used" if hardware.used < len(hardware.devices) else ""
    freed = (
        f"; its service would free {format_mib(hardware.freed_mib)}" if hardware.freed_mib else ""
    )
    yield "Hardware", f"{cards}{used} ({hardware.source}{freed})"
    shape = f"{plan.batch_size} × {format_tokens(plan.seq_len)} tokens, {plan.kv_type} cache"
    ranks = f", TP {plan.tensor_parallel}" if plan.tensor_parallel > 1 else ""
    ranks += f", PP {plan.pipeline_parallel}" if plan.pipeline_parallel > 1 else ""
    share = plan.gpu_memory_utilization
    taken = f", {share:.0%} of each GPU" if share else ""
    yield "Engine", f"{engine_named(plan.engine).title}: {shape}{ranks}{taken}"


def _budget(plan: Plan) -> Grid:
    budget, rows = plan.memory_budget, []
    for key, title in _PARTS.items():
        if (size := getattr(budget, f"{key}_mib")) or key not in ("state", "draft"):
            basis = getattr(budget.basis, key)
            rows.append((title, "the engine's" if basis == "engine" else basis, size))
    rows.append(("Total", "", budget.total_mib))
    alike = plan.tensor_parallel > 1 and plan.pipeline_parallel == 1
    where = f" on {budget.device}" if len(plan.device_budgets) > 1 and not alike else ""
    rows.append((f"Available{where}", "", budget.available_mib))
    if plan.host_memory_mib:
        rows.append(("In main memory", "", plan.host_memory_mib))
    cells = [(Cell(part), Cell(basis, "dim"), Cell(format_mib(mib))) for part, basis, mib in rows]
    return Grid("", ("Memory", "Basis", "Size"), cells, figures_from=2)


def _bars(plan: Plan) -> Iterator[Note]:
    """Of the GPUs that work on each token together, only the fullest is drawn."""
    ranks, budgets = plan.tensor_parallel, plan.device_budgets
    for stage, start in enumerate(range(0, len(budgets), ranks)):
        one = min(budgets[start : start + ranks], key=lambda b: b.available_mib - b.total_mib)
        together = "Each GPU" if plan.pipeline_parallel == 1 else f"Stage {stage}"
        tone: Tone = "good" if one.total_mib <= one.available_mib else "bad"
        share = f"{one.total_mib / one.available_mib:.0%}" if one.available_mib else "full"
        yield Note(Cell(one.device if ranks == 1 else together, tone), f"{_bar(one)}  {share}")


def _bar(budget: MemoryBudget) -> str:
    """The closing bracket marks the available memory. Letters after it do not fit."""
    scale = _BAR_WIDTH / max(budget.available_mib, budget.total_mib, 1)
    bar, reached = "", 0.0
    for key, title in _PARTS.items():
        reached += getattr(budget, f"{key}_mib")
        bar = bar.ljust(round(reached * scale), title[0])
    bar, limit = bar.ljust(_BAR_WIDTH, "."), round(budget.available_mib * scale)
    return f"[{bar[:limit]}]{bar[limit:]}"


def _capacity(plan: Plan) -> Iterator[tuple[str, str]]:
    context = f"{plan.batch_size} × {format_tokens(plan.max_context)}"
    limited = " (the model's limit)" if plan.max_context == plan.model.context_limit else ""
    yield "Longest", f"{context} tokens{limited}" if plan.max_context else "no context fits"
    batch = f"{plan.max_batch:,} × {format_tokens(plan.seq_len)} tokens"
    yield "Widest", batch if plan.max_batch else "no slot of that length fits"
    if plan.kv_capacity_tokens:
        yield "Pool", f"{plan.kv_capacity_tokens:,} tokens"
    if len(plan.splits) > 1:
        lengths = (
            f"{split.count}: "
            + ("illegal" if split.problem else format_tokens(split.max_context or 0))
            for split in plan.splits
        )
        yield "By GPUs", f"longest on {'; '.join(lengths)}"


def _speed(plan: Plan) -> Iterator[tuple[str, str]]:
    rates = plan.throughput
    if not plan.model.generates:
        return
    if rates.single_decode_tps is None:
        yield "Decode", "unknown until a census has measured it"
    else:
        text = f"{rates.single_decode_tps:,.1f} tokens/s for one stream"
        text += f" at {format_tokens(plan.seq_len)}"
        if rates.batch_size > 1 and rates.batched_tps:
            text += f", {rates.batched_tps:,.0f} for the batch"
        yield "Decode", f"{text} ({rates.basis})"
        if rates.shallow_decode_tps and (rates.shallow_depth or 0) < plan.seq_len:
            depth = format_tokens(rates.shallow_depth or 0)
            yield "", f"{rates.shallow_decode_tps:,.1f} tokens/s at {depth} ({rates.shallow_basis})"
        if rates.disturbed:
            yield "", "may be too low: the census ran beside other work or live traffic"


def _roofline(plan: Plan) -> Iterator[tuple[str, str]]:
    roof = plan.roofline
    if not plan.model.generates:
        return
    yield (
        "A token",
        f"reads {format_mib(roof.read_per_token_mib)}, {roof.gflop_per_token:.3g} GFLOP",
    )
    if roof.bandwidth_ceiling_tps:
        text = f"{roof.bandwidth_ceiling_tps:,.0f} tokens/s by bandwidth"
        if roof.compute_ceiling_tps:
            text += f", {roof.compute_ceiling_tps:,.0f} by compute: {roof.bottleneck}-bound"
        yield "Ceilings", f"{text}, at {format_tokens(plan.seq_len)}"


def _count(parameters: int) -> str:
    return f"{parameters / 1e9:.3g}B" if parameters >= 1e9 else f"{parameters / 1e6:.3g}M"
