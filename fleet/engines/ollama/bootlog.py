"""Ollama's log, of which only the last load of a model is read."""

import re
from collections.abc import Sequence

from fleet.engines.bootlog import BootLog
from fleet.engines.llamacpp import bootlog as llamacpp
from fleet.engines.llamacpp.ledger import Buffer, added_up
from fleet.engines.logtext import CANNOT_START, first_line, first_of_each, last_match, lines_of
from fleet.records.ledger import Ledger
from fleet.records.shape import Shape

_STARTED = r'msg="server config"'
LOADING = r'msg="starting (?:runner|llama-server)".* --model '
"""From 0.30 on, its runner is llama-server."""
_READY = r"(runner|llama-server) started in"
_REQUEST = r"Parallel:(\d{1,9}) .*KvSize:(\d{1,18}) KvCacheType:(\w*)"
_SIZE = re.compile(r" -c (\d{1,18}) -np (\d{1,9})")
_BUFFER = re.compile(
    r'msg="(model weights|kv cache|compute graph)" device=(\S+) size="(\d+(?:\.\d+)?) (\w+)"'
)
_KINDS = {"model weights": "model", "kv cache": "kv", "compute graph": "compute"}
_MIB = {"B": 2**-20, "KiB": 2**-10, "MiB": 1, "GiB": 2**10}
_OUT_OF_MEMORY = (r"requires more (system|gpu) memory|cudaMalloc failed|out of memory",)
_ERRORS = (r"^Error: ", r'msg="(Load failed|error loading)', r"level=ERROR", CANNOT_START)
_WARNINGS = (r"context size too large", r"not currently support parallel", r"(?i)kv.cache.type")


def read(text: str) -> BootLog:
    lines = _from_last(_from_last(lines_of(text), _STARTED), LOADING)
    # Where a model runs on llama.cpp, its own figures are those that were really allocated.
    inner = llamacpp.read("\n".join(lines))
    ready = first_line(lines, [_READY]) is not None
    out_of_memory = inner.out_of_memory or first_line(lines, _OUT_OF_MEMORY)
    error = None if ready else out_of_memory or inner.error or first_line(lines, _ERRORS)
    warned = [line for line in _from_last(lines_of(text), _STARTED) if "level=WARN" in line]
    return BootLog(
        ledger=inner.ledger if inner.ledger.model_mib else _ledger(lines),
        shape=_shape_in_command(lines[0]) if _runs_llama_server(lines) else _shape(lines),
        ready=ready,
        out_of_memory=out_of_memory and _message(out_of_memory),
        error=error and _message(error),
        spill=inner.spill or _spill(lines),
        warnings=tuple(map(_message, first_of_each(warned, _WARNINGS))),
    )


def _from_last(lines: Sequence[str], pattern: str) -> Sequence[str]:
    return lines[max((n for n, line in enumerate(lines) if re.search(pattern, line)), default=0) :]


def _message(line: str) -> str:
    return re.sub(r'^time=.*? msg="([^"]*)"', r"\1", line)


def _runs_llama_server(lines: Sequence[str]) -> bool:
    return first_line(lines[:1], ['msg="starting llama-server"']) is not None


def _shape_in_command(line: str) -> Shape:
    size, kv_type = _SIZE.search(line), re.search(r" --cache-type-k (\w+)", line)
    if not size or not int(size[2]):
        return Shape()
    return _divided(int(size[1]), int(size[2]), kv_type[1] if kv_type else "")


def _divided(cells: int, slots: int, kv_type: str) -> Shape:
    return Shape(
        slots=slots, context_per_slot=cells // slots, shared_pool=False, kv_type=kv_type or "f16"
    )


def _shape(lines: Sequence[str]) -> Shape:
    if not (asked := last_match(lines, _REQUEST)) or not int(asked[1]):
        return Shape()
    return _divided(int(asked[2]), int(asked[1]), asked[3])


def _ledger(lines: Sequence[str]) -> Ledger:
    found = (match.groups() for match in map(_BUFFER.search, lines) if match)
    sizes = {(d, _KINDS[kind]): float(n) * _MIB[unit] for kind, d, n, unit in found if unit in _MIB}
    return added_up([Buffer(device, kind, mib) for (device, kind), mib in sizes.items()])


def _spill(lines: Sequence[str]) -> str | None:
    layers = last_match(lines, r"offloaded (\d+)/(\d+) layers")
    if layers and 0 < int(layers[1]) < int(layers[2]):
        return f"only {layers[1]} of {layers[2]} layers are on the GPU"
    return None
