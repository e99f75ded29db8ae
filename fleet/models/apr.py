"""A model from an .apr container, version 2."""

import posixpath
from collections import Counter
from dataclasses import replace
from math import prod

from fleet.errors import BadInput
from fleet.models import roles
from fleet.models.config import describe_config
from fleet.models.cursor import Cursor
from fleet.models.description import Model, ModelFile, Quantization
from fleet.models.diagnosis import corrupt, truncated
from fleet.models.fields import Fields
from fleet.models.folder import Folder, json_object
from fleet.models.gguf_header import MOST_ELEMENTS, MOST_TENSORS, GgufTensor
from fleet.quantities import MIB

_MAGICS = (b"APR\0", b"APR2")
_OTHER_LAYOUTS = {
    b"APRN": "a version 1 .apr file, which holds a classical model and not a language model",
    b"APR1": "in the APR1 layout, which apr's own server refuses",
}
_ENCRYPTED = 0x4
_METADATA_LIMIT = 16 * MIB
_TYPES = {0: "F32", 1: "F16", 12: "Q4_K", 14: "Q6_K", 30: "BF16"}
_TYPES |= {8: "Q4", 128: "Q4", 9: "Q8", 129: "Q8"}


def looks_like_apr(start: bytes) -> bool:
    return start[:4] in (*_MAGICS, *_OTHER_LAYOUTS)


def read_apr(folder: Folder, name: str) -> Model:
    cursor = Cursor(folder, name)
    fields, entries = _header(cursor)
    if (shards := fields.section("sharding").count("shard_count")) > 1:
        raise BadInput(f"{cursor.path} is one of {shards} shards; fleet reads whole .apr files.")
    title = fields.text("name") or posixpath.basename(name).removesuffix(".apr")
    model = describe_config(fields, Fields({}, cursor.path), title)
    tensors = (roles.described(e.name, e.shape, e.size, len(model.layers)) for e in entries)
    sizes: Counter[str] = Counter()
    for entry in entries:
        sizes[_TYPES.get(entry.type_id, f"TYPE{entry.type_id}")] += entry.size
    return replace(
        model,
        format="apr",
        tensors=roles.merged(tensors),
        quantization=Quantization(sizes.most_common(1)[0][0]),
        weights_exact=True,
        files=(ModelFile(name, cursor.size),),
    )


def _header(cursor: Cursor) -> tuple[Fields, list[GgufTensor]]:
    if (magic := cursor.take(4)) in _OTHER_LAYOUTS:
        raise BadInput(f"{cursor.path} is {_OTHER_LAYOUTS[magic]}.")
    major, _, flags, count, metadata, length, index, data = cursor.unpack("BBHIQIQQ")
    if major != 2:
        raise BadInput(f"{cursor.path} is .apr version {major}; fleet reads version 2.")
    if flags & _ENCRYPTED:
        raise BadInput(f"{cursor.path} is encrypted.")
    cursor.limit(count, "tensors", MOST_TENSORS)
    cursor.limit(length, "bytes of metadata", _METADATA_LIMIT)
    if not (count and cursor.position <= metadata <= index - length and index <= data):
        raise corrupt(cursor.path, "its sections are empty or out of order")
    cursor.skip(metadata - cursor.position)
    values = json_object(cursor.take(length).rstrip(b"\0"), f"The metadata of {cursor.path}")
    cursor.skip(index - cursor.position)
    entries = [_entry(cursor) for _ in range(count)]
    if (needed := data + max(entry.offset + entry.size for entry in entries)) > cursor.size:
        raise truncated(cursor.path, cursor.size, needed)
    return Fields(_as_config(values), cursor.path), entries


def _entry(cursor: Cursor) -> GgufTensor:
    name = cursor.name("H")
    (type_id,) = cursor.unpack("B")
    *shape, offset, size = cursor.unpack(f"{cursor.count('B', 'dimensions', 8)}QQQ")
    cursor.limit(prod(shape), f"elements in {name}", MOST_ELEMENTS)
    return GgufTensor(name, tuple(shape), type_id, offset, size)


def _as_config(values: dict[str, object]) -> dict[str, object]:
    """apr writes 0 for a dimension that it does not know, and its model_type is not a family."""
    given = {key: value for key, value in values.items() if value}
    family = given.get("hf_model_type") or given.get("architecture") or given.get("model_type")
    classes = [given["hf_architecture"]] if "hf_architecture" in given else []
    return {**given, "model_type": family, "architectures": classes}
