"""vLLM's log. Its memory figures are for one rank, and some versions repeat them for each."""

import re
from collections.abc import Sequence

from fleet.engines.bootlog import BootLog
from fleet.engines.logtext import first_line, first_of_each, last_gib_as_mib, last_integer, lines_of
from fleet.engines.pythonlog import TORCH_OUT_OF_MEMORY, after_ready, last_python_boot, root_cause
from fleet.records.ledger import Ledger
from fleet.records.shape import Shape

_PREFIX = re.compile(
    r"^(?:\(\w+ pid=\d+\) *)*(?:(?P<level>[A-Z]+) \d\d-\d\d [\d:.]+ (?:\[\S+\]|\S+\]) *)?"
)
_BOOT_BEGINS = r"^(non-default )?args: "
_OUT_OF_MEMORY = (
    r"Free memory on device .* on startup is less than",
    r"exceeds available Mamba cache blocks",
    r"To serve at least one request with the model.?s max seq len",
    r"is larger than the maximum number of tokens that can be stored in KV cache",
    r"No available memory for the cache blocks",
    r"out of memory occurred when warming up",
    TORCH_OUT_OF_MEMORY,
)
_SIZES = {
    "model_mib": (r"(?:Loading model weights|Model loading) took ",),
    # Where the cache is sized after the warm-up, what is available before it is only an estimate.
    "kv_mib": (
        r"Extended KV cache to \d+ blocks \(",
        r"(?:Available KV cache memory: |kv_cache_size=|reserved for KV Cache is )",
    ),
    # The second has the estimate of the graphs in it.
    "compute_mib": (
        r"(?:torch peak memory increase: |activation peak memory takes )",
        r" (?=[\d.]+ GiB for peak activation)",
    ),
}
"""What stands before each figure, the best wording first."""
_WARNINGS = (
    r"support for FP8 computation",
    r"Cannot use FlashAttention",
    r"is preempted by",
    r"api_server` command is deprecated",
)


def read(text: str) -> BootLog:
    prefixes = filter(None, map(_PREFIX.match, lines_of(text)))
    logged = [(prefix["level"], prefix.string[prefix.end() :]) for prefix in prefixes]
    last_boot = logged[last_python_boot([line for _, line in logged], _BOOT_BEGINS) :]
    lines = [line for _, line in last_boot]
    # Optional libraries that fail to import are logged, with a traceback, as warnings.
    serious = [line for level, line in last_boot if level not in ("WARNING", "DEBUG")]
    serving = after_ready(serious)
    since = serious if serving is None else serving
    return BootLog(
        ledger=_ledger(lines),
        shape=Shape(
            slots=last_integer(lines, r"'max_num_seqs': (\d+)"),
            context_per_slot=_context(lines),
            shared_pool=True,
        ),
        capacity_tokens=_capacity(lines),
        ready=serving is not None,
        out_of_memory=first_line(serious, _OUT_OF_MEMORY),
        error=first_line(since, _OUT_OF_MEMORY) or root_cause(since),
        warnings=first_of_each(lines, _WARNINGS),
    )


def _context(lines: Sequence[str]) -> int | None:
    return last_integer(lines, r"Maximum concurrency for (\d[\d,]*) tokens") or last_integer(
        lines, r"(?:Using max model len |max_seq_len=)(\d+)"
    )


def _capacity(lines: Sequence[str]) -> int | None:
    if tokens := last_integer(lines, r"KV cache size: (\d[\d,]*) tokens"):
        return tokens
    blocks = last_integer(lines, r"# (?:GPU|cuda|rocm) blocks: (\d+)")
    return blocks and blocks * (last_integer(lines, r"\bblock_size=(\d+)") or 16)


def _ledger(lines: Sequence[str]) -> Ledger:
    def ranks(kind: str) -> int:
        return last_integer(lines, rf"\b{kind}_parallel_size(?:': |=)(\d{{1,3}})") or 1

    logged = (
        (name, last_gib_as_mib(lines, before))
        for name in _SIZES
        for before in reversed(_SIZES[name])
    )
    sizes = {name: size for name, size in logged if size is not None}
    # Stages of a pipeline differ, and the log has the figures of only some.
    if ranks("pipeline") > 1 or not sizes:
        return Ledger()
    count = ranks("tensor") * ranks("data")
    on_host = first_line(lines, ["device_config=cpu"]) is not None
    devices = [{"device": f"rank {rank}", "on_host": on_host, **sizes} for rank in range(count)]
    totals = {name: round(size * count, 2) for name, size in sizes.items()}
    return Ledger.model_validate({**totals, "devices": devices})
