"""ATOM's log: one memory budget for each rank, and no figure for the weights."""

import re
from collections.abc import Iterator, Sequence

from fleet.engines.bootlog import BootLog
from fleet.engines.logtext import first_line, last_integer, lines_of, total
from fleet.engines.pythonlog import TORCH_OUT_OF_MEMORY, after_ready, last_python_boot, root_cause
from fleet.records.ledger import DeviceLedger, Ledger
from fleet.records.shape import Shape

TRITON_MISSING = r"Triton .*GEMM not available"
UNTUNED = "not found tuned config"

_PREFIX = re.compile(r"^\[(?:atom|aiter)[ \d:]*\] *")
_BUDGET = re.compile(r"Memory budget: .*block_bytes=(\d+), num_kvcache_blocks=(\d+)")
_OUT_OF_MEMORY = (
    r"Not enough memory for KV cache|Per-request cache tensor",
    TORCH_OUT_OF_MEMORY,
    "OUT_OF_RESOURCES",
)
_FAULTS = (r"Memory access fault", r"HSA_STATUS_ERROR")
_AFTERMATH = (r"InductorError|cluster_dims", r"proc died", r"SHUTDOWN signal")


def read(text: str) -> BootLog:
    lines = [_PREFIX.sub("", line) for line in lines_of(text)]
    lines = lines[last_python_boot(lines, r"^Engine kwargs: ") :]
    serving = after_ready(lines)
    since = lines if serving is None else serving
    asked = last_integer(lines, r"Concurrent capacity .*max_model_len=(\d+)")
    blocks = last_integer(lines, r"Concurrent capacity .*pool_blocks=(\d+)")
    block_size = last_integer(lines, r"Concurrent capacity .*block_size=(\d+)")
    pool = blocks * block_size if blocks and block_size else None
    return BootLog(
        ledger=_ledger(lines),
        shape=Shape(
            slots=last_integer(lines, r"Concurrent capacity .*max_slots=(\d+)"),
            # It boots with a pool that is smaller than one context.
            context_per_slot=min(filter(None, (asked, pool)), default=None),
            shared_pool=True,
        ),
        capacity_tokens=pool,
        ready=serving is not None,
        out_of_memory=first_line(lines, _OUT_OF_MEMORY),
        error=_error(since),
        warnings=tuple(_warnings(lines, asked, pool)),
    )


def _error(lines: Sequence[str]) -> str | None:
    cause = first_line(lines, (*_OUT_OF_MEMORY, *_FAULTS)) or root_cause(lines)
    if cause and re.search(r"KeyError: '\w+For(CausalLM|ConditionalGeneration)'", cause):
        return f"{cause} (this ATOM does not have that architecture)"
    return cause or first_line(lines, _AFTERMATH)


def _ledger(lines: Sequence[str]) -> Ledger:
    budgets = [(int(match[1]), int(match[2])) for match in map(_BUDGET.search, lines) if match]
    # Every rank holds the same blocks, so the one with the least room settles their number.
    blocks = min((count for _, count in budgets), default=0)
    devices = tuple(
        DeviceLedger(device=f"rank {rank}", on_host=False, kv_mib=round(size * blocks / 2**20, 2))
        for rank, (size, _) in enumerate(budgets)
    )
    return Ledger(kv_mib=total(device.kv_mib for device in devices), devices=devices)


def _warnings(lines: Sequence[str], asked: int | None, pool: int | None) -> Iterator[str]:
    if asked and pool and pool < asked:
        yield f"the cache holds {pool:,} tokens, less than one context of {asked:,}"
    if line := first_line(lines, [TRITON_MISSING]):
        yield f"Triton GEMM is not in use, and ATOM fell back to AITER's kernels: {line}"
    if line := first_line(lines, [r"(?i)LoadKernel.*gemm|gemm\w*_asm|\basm\w*gemm"]):
        yield f"an ASM GEMM kernel was loaded: {line}"
    untuned = {line for line in lines if UNTUNED in line}
    if untuned:
        yield f"GEMM shapes with no tuned configuration, which use AITER's default: {len(untuned)}"
