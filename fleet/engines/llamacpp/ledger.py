"""The buffers that llama.cpp's log lists, added up by device."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fleet.engines.logtext import total
from fleet.records.ledger import DeviceLedger, Ledger

_BUFFER = re.compile(
    r"(?:^|\s)(?P<device>\S+) +(?:(?P<kind>model|KV|RS|compute|output|LoRA) )?"
    r"buffer size += +(?P<mib>\d+(?:[.,]\d+)?) MiB"
)
_PROJECTOR_DEVICE = re.compile(r"CLIP using (\S+) backend")
_PROJECTOR_WEIGHTS = re.compile(r"load_hparams: model size: +(\d+(?:[.,]\d+)?) MiB")
_NEW_CONTEXT = re.compile(r"constructing llama_context")
_DRAFT = re.compile(r"loading draft model")
_TRIAL_BEGINS = re.compile(r"fitting params to device memory")
_TRIAL_ENDS = re.compile(r"fitting params to free memory took")
_NO_ALLOC = re.compile(r"no_alloc += ([01])")


@dataclass(frozen=True)
class Buffer:
    device: str
    kind: str
    mib: float


def on_host(device: str) -> bool:
    return device.startswith(("CPU", "AMX", "BLAS")) or device.endswith("_Host")


def without_trials(lines: Sequence[str]) -> list[str]:
    """Drops the loads that `--fit` only tries, and keeps what it concludes from them."""
    kept = []
    fitting = dry_run = False
    # A log that was cut, or a fit that died, has a beginning without an end.
    ends = max((n for n, line in enumerate(lines) if _TRIAL_ENDS.search(line)), default=-1)
    for number, line in enumerate(lines):
        if _TRIAL_BEGINS.search(line):
            fitting = number < ends
        elif _TRIAL_ENDS.search(line):
            fitting = dry_run = False
        elif match := _NO_ALLOC.search(line):
            dry_run = match[1] == "1"
        if not (fitting or dry_run) or "_fit_" in line or "params_fit" in line:
            kept.append(line)
    return kept


def split(lines: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The lines of the model that is served, and those of its draft model and projector."""
    contexts = 0
    for number, line in enumerate(lines):
        contexts += bool(_NEW_CONTEXT.search(line))
        beside = _DRAFT.search(line) or _PROJECTOR_DEVICE.search(line) or contexts > 1
        if beside and buffers(lines[:number]):
            return lines[:number], lines[number:]
    return lines, ()


def buffers(lines: Iterable[str]) -> list[Buffer]:
    """Weights and caches add up. A compute buffer that is reserved again replaces itself."""
    found: list[Buffer] = []
    compute: dict[tuple[int, str], Buffer] = {}
    owner, projector_device = 0, "CPU"
    for line in lines:
        if "buffer size" in line and (match := _BUFFER.search(line)):
            buffer = Buffer(match["device"], match["kind"] or "model", _number(match["mib"]))
            if buffer.kind == "compute":
                compute[owner, buffer.device] = buffer
            else:
                found.append(buffer)
        elif match := _PROJECTOR_DEVICE.search(line):
            owner, projector_device = owner + 1, match[1]
        elif match := _PROJECTOR_WEIGHTS.search(line):
            found.append(Buffer(projector_device, "model", _number(match[1])))
        elif _NEW_CONTEXT.search(line):
            owner += 1
    return [*found, *compute.values()]


def read_ledger(own_lines: Sequence[str], extra_lines: Sequence[str]) -> Ledger:
    main = buffers(own_lines)
    uses_gpu = any(not on_host(buffer.device) and buffer.mib for buffer in main)
    devices = tuple(_device(name, main) for name in dict.fromkeys(b.device for b in main))
    counted = [device for device in devices if device.on_host != uses_gpu]
    return Ledger(
        model_mib=total(device.model_mib for device in counted),
        kv_mib=total(device.kv_mib for device in counted),
        state_mib=total(device.state_mib for device in counted),
        compute_mib=total(device.compute_mib for device in counted),
        extra_mib=total(b.mib for b in buffers(extra_lines) if on_host(b.device) != uses_gpu),
        devices=devices,
    )


def _device(name: str, found: Sequence[Buffer]) -> DeviceLedger:
    def size(*kinds: str) -> float | None:
        return total(b.mib for b in found if b.device == name and b.kind in kinds)

    return DeviceLedger(
        device=name,
        on_host=on_host(name),
        model_mib=size("model", "LoRA"),
        kv_mib=size("KV"),
        state_mib=size("RS"),
        compute_mib=size("compute"),
    )


def _number(text: str) -> float:
    return float(text.replace(",", "."))
