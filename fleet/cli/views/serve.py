"""What serve and stop report, as text."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fleet.cli.output import plain, verbatim
from fleet.engines import engine_named
from fleet.quantities import format_duration, format_mib, format_tokens
from fleet.records.serving import Serving, Stopped

_HEADLINES = {
    "planned": ("Would serve {name} on {host}. Nothing was changed.", "bold"),
    "started": ("{name} is serving on {host}.", "bold green"),
    "replaced": ("{name} was replaced on {host}, and is serving.", "bold green"),
    "unchanged": ("{name} runs on {host} already. Nothing was changed.", "bold"),
    "withdrawn": ("{name} does not work on {host}, and was taken away.", "bold red"),
    "reverted": ("The new {name} does not work on {host}. The old one is as it was.", "bold red"),
}
_NOT_RESTORED = ("The new {name} does not work on {host}, and THE OLD ONE IS NOT BACK.", "bold red")


def serving_text(result: Serving) -> RenderableType:
    lost = result.restore and result.restore.state != "restored"
    headline, style = _NOT_RESTORED if lost else _HEADLINES[result.outcome]
    if result.outcome == "planned" and result.replaces:
        headline = headline.replace("serve", "stop and replace")
    hosts = ", ".join(rank.host for rank in result.ranks) or result.host
    parts: list[RenderableType] = [plain(headline.format(name=result.name, host=hosts), style)]
    parts += _failure(result) if result.failure else ()
    parts += ["", _table(_facts(result)), "", _table(_choices(result))]
    if result.outcome == "planned":
        parts += _block("Changes", "\n".join(result.diff)) if result.diff else ()
        for each in result.ranks or (result,):
            where = f" on {each.host}" * bool(result.ranks)
            variables = (f"{name}={shlex.quote(value)}" for name, value in each.env.items())
            parts += _block(f"Command{where}", shlex.join(each.argv))
            parts += _block(f"Environment{where}", "\n".join(variables) or "none")
            parts += _block(f"Unit {result.unit}{where}", each.unit_text)
    elif result.curl:
        parts += _block(f"Try it, on {result.host}", result.curl)
    return Group(*parts)


def stopped_text(result: Stopped) -> Text:
    if result.outcome == "absent":
        return plain(f"{result.name} is not on {result.host}; only the inventory listed it.")
    verb = "Would remove" if result.outcome == "planned" else "Removed"
    hosts = ", ".join((result.host, *result.workers))
    lines = [f"{verb} {result.name} from {hosts}. The model's files stay."]
    return plain("\n".join([*lines, *(f"Kept: {path}" for path in result.kept)]))


def _facts(result: Serving) -> Iterator[tuple[str, Text]]:
    gpus = [gpu for rank in result.ranks for gpu in rank.gpus] or result.gpus
    cards = Counter(g.name + f" ({g.architecture})" * bool(g.architecture) for g in gpus)
    smoke, title = result.smoke, engine_named(result.engine).title
    rows = {
        "model": result.model,
        "engine": " ".join(filter(None, (title, result.engine_version))),
        "GPUs": ", ".join(f"{count} × {card}" for card, count in cards.items()) or "none",
        "TP": str(result.tensor_parallel),
        "PP": str(result.pipeline_parallel) if result.ranks else None,
        "ranks": "\n".join(
            f"{r.rank}: {r.host}, {r.address} on {r.interface}" for r in result.ranks
        ),
        "quantization": f"{result.quantization}, KV cache {result.kv_type}",
        "GEMM": _gemm(result),
        "context": _context(result),
        "download": format_mib(result.download_mib) if result.download_mib else None,
        "unit": None if result.failure else f"{result.unit} ({result.scope})",
        "URL": None if result.failure else result.url,
        "boot": format_duration(result.boot_s) if result.boot_s is not None else None,
        "downtime": format_duration(result.downtime_s) if result.downtime_s else None,
    }
    yield from ((label, plain(text)) for label, text in rows.items() if text)
    if smoke.status == "pass":
        *known, timed = smoke.samples
        right = sum(sample.problem is None for sample in known)
        detail = f"{right} of {len(known)} known answers, {timed.expected} in {timed.seconds:.2f}s"
        yield "smoke", Text.assemble(("pass", "green"), f": {detail}")
    elif smoke.status == "fail":
        yield "smoke", plain("fail", "red")


def _gemm(result: Serving) -> str | None:
    if (gemm := result.gemm) is None:
        return None
    lines = [f"{gemm.backend}, {'with' if gemm.has_ck else 'without'} CK"]
    lines += (f"tuned: {path}" for path in gemm.tuned)
    if gemm.logged is not None:
        lines += [f"log: {line}" for line in gemm.logged] or ["the boot log names no GEMM kernel"]
    return "\n".join(lines)


def _context(result: Serving) -> str:
    if result.context_length is None:
        return f"unknown; {format_tokens(result.planned_context_length)} tokens were asked for"
    parts = [f"{format_tokens(result.context_length)} tokens a request"]
    if result.slots:
        parts.append(f"{result.slots} slot{'s' * (result.slots > 1)}")
    if result.kv_capacity_tokens:
        parts.append(f"{format_tokens(result.kv_capacity_tokens)} in the whole cache")
    return ", ".join(parts)


def _choices(result: Serving) -> Iterator[tuple[str, Text]]:
    for choice in result.choices:
        lossy = Text(" (lossy)" * choice.lossy, "yellow")
        reason, override = plain(f": {choice.reason} "), plain(f"[{choice.override}]", "dim")
        yield choice.setting, Text.assemble(plain(choice.value, "bold"), lossy, reason, override)


def _failure(result: Serving) -> Iterator[RenderableType]:
    yield plain(str(result.failure))
    for sample in result.smoke.samples:
        if sample.problem and sample.text is not None:
            yield plain(f"  {sample.prompt!r} -> {sample.text!r}")
    if result.log_tail:
        yield from _block("The end of its log", "\n".join(result.log_tail))
    if (restore := result.restore) and not restore.complete:
        lines = [restore.proof, *restore.journal, restore.repair and f"Run: {restore.repair}"]
        if restore.state != "restored":
            lines.append("If it cannot return, serve it again, or remove it with `fleet stop`.")
        yield from _block("Restore", "\n".join(filter(None, lines)))


def _block(title: str, text: str) -> list[RenderableType]:
    return ["", plain(f"{title}:", "bold"), verbatim(text)]


def _table(rows: Iterable[tuple[str, Text]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True, min_width=15)
    table.add_column(overflow="fold")
    for label, value in rows:
        table.add_row(label, value)
    return table
