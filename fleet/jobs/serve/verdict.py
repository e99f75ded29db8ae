"""From a boot's log and a server's replies to what is really being served."""

import json
import shlex

from fleet.engines import engine_named
from fleet.engines.api import Api
from fleet.engines.encoding import DOCUMENTS, QUERY
from fleet.engines.logtext import lines_of
from fleet.engines.replies import excerpt
from fleet.host.exchange import Replies
from fleet.jobs.serve import smoke
from fleet.quantities import format_tokens
from fleet.records.serving import Serving
from fleet.records.shape import Settings
from fleet.service.http import is_loopback
from fleet.service.questions import PROXY
from fleet.values import Task, updated

_TAIL_LINES = 15
_EXAMPLES: dict[Task, tuple[str, dict[str, object]]] = {
    "generate": (
        "/v1/completions",
        {"prompt": smoke.KNOWN[0][0], "max_tokens": 16, "temperature": 0},
    ),
    "embed": ("/v1/embeddings", {"input": DOCUMENTS[0]}),
    "rerank": ("/v1/rerank", {"query": QUERY, "documents": DOCUMENTS}),
}


def api_of(plan: Serving) -> Api:
    return engine_named(plan.engine).api.about(Settings(task=plan.task))


def boot_failure(rejected_as: str | None, reason: str | None, *, tested: bool = False) -> str:
    """The `what` of `after_death`, from the host's word for it and the window's own sentence."""
    if rejected_as in ("died", "fatal"):
        return "died in the smoke test" if tested else "died while it booted"
    return str(reason).removeprefix("it ")


def log_tail(log: str) -> tuple[str, ...]:
    return tuple(excerpt(line, 300) for line in lines_of(log)[-_TAIL_LINES:])


def after_death(plan: Serving, what: str, log: str, ending: str | None = None) -> Serving:
    """`what` completes a sentence about the engine: "died while it booted"."""
    engine, lines = engine_named(plan.engine), lines_of(log)
    said = engine.bootlog.read(log)
    cause = said.error or said.out_of_memory or (lines[-1] if lines else "it logged nothing")
    how = f" ({ending})" if ending else ""
    return updated(
        plan,
        failure=f"{engine.title} {what}{how}: {excerpt(cause, 500)}",
        log_tail=log_tail(log),
        context_length=None,
    )


def after_boot(plan: Serving, log: str, replies: Replies, max_latency_s: float) -> Serving:
    engine = engine_named(plan.engine)
    served = engine.api.served(replies)
    said = engine.bootlog.read(log).completed_by(served)
    tested = smoke.judge(api_of(plan), replies, max_latency_s)
    sizes = (served.shape.context_per_slot, said.shape.context_per_slot, said.capacity_tokens)
    context = min(filter(None, sizes), default=None) if any(sizes[:2]) else None
    gemm = plan.gemm and engine.launcher.observe(plan.gemm, log)
    failure = None
    if tested.problem:
        crashed = said.error if any(sample.text is None for sample in tested.samples) else None
        failure = f"The smoke test failed: {tested.problem}" + (f" ({crashed})" if crashed else "")
    elif plan.gpus and served.on_cpu:
        failure = f"{engine.title} was given a GPU and runs on the CPU"
    spill = said.spill if plan.gpus and not plan.offloaded else None
    # llama.cpp says of every encoder that it cannot speculate, though nobody asked it to.
    warnings = [w for w in said.warnings if plan.task == "generate" or "speculative" not in w]
    warnings += filter(None, [spill])
    if context and context < plan.planned_context_length:
        now, planned = format_tokens(context), format_tokens(plan.planned_context_length)
        warnings.append(f"a request can use {now} tokens, not the {planned} planned")
    name = served.model or plan.served_name
    return updated(
        plan,
        served_name=name,
        slots=served.shape.slots or said.shape.slots or plan.slots,
        context_length=context,
        kv_capacity_tokens=said.capacity_tokens if plan.task == "generate" else None,
        gemm=gemm,
        gemm_backend=gemm.backend if gemm else None,
        curl=None if failure else _curl(plan, name),
        smoke=tested,
        failure=failure,
        warnings=(*plan.warnings, *(f"{w[0].upper()}{w[1:]}." for w in warnings)),
    )


def with_open_paths(result: Serving, paths: tuple[str, ...]) -> Serving:
    """`paths` generated without the server's API key."""
    warnings = result.warnings
    if paths and not is_loopback(result.bind):
        answers = f"it answers {' and '.join(paths)} without its API key"
        warnings += (
            f"--bind {result.bind} opens the server to the network, and {answers}. {PROXY}",
        )
    return updated(result, open_paths=paths, warnings=warnings)


def _curl(plan: Serving, name: str) -> str:
    path, body = _EXAMPLES[plan.task]
    words = ["curl", "-s", f"{plan.url}{path}", "-d", json.dumps({"model": name, **body})]
    words += ["-H", "Content-Type: application/json"]
    key = ' -H "Authorization: Bearer $API_KEY"' if plan.has_api_key else ""
    return shlex.join(words) + key
