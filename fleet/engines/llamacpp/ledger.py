"""The buffers that llama.cpp's log lists, added up by device."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fleet.engines.bootlog import wrong_weights
from fleet.engines.logtext import last_match, total
from fleet.records.ledger import DeviceLedger, Ledger

_MIB = r"(?P<mib>\d+(?:[.,]\d+)?) MiB"
# The device is the first word after the function's name.
_BUFFER = re.compile(
    rf"(?:^|: +)(?P<device>\S*[^\s:])(?P<kind>(?: +[\w-]+){{0,4}}?)"
    rf" +(?:buffer|cache) size += +{_MIB}"
)
_KINDS = {
    **dict.fromkeys(("", "model", "LoRA"), "model"),
    "KV": "kv",
    "RS": "state",
    "compute": "compute",
    "output": "output",
    **dict.fromkeys(("rotation", "h_nextn", "layer input", "MoE"), "other"),
}
_PROJECTOR_DEVICE = re.compile(r": (?:CLIP )?using (\S+) backend")
_PROJECTOR_WEIGHTS = re.compile(rf": model size: +{_MIB}")
_FILE_SIZE = r"^(?:print_info: file|llm_load_print_meta: model) size += (\d+(?:[.,]\d+)?) ([MG])iB"
_CACHE_SIZE = re.compile(rf"^llama_kv_cache\w*: +size = +{_MIB} \(")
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
        if ("buffer size" in line or "MoE cache size" in line) and (match := _BUFFER.search(line)):
            buffer = Buffer(match["device"], _kind(match["kind"].strip()), _number(match["mib"]))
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


def read_ledger(own_lines: Sequence[str], extra_lines: Sequence[str]) -> tuple[Ledger, list[str]]:
    """With what in it is unknown, and why."""
    main = buffers(own_lines)
    ledger = added_up(main, buffers(extra_lines))
    weights, size = total(b.mib for b in main if b.kind == "model") or 0, _file_mib(own_lines)
    # A boot that failed earlier has listed only some of its weights.
    loaded = any(b.kind != "model" for b in main) or any(map(_NEW_CONTEXT.search, own_lines))
    if size and loaded:
        if weights < 0.75 * size and any(b.device.startswith("Meta(") for b in main):
            why = "under --split-mode tensor the log lists only the largest share of one GPU"
            return Ledger(devices=ledger.devices), [f"the ledger's totals are unknown: {why}"]
        # Mapped spans may overlap what was copied, and a few tensors are never loaded.
        if not size / 2 <= weights <= 3 * size + 64:
            return Ledger(), [wrong_weights(weights, size)]
    strange = dict.fromkeys(b.kind for b in main if b.kind not in _KINDS.values())
    notes = [f"the log lists a buffer of an unknown kind: {kind}" for kind in strange]
    listed = total(b.mib for b in main if b.kind == "kv") or 0
    stated = total(_number(match[1]) for match in map(_CACHE_SIZE.search, own_lines) if match) or 0
    if listed < 0.9 * stated - 1:
        without = [b for b in main if b.kind != "kv"]
        why = f"its buffers hold {listed:.2f} MiB, and the log gives its size as {stated:.2f}"
        return added_up(without, buffers(extra_lines)), [f"the KV cache is unknown: {why}", *notes]
    return ledger, notes


def added_up(main: Sequence[Buffer], extra: Sequence[Buffer] = ()) -> Ledger:
    uses_gpu = any(not on_host(buffer.device) and buffer.mib for buffer in main)
    devices = tuple(_device(name, main) for name in dict.fromkeys(b.device for b in main))
    counted = [device for device in devices if device.on_host != uses_gpu]
    others = (b for b in main if b.kind not in ("model", "kv", "state", "compute", "output"))
    return Ledger(
        model_mib=total(device.model_mib for device in counted),
        kv_mib=total(device.kv_mib for device in counted),
        state_mib=total(device.state_mib for device in counted),
        compute_mib=total(device.compute_mib for device in counted),
        extra_mib=total(b.mib for b in extra if on_host(b.device) != uses_gpu),
        other_mib=total(b.mib for b in others if on_host(b.device) != uses_gpu),
        devices=devices,
    )


def _device(name: str, found: Sequence[Buffer]) -> DeviceLedger:
    def size(kind: str) -> float | None:
        return total(b.mib for b in found if b.device == name and b.kind == kind)

    return DeviceLedger(
        device=name,
        on_host=on_host(name),
        model_mib=size("model"),
        kv_mib=size("kv"),
        state_mib=size("state"),
        compute_mib=size("compute"),
    )


def _kind(words: str) -> str:
    return "state" if re.fullmatch(r"DSV4 .*state", words) else _KINDS.get(words, words)


def _file_mib(lines: Sequence[str]) -> float | None:
    match = last_match(lines, _FILE_SIZE)
    return _number(match[1]) * (1024 if match[2] == "G" else 1) if match else None


def _number(text: str) -> float:
    return float(text.replace(",", "."))
