"""SGLang's log. Each rank logs its own sizes, to a hundredth of a GiB."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from fleet.engines.bootlog import BootLog
from fleet.engines.logtext import first_line, first_of_each, last_integer, lines_of, total
from fleet.engines.pythonlog import TORCH_OUT_OF_MEMORY, after_ready, last_python_boot, root_cause
from fleet.engines.sglang.api import UNLIMITED_SLOTS
from fleet.records.ledger import DeviceLedger, Ledger
from fleet.records.shape import Shape

_PREFIX = re.compile(r"^(?:\[\d{4}-\d\d-\d\d [\d:.]+ ?(?P<rank>[A-Z_\d ]*)\] )?")
_BOOT_BEGINS = r"^server_args="
_WARMED_UP = "The server is fired up"
_HARMLESS = "Ignore import error"
_OUT_OF_MEMORY = (
    r"Loaded weights leave no GPU memory",
    r"Not enough memory\. Please try to increase",
    r"state cache is too small to serve",
    TORCH_OUT_OF_MEMORY,
)
_WARNINGS = (
    r"is larger than the profiled value",
    r"max_running_requests (is capped|was reduced)",
    r"memory capacity is unbalanced",
    r"KV cache pool is full",
)
_GIB = r"(\d{1,6}\.\d+) ?GB"
_SIZES = {
    "model_mib": (r"^Load weight end\.", rf"mem usage={_GIB}"),
    "kv_mib": (r"KV Cache is allocated|sizing: KV cache allocated", rf"size: {_GIB}"),
    "state_mib": (r"^Mamba Cache is allocated", rf"size: {_GIB}"),
    "other_mib": (r"^Capture .*graph end\.", rf"mem usage={_GIB}"),
}
"""The line that gives each figure, and the sizes in it that add up to the figure."""


def read(text: str) -> BootLog:
    prefixes = filter(None, map(_PREFIX.match, lines_of(text)))
    logged = [(prefix["rank"] or "", prefix.string[prefix.end() :]) for prefix in prefixes]
    logged = logged[last_python_boot([line for _, line in logged], _BOOT_BEGINS) :]
    lines = [line for _, line in logged if _HARMLESS not in line]
    since = after_ready(lines) or lines
    # Each copy of the model has a pool of its own.
    copies = len({found[0] for rank, _ in logged if (found := re.match(r"DP\d+", rank))}) or 1
    tokens = last_integer(lines, r"^max_total_num_tokens=(\d+)")
    slots = last_integer(lines, r"^max_total_num_tokens=.* max_running_requests=(\d+)")
    context = last_integer(lines, r"^max_total_num_tokens=.* context_len=(\d+)")
    return BootLog(
        ledger=_ledger(logged, on_host=first_line(lines, ["available_cpu_mem="]) is not None),
        shape=Shape(
            slots=slots * copies if slots and slots * copies < UNLIMITED_SLOTS else None,
            context_per_slot=context,
            shared_pool=True,
        ),
        capacity_tokens=tokens and tokens * copies,
        ready=first_line(lines, [_WARMED_UP]) is not None,
        out_of_memory=first_line(lines, _OUT_OF_MEMORY),
        error=first_line(since, _OUT_OF_MEMORY) or root_cause(since),
        warnings=tuple(_warnings(lines, tokens, context)),
    )


def _warnings(lines: Sequence[str], tokens: int | None, context: int | None) -> Iterator[str]:
    yield from first_of_each(lines, _WARNINGS)
    if tokens and context and tokens < context:
        yield f"its cache holds {tokens:,} tokens, so no request can use the context of {context:,}"


def _ledger(logged: Sequence[tuple[str, str]], *, on_host: bool) -> Ledger:
    by_rank: dict[str, list[str]] = defaultdict(list)
    for rank, line in logged:
        by_rank[rank].append(line)
    ranks = {rank: sizes for rank in sorted(by_rank) if (sizes := _sizes(by_rank[rank]))}
    totals = {name: total(sizes.get(name) for sizes in ranks.values()) for name in _SIZES}
    return Ledger(
        **totals,
        extra_mib=total(sizes.get("extra_mib") for sizes in ranks.values()),
        devices=tuple(_device(rank or "rank 0", sizes, on_host) for rank, sizes in ranks.items()),
    )


def _device(name: str, sizes: Mapping[str, float], on_host: bool) -> DeviceLedger:
    own = {key: sizes.get(key) for key in ("model_mib", "kv_mib", "state_mib")}
    return DeviceLedger.model_validate({"device": name, "on_host": on_host, **own})


def _sizes(lines: Sequence[str]) -> dict[str, float]:
    """A draft model's weights are the second to load, and its pool is the second to be made."""
    found: dict[str, float] = defaultdict(float)
    pooled = False
    for line in lines:
        pooled = pooled or line.startswith("Memory pool end")
        for name, (marker, size) in _SIZES.items():
            if re.search(marker, line) and (parts := re.findall(size, line)):
                is_drafts = name in found and (name == "model_mib" or (name == "kv_mib" and pooled))
                found["extra_mib" if is_drafts else name] += 1024 * sum(map(float, parts))
    return {name: round(size, 2) for name, size in found.items()}
