"""The pages for serve and stop."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping

from fleet.cli.views.bake import bake_notes
from fleet.cli.views.page import (
    WITHOUT_DRY,
    Block,
    Cell,
    Note,
    Notes,
    Page,
    Tone,
    Verbatim,
    counted,
    fleet_command,
    labelled,
)
from fleet.cli.views.restore import repair_commands, requests_notes, restore_blocks, restore_state
from fleet.engines import engine_named
from fleet.quantities import format_duration, format_mib, format_tokens
from fleet.records.serving import Serving, Stopped

_HEADLINES: Mapping[str, tuple[str, Tone]] = {
    "planned": ("Would serve {name} on {host}. Nothing was changed.", ""),
    "started": ("{name} is serving on {host}.", "good"),
    "replaced": ("{name} was replaced on {host}, and is serving.", "good"),
    "unchanged": ("{name} runs on {host} already. Nothing was changed.", ""),
    "withdrawn": ("{name} does not work on {host}, and was taken away.", "bad"),
    "reverted": ("The new {name} does not work on {host}. The old one is as it was.", "bad"),
}
_NOT_RESTORED = "The new {name} does not work on {host}, and THE OLD ONE IS NOT BACK."
_UNFINISHED = "The new {name} was kept on {host}, but PRODUCTION IS NOT FULLY BACK."


def serving_page(result: Serving) -> Page:
    headline, tone = _HEADLINES[result.outcome]
    unfinished = result.restore is not None and not result.restore.complete
    if unfinished and not result.failure:
        headline, tone = _UNFINISHED, "bad"
    elif result.restore and result.restore.state != "restored":
        headline, tone = _NOT_RESTORED, "bad"
    elif result.outcome == "planned" and result.replaces:
        headline = headline.replace("serve", "stop and replace")
    hosts = ", ".join(rank.host for rank in result.ranks) or result.host
    blocks = [*_failure(result), *_restore(result)]
    blocks += [labelled(_facts(result)), labelled(_choices(result))]
    name, host = result.name, result.host
    then = repair_commands(result.restore) or ["# Mend the cause, and run the same command again"]
    if result.outcome in ("replaced", "reverted"):
        blocks.append(Notes("", requests_notes(result.requests)))
    if result.outcome == "planned":
        blocks += _planned(result)
        then = [WITHOUT_DRY]
    elif not (result.failure or unfinished):
        blocks.append(Notes("", list(bake_notes(result.bake))))
        blocks.append(_to_copy(f"Try it, on {host}", result.curl or ""))
        audit = fleet_command("audit", host=host, service=name)
        then = [fleet_command("attach", host=host) if result.bake else audit]
    return Page(headline.format(name=name, host=hosts), (), blocks, tone, next_commands=then)


def stopped_page(result: Stopped) -> Page:
    services = fleet_command("services", host=result.host)
    then = [WITHOUT_DRY if result.outcome == "planned" else services]
    if result.outcome == "absent":
        title = f"{result.name} is not on {result.host}; only the inventory listed it."
        return Page(title, (), (), next_commands=then)
    verb = "Would remove" if result.outcome == "planned" else "Removed"
    hosts = ", ".join((result.host, *result.workers))
    title = f"{verb} {result.name} from {hosts}. The model's files stay."
    cost = requests_notes(result.requests) if result.requests.held is not None else []
    return Page(title, (), [Notes("", cost), Verbatim("Kept", result.kept)], next_commands=then)


def _planned(result: Serving) -> Iterator[Block]:
    yield _to_copy("Changes", "\n".join(result.diff))
    for each in result.ranks or (result,):
        where = f" on {each.host}" if result.ranks else ""
        variables = (f"{name}={shlex.quote(value)}" for name, value in each.env.items())
        yield _to_copy(f"Command{where}", shlex.join(each.argv))
        yield _to_copy(f"Environment{where}", "\n".join(variables) or "none")
        yield _to_copy(f"Unit {result.unit}{where}", each.unit_text)


def _to_copy(title: str, text: str) -> Verbatim:
    return Verbatim(title, text.rstrip("\n").split("\n") if text else (), indented=False)


def _facts(result: Serving) -> Iterator[tuple[str, str | None]]:
    gpus = [gpu for rank in result.ranks for gpu in rank.gpus] or result.gpus
    cards = Counter(f"{g.name} ({g.architecture})" if g.architecture else g.name for g in gpus)
    yield "model", result.model
    yield "engine", f"{engine_named(result.engine).title} {result.engine_version or ''}".strip()
    yield "GPUs", ", ".join(f"{count} × {card}" for card, count in cards.items()) or "none"
    yield "TP", str(result.tensor_parallel)
    yield "PP", str(result.pipeline_parallel) if result.ranks else None
    for rank in result.ranks:
        yield f"rank {rank.rank}", f"{rank.host}, {rank.address} on {rank.interface}"
    yield "quantization", f"{result.quantization}, KV cache {result.kv_type}"
    if gemm := result.gemm:
        yield "GEMM", f"{gemm.backend}, {'with' if gemm.has_ck else 'without'} CK"
        yield from (("", f"tuned: {path}") for path in gemm.tuned)
        yield from (("", f"log: {line}") for line in gemm.logged or ())
        if gemm.logged is not None and not gemm.logged:
            yield "", "the boot log names no GEMM kernel"
    yield "context", _context(result)
    yield "download", format_mib(result.download_mib) if result.download_mib else None
    yield "unit", None if result.failure else f"{result.unit} ({result.scope})"
    yield "URL", None if result.failure else result.url
    yield "boot", format_duration(result.boot_s) if result.boot_s is not None else None
    yield "downtime", format_duration(result.downtime_s) if result.downtime_s else None
    if result.smoke.status == "pass":
        *known, timed = result.smoke.samples
        right = f"{sum(sample.problem is None for sample in known)} of {len(known)} known answers, "
        yield "smoke", f"pass: {right if known else ''}{timed.expected} in {timed.seconds:.2f}s"
    elif result.smoke.status == "fail":
        yield "smoke", "fail"


def _context(result: Serving) -> str:
    if result.context_length is None:
        return f"unknown; {format_tokens(result.planned_context_length)} tokens were asked for"
    parts = [f"{format_tokens(result.context_length)} tokens a request"]
    if result.slots:
        parts.append(counted(result.slots, "slot"))
    if result.kv_capacity_tokens:
        parts.append(f"{format_tokens(result.kv_capacity_tokens)} in the whole cache")
    return ", ".join(parts)


def _choices(result: Serving) -> Iterator[tuple[str, str]]:
    for choice in result.choices:
        chosen = f"{choice.value} (lossy)" if choice.lossy else choice.value
        yield choice.setting, f"{chosen}: {choice.reason} [{choice.override}]"


def _failure(result: Serving) -> Iterator[Block]:
    if not result.failure:
        return
    yield Notes("", [Note(Cell("cause", "bad"), " ".join(result.failure.split("\n")))])
    wrong = (each for each in result.smoke.samples if each.problem and each.text is not None)
    yield Verbatim("Wrong answers", [f"{each.prompt!r} -> {each.text!r}" for each in wrong])
    yield Verbatim("The end of its log", result.log_tail)


def _restore(result: Serving) -> Iterator[Block]:
    if (restore := result.restore) and not restore.complete:
        rows = [Note(restore_state(restore), restore.proof or "")]
        if result.failure and restore.state != "restored":
            advice = "If it cannot return, serve it again, or remove it with `fleet stop`."
            rows.append(Note(Cell("fix", "dim"), advice, has_code=True))
        yield Notes("The old one" if result.failure else "Production", rows)
        yield from restore_blocks(restore)
