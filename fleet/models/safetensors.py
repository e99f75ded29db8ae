"""The headers of safetensors files."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from fleet.models.diagnosis import adapter, corrupt, over_limit, reject_non_model, truncated
from fleet.models.folder import ByteRange, Folder, json_object
from fleet.quantities import MIB

_HEADER_LIMIT = 32 * MIB
_BATCH = 8 * MIB
_MOST_TENSORS = 1_000_000
_SCALES = ("scale", "scales", "scale_inv", "scale_2", "qzeros", "zero_point", "g_idx", "_shape")


class SafeTensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int

    def parameters(self, bits: float) -> int:
        """Scales are not parameters, and a packed integer holds several of `bits` each."""
        if self.name.endswith(_SCALES):
            return 0
        packed = self.name.endswith(("qweight", "_packed", "blocks")) or self.dtype == "U8"
        packed |= self.dtype == "I8" and bits < 8
        return self.size * 8 // int(bits) if packed and bits < 16 else prod(self.shape)


def looks_like_safetensors(start: bytes) -> bool:
    return (start[8:9] == b"{" and start[:1] != b"{") or start[5:9] == b"\0\0\0{"


def read_entries(folder: Folder, names: Sequence[str]) -> Iterator[SafeTensor]:
    """Every tensor of these files. Headers are fetched together, to spare a host round trips."""
    starts = folder.read([ByteRange(name, 0, 512) for name in names])
    spans = [_header_span(folder, name, start) for name, start in zip(names, starts, strict=True)]
    count = 0
    for batch in _batches(spans):
        for span, data in zip(batch, folder.read(batch), strict=True):
            entries = _entries(folder, span, data)
            if (count := count + len(entries)) > _MOST_TENSORS:
                raise over_limit(folder.path(span.name), count, "tensors", _MOST_TENSORS)
            yield from entries


def _header_span(folder: Folder, name: str, start: bytes) -> ByteRange:
    path, size = folder.path(name), folder.sizes[name]
    if not looks_like_safetensors(start):
        reject_non_model(path, start)
        if size < 9:
            raise truncated(path, size)
        raise corrupt(path, "it does not begin as a safetensors file does")
    length = int.from_bytes(start[:8], "little")
    if length > _HEADER_LIMIT:
        raise over_limit(path, length, "bytes for itself", _HEADER_LIMIT)
    if 8 + length > size:
        raise truncated(path, size)
    return ByteRange(name, 8, length)


def _batches(spans: Sequence[ByteRange]) -> Iterator[list[ByteRange]]:
    batch: list[ByteRange] = []
    for span in spans:
        if batch and sum(other.length for other in batch) + span.length > _BATCH:
            yield batch
            batch = []
        batch.append(span)
    yield batch


def _entries(folder: Folder, span: ByteRange, data: bytes) -> list[SafeTensor]:
    path, size = folder.path(span.name), folder.sizes[span.name]
    header = json_object(data, f"The header of {path}")
    header.pop("__metadata__", None)
    if not header:
        raise corrupt(path, "it holds no tensors")
    if any(".lora_" in name for name in header):
        raise adapter(path)
    entries = [_entry(path, name, given) for name, given in header.items()]
    needed = 8 + span.length + max(given["data_offsets"][1] for given in header.values())
    if needed > size:
        raise truncated(path, size, needed)
    return entries


def _entry(path: str, name: str, given: Any) -> SafeTensor:
    match given:
        case {
            "dtype": str(dtype),
            "shape": list(shape),
            "data_offsets": [int(begin), int(end)],
        } if (
            0 <= begin <= end
            and len(shape) <= 8
            and all(isinstance(length, int) and 0 <= length < 2**42 for length in shape)
        ):
            # No format packs more than eight elements into a byte.
            if prod(shape) > 8 * (end - begin):
                raise over_limit(path, prod(shape), f"elements in {name:.80}", 8 * (end - begin))
            return SafeTensor(name[:256], dtype, tuple(shape), end - begin)
    raise corrupt(path, f"its header's entry for {name:.80} is malformed")
