"""llama-server's log, in every wording from 2024 on."""

import json
import re
from collections.abc import Iterator, Sequence

from fleet.engines.bootlog import BootLog
from fleet.engines.llamacpp.ledger import read_ledger, split, without_trials
from fleet.engines.logtext import (
    CANNOT_START,
    first_line,
    first_of_each,
    last_boot,
    last_integer,
    last_match,
    lines_of,
    total,
)
from fleet.engines.replies import text_at
from fleet.records.ledger import Ledger
from fleet.records.shape import Shape

_PREFIX = re.compile(r"^(?:\[ *\d+\] )?(?:\d+\.\d\d\.\d{3}\.\d{3} )?(?:[DIWE] )?")
_MILESTONES = (
    r"^ggml_cuda_init: (found|failed)",
    r"^build(_info)?: |^log_info: verbosity|^cmn .* verbosity = \d",
    r"^srv +load_model: loading model ",
)
_REJECTED = r"^error: (invalid|unknown)|^error while handling"
_READY = r"(?<!HTTP )server is listening on|^srv +\S+ +listening on|HTTP server listening"
_OUT_OF_MEMORY = (
    r"cudaMalloc failed: out of memory|(CUDA|ROCm|HIP) error: out of memory",
    r"Device memory allocation of size \d+ failed|ErrorOutOfDeviceMemory",
    r"failed to allocate (\S+ )?buffer of size|insufficient memory \(attempted",
    r"unable to allocate \S+ buffer|failed to allocate buffer for \w+ cache",
    r"failed to allocate compute (\w+ )?buffers|std::bad_alloc",
)
_CRASHES = (r"(CUDA|ROCm|HIP) error: ", r"GGML_ASSERT\(|GGML_ABORT|: fatal error", r"^what\(\):")
_BOOT_ERRORS = (
    _REJECTED,
    r"error while loading shared libraries",
    r"couldn't bind",
    r"gguf_init\w*: (failed|invalid)",
    r"error loading model",
    r"requires flash_attn|does not divide|failed to initialize the context",
    r"failed to (load|create) (\w+ )?(model|context)",
    r"exiting due to",
    r": (No such file or directory|command not found|Permission denied|unbound variable)$",
    r"Segmentation fault|Illegal instruction|Bus error",
)
_NO_GPU = r"failed to initialize (CUDA|ROCm)|no usable GPU found"
_WARNINGS = (
    r"- capping",
    r"context size reduced from",
    r"retrying without pipeline parallelism",
    r"failed to fit params",
    r"Flash Attention (was auto, set to disabled|not supported)",
    r"speculative decoding not supported",
    r"failed to mlock",
    _NO_GPU,
)


def read(text: str) -> BootLog:
    logged = [_message(line) for line in lines_of(text)]
    start = last_boot(logged, _MILESTONES, ready=_READY, stillborn=f"{_REJECTED}|{CANNOT_START}")
    lines = without_trials(logged[start:])
    main, extra = split(lines)
    ledger, doubts = read_ledger(main, extra)
    ready_at = next((n for n, line in enumerate(lines) if re.search(_READY, line)), None)
    out_of_memory = first_line(lines, _OUT_OF_MEMORY)
    if ready_at is None:
        error = first_line(lines, (*_OUT_OF_MEMORY, *_CRASHES, *_BOOT_ERRORS))
    else:
        error = first_line(lines[ready_at:], (*_OUT_OF_MEMORY, *_CRASHES))
    return BootLog(
        ledger=ledger,
        shape=_shape(lines, main),
        capacity_tokens=last_integer(main, r"^llama_\w+: n_ctx += (\d+)"),
        ready=ready_at is not None,
        out_of_memory=out_of_memory,
        error=None if ready_at is None and _recovered(lines, error) else error,
        spill=next(_spills(main, ledger), None),
        warnings=(*doubts, *first_of_each(lines, _WARNINGS)),
    )


def _message(line: str) -> str:
    if line.startswith('{"'):
        try:
            return (text_at(json.loads(line), "msg") or line).strip()
        except (ValueError, RecursionError):
            return line
    return _PREFIX.sub("", line)


def _recovered(lines: Sequence[str], error: str | None) -> bool:
    """The slots are made after every allocation, so one that failed before them was survived."""
    if error is None or not first_line([error], _OUT_OF_MEMORY):
        return False
    return first_line(lines[lines.index(error) :], [r"n_slots = \d+"]) is not None


def _shape(lines: Sequence[str], main: Sequence[str]) -> Shape:
    unified = last_match(lines, r"n_slots = .*kv_unified = '(true|false)'") or last_match(
        main, r"kv_unified += (true|false)"
    )
    slots = last_integer(lines, r"n_slots ?= ?(\d+)")
    per_slot = last_integer(lines, r"(?:new slot, n_ctx|n_ctx_slot) ?= ?(\d+)")
    return Shape(
        slots=slots or last_integer(main, r"n_seq_max += (\d+)"),
        context_per_slot=per_slot or last_integer(main, r"n_ctx_(?:per_)?seq += (\d+)"),
        shared_pool=unified[1] == "true" if unified else None,
    )


def _spills(lines: Sequence[str], ledger: Ledger) -> Iterator[str]:
    if line := first_line(lines, [r"failed to initialize (CUDA|ROCm)"]):
        yield f"it runs on the CPU: {line}"
    has_gpu = any(not device.on_host for device in ledger.devices)
    if not has_gpu and not first_line(lines, [r"using device |found [1-9]\d* \w+ devices"]):
        return
    layers = last_match(lines, r"offloaded (\d+)/(\d+) layers")
    if layers and int(layers[1]) < int(layers[2]):
        yield f"only {layers[1]} of {layers[2]} layers are on the GPU"
    if experts := last_match(lines, r"\( *([1-9]\d*) overflowing\)"):
        yield f"--fit moved part of {experts[1]} layers to the CPU"
    host = [device for device in ledger.devices if device.on_host]
    if cache := total(device.kv_mib for device in host):
        yield f"{cache:.0f} MiB of the KV cache are in host memory"
    # Input embeddings always stay on the host, but never outweigh what is on the GPUs. A mapped
    # span proves nothing below that, as it can overlap tensors that were copied to a GPU.
    weights = total(device.model_mib for device in host) or 0
    if has_gpu and ledger.model_mib and weights > max(1.1 * ledger.model_mib, 4096):
        yield f"{weights:.0f} MiB of weights are in host memory"
