"""A plan, for a terminal."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fleet.cli.output import plain
from fleet.engines import engine_named
from fleet.quantities import format_mib, format_tokens
from fleet.records.plan import MemoryBudget, Plan

_BAR = 60
# Each part has a letter as well as a colour, so that the bar can be read in a pipe.
_PARTS = (
    ("weights", "W", "blue", "Weights"),
    ("kv_cache", "K", "green", "KV cache"),
    ("state", "S", "cyan", "Recurrent state"),
    ("compute", "C", "magenta", "Compute"),
    ("draft", "D", "white", "Draft"),
    ("overhead", "O", "yellow", "Overhead"),
)
_COLOURS = {"ready": "green", "warnings": "yellow", "blocked": "red"}


def plan_view(plan: Plan) -> RenderableType:
    return Group(
        _pairs(_subject(plan)),
        "",
        _budget(plan),
        "",
        _pairs(_capacity(plan), _speed(plan)),
        "",
        _contracts(plan),
        "",
        _verdict(plan),
    )


def _pairs(*parts: Iterator[tuple[str, str]]) -> Table:
    labels = Column(style="bold", min_width=9, no_wrap=True)
    table = Table.grid(labels, Column(overflow="fold"), padding=(0, 2))
    for label, text in chain(*parts):
        table.add_row(label, plain(text))
    return table


def _subject(plan: Plan) -> Iterator[tuple[str, str]]:
    model, hardware = plan.model, plan.hardware
    size = f"{_count(model.parameters)} parameters"
    if model.active_parameters < model.parameters:
        size += f" ({_count(model.active_parameters)} active)"
    yield "Model", f"{model.name}: {model.architecture}, {size}, {model.quantization}"
    cards = " + ".join(
        f"{count} × {name}" if hardware.kind == "gpu" else name
        for name, count in Counter(device.name for device in hardware.devices).items()
    )
    cards += f" on {plan.nodes} hosts" * (plan.nodes > 1)
    used = f", of which {hardware.used} used" if hardware.used < len(hardware.devices) else ""
    freed = f"; its service would free {format_mib(hardware.freed_mib)}" * bool(hardware.freed_mib)
    yield "Hardware", f"{cards}{used} ({hardware.source}{freed})"
    shape = f"{plan.batch_size} × {format_tokens(plan.seq_len)} tokens, {plan.kv_type} cache"
    ranks = f", TP {plan.tensor_parallel}" * (plan.tensor_parallel > 1)
    ranks += f", PP {plan.pipeline_parallel}" * (plan.pipeline_parallel > 1)
    share = plan.gpu_memory_utilization
    taken = f", {share:.0%} of each GPU" if share else ""
    yield "Engine", f"{engine_named(plan.engine).title}: {shape}{ranks}{taken}"


def _budget(plan: Plan) -> RenderableType:
    budget, alike = plan.memory_budget, plan.tensor_parallel > 1 and plan.pipeline_parallel == 1
    label = Column(style="bold", min_width=9, no_wrap=True)
    percent = Column(justify="right", no_wrap=True)
    bars = Table.grid(label, Column(no_wrap=True, overflow="crop"), percent, padding=(0, 2))
    for label_text, one in _fullest(plan):
        share = f"{one.total_mib / one.available_mib:.0%}" if one.available_mib else "full"
        bars.add_row(plain(label_text), _bar(one), share)
    letters, sizes = Column(justify="right", min_width=9), Column(justify="right")
    table = Table.grid(letters, Column(), sizes, Column(style="dim"), padding=(0, 2))
    for key, letter, colour, title in _PARTS:
        if (size := getattr(budget, f"{key}_mib")) or key not in ("state", "draft"):
            table.add_row(Text(letter, colour), title, format_mib(size), _basis(budget, key))
    where = f" on {budget.device}" * (len(plan.device_budgets) > 1 and not alike)
    available = f"of {format_mib(budget.available_mib)}{where}"
    table.add_row("", Text("Total", "bold"), Text(format_mib(budget.total_mib), "bold"), available)
    if plan.host_memory_mib:
        table.add_row("", "In main memory", format_mib(plan.host_memory_mib), "")
    return Group(bars, table)


def _fullest(plan: Plan) -> Iterator[tuple[str, MemoryBudget]]:
    """Of the GPUs that work on each token together, only the fullest is drawn."""
    ranks, budgets = plan.tensor_parallel, plan.device_budgets
    for stage, start in enumerate(range(0, len(budgets), ranks)):
        one = min(budgets[start : start + ranks], key=lambda b: b.available_mib - b.total_mib)
        together = "Each GPU" if plan.pipeline_parallel == 1 else f"Stage {stage}"
        yield one.device if ranks == 1 else together, one


def _basis(budget: MemoryBudget, part: str) -> str:
    basis: str = getattr(budget.basis, part)
    return "the engine's" if basis == "engine" else basis


def _bar(budget: MemoryBudget) -> Text:
    """The whole width is what is available, or what is needed where that is more."""
    scale = (_BAR - 2) / max(budget.available_mib, budget.total_mib, 1)
    bar, reached = Text("["), 0.0
    for key, letter, colour, _ in _PARTS:
        reached += getattr(budget, f"{key}_mib")
        bar.append(letter * (round(reached * scale) + 1 - len(bar)), f"reverse {colour}")
    bar.append("." * (_BAR - 1 - len(bar)), "dim")
    if budget.total_mib <= budget.available_mib:
        return bar + "]"
    limit = round(budget.available_mib * scale) + 1
    return bar[:limit] + "]" + Text(bar.plain[limit:], "reverse red")


def _capacity(plan: Plan) -> Iterator[tuple[str, str]]:
    context = f"{plan.batch_size} × {format_tokens(plan.max_context)}"
    limited = " (the model's limit)" * (plan.max_context == plan.model.context_limit)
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
    roof, rates = plan.roofline, plan.throughput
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
    yield (
        "A token",
        f"reads {format_mib(roof.read_per_token_mib)}, {roof.gflop_per_token:.3g} GFLOP",
    )
    if roof.bandwidth_ceiling_tps:
        text = f"{roof.bandwidth_ceiling_tps:,.0f} tokens/s by bandwidth"
        if roof.compute_ceiling_tps:
            text += f", {roof.compute_ceiling_tps:,.0f} by compute: {roof.bottleneck}-bound"
        yield "Ceilings", f"{text}, at {format_tokens(plan.seq_len)}"


def _contracts(plan: Plan) -> Table:
    table = Table.grid(
        Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2)
    )
    for contract in plan.contracts:
        mark = (
            Text("pass", "green") if contract.passed else Text("FAIL", _COLOURS[contract.severity])
        )
        table.add_row(mark, contract.name, plain(contract.detail))
    return table


def _verdict(plan: Plan) -> RenderableType:
    lines = [plain(f"Note: {note}") for note in plan.notes]
    if plan.censuses:
        lines.append(plain(f"Note: Corrected by the census of {', '.join(plan.censuses)}."))
    lines.append(Text(plan.verdict.upper(), f"bold {_COLOURS[plan.verdict]}"))
    if plan.would_fit:
        lines += [Text("What would fit:"), *(plain(f"  {change}") for change in plan.would_fit)]
    return Group(*lines)


def _count(parameters: int) -> str:
    return f"{parameters / 1e9:.3g}B" if parameters >= 1e9 else f"{parameters / 1e6:.3g}M"
