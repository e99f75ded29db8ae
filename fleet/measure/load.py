"""From `--load` and `--slo` to the requests that production and every arm will get."""

import math
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

from fleet.errors import BadInput
from fleet.inventory.schema import Service
from fleet.inventory.workload import MAX_REQUESTS, Load, parse_load, parse_slo
from fleet.measure.load_file import read_requests
from fleet.quantities import format_list, format_tokens
from fleet.records.audit import Finding
from fleet.records.census import Arm
from fleet.records.load import LoadPlan
from fleet.service.findings import caution, refusal
from fleet.values import Task, updated

MAX_OUTPUT_IN_ALL = 2 * 1024**2
"""The host keeps a line for each token that a server writes."""
MAX_INPUT_IN_A_LEVEL = 16 * 1024**2
"""The host writes a level's requests to its disk first."""
_USUAL_REQUESTS = 32
_FASTEST_STREAM = 500
"""Requests a second."""
_BYTES_PER_TOKEN = 5


def plan_load(service: Service, folder: Path) -> LoadPlan | None:
    """`service` has the options applied. A relative `file` is in `folder`."""
    if "load" not in service.probes:
        return None
    load = parse_load(service.load or "")
    lines = read_requests(folder / Path(load.file).expanduser()) if load.file else ()
    inputs = [len(str(line)) // _BYTES_PER_TOKEN for line in lines] or [load.input or 1]
    outputs = [line.get("max_tokens", load.output) * line.get("n", 1) for line in lines]
    outputs = outputs or [load.output]
    most = min(
        MAX_REQUESTS,
        MAX_INPUT_IN_A_LEVEL * len(inputs) // sum(inputs),
        MAX_OUTPUT_IN_ALL * len(outputs) // sum(outputs) // len(load.levels),
    )
    counts = tuple(_count(load, streams, rate, len(lines), most) for streams, rate in load.levels)
    if max(counts) > most:
        raise BadInput(
            f"--load: a level of {max(counts):,} requests is over the limit, "
            f"which is {most:,} for requests of this size.",
            "Ask for fewer requests, levels or tokens.",
        )
    slo = parse_slo(service.slo) if service.slo else ()
    return LoadPlan(load=load, slo=slo, counts=counts, seed=secrets.randbits(27), lines=lines)


def _count(load: Load, streams: int | None, rate: float | None, lines: int, most: int) -> int:
    if load.duration_s and rate:
        return min(math.ceil(load.duration_s * rate), load.requests or 2**63)
    if load.duration_s:
        enough = math.ceil(load.duration_s * _FASTEST_STREAM) * (streams or 1)
        return load.requests or max(min(most, enough), streams or 1)
    return load.requests or max(lines or _USUAL_REQUESTS, 2 * (streams or 0))


def fitted(plan: LoadPlan | None, servers: Sequence[Arm]) -> LoadPlan | None:
    """Sizes that the operator left out shrink to fit the smallest slot."""
    slots = [size for arm in servers if (size := arm.requested.context_per_slot)]
    if plan is None or not slots or not plan.load.input:
        return plan
    load, slot = plan.load, min(slots)
    sizes = {
        "input": min(plan.load.input, load.prefix + max(8, (slot - load.prefix) // 2)),
        "output": min(load.output, max(1, slot // 4)),
    }
    left_out = {key: size for key, size in sizes.items() if key not in load.model_fields_set}
    return updated(plan, load=updated(load, **left_out))


def load_findings(
    plan: LoadPlan | None, servers: Sequence[Arm], task: Task, *, streams_live: bool = True
) -> Iterator[Finding]:
    if plan is None:
        return
    tokenwise = [one.name for one in plan.slo if one.metric != "latency"]
    if tokenwise and task != "generate":
        message = f"This server writes no tokens, so {tokenwise[0]} cannot be met."
        yield refusal("slo", message, "Set a limit on latency, as --slo 'latency.p95<200ms'.")
    elif not streams_live and (gaps := [o.name for o in plan.slo if o.metric in ("itl", "stall")]):
        message = f"This server replays finished answers, so {gaps[0]} cannot be measured."
        yield refusal("slo", message, "Set a limit on ttft or latency instead.")
    if not plan.load.input:
        return
    need = plan.load.input + (plan.load.output if task == "generate" else 0)
    if small := [arm.name for arm in servers if (arm.requested.context_per_slot or need) < need]:
        yield caution(
            "load",
            f"A request of the load takes {format_tokens(need)} tokens, "
            f"more than a slot of {format_list(small)}.",
        )
