"""A model from one GGUF file or a set of shards."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence

from fleet.errors import BadInput
from fleet.models import roles
from fleet.models.description import Model, ModelFile, Quantization, Tensor
from fleet.models.diagnosis import adapter, corrupt, over_limit
from fleet.models.fields import MOST_TOKENS, Fields
from fleet.models.folder import Folder
from fleet.models.ggml import FILE_TYPES, TYPES_BY_ID
from fleet.models.gguf_header import MOST_TENSORS, GgufTensor, SkippedArray, read_header
from fleet.models.gguf_layers import KNOWN, draft_layers_of, is_encoder, is_latent, layers_of
from fleet.models.shards import GGUF_SHARD, shard_names
from fleet.values import Task

_VECTOR_POOLINGS = (1, 2, 3)
"""The mean, the first token and the last."""
_RANK_POOLING = 4
_CLASSIFIER = ("cls.weight", "cls.output.weight")


def read_gguf(folder: Folder, name: str) -> Model:
    names = folder.shards(shard_names(name))
    first = read_header(folder, names[0])
    _reject_other_kinds(first.fields)
    entries = list(first.entries)
    for other in names[1:]:
        entries += read_header(folder, other).entries
        if len(entries) > MOST_TENSORS:
            raise over_limit(folder.path(other), len(entries), "tensors", MOST_TENSORS)
    _check_whole(first.fields, len(names), len(entries))
    files = tuple(ModelFile(name, folder.sizes[name]) for name in names)
    return describe(first.fields, entries, files)


def read_projector(folder: Folder, name: str) -> int:
    """The bytes of a multimodal projector's tensors."""
    header = read_header(folder, name)
    if not _is_projector(header.fields):
        raise BadInput(f"--mmproj: {folder.path(name)} is not a multimodal projector.")
    return sum(entry.size for entry in header.entries)


def read_adapter(folder: Folder, name: str, layers: int) -> tuple[Tensor, ...]:
    """A LoRA's tensors, each named for the matrix that it changes."""
    header = read_header(folder, name)
    if not header.fields.text("adapter.type"):
        raise BadInput(f"--lora: {folder.path(name)} is not a LoRA adapter.")
    return tuple(roles.described(e.name, e.shape[::-1], e.size, layers) for e in header.entries)


def describe(header: Fields, entries: Sequence[GgufTensor], files: tuple[ModelFile, ...]) -> Model:
    architecture = header.text("general.architecture")
    fields = Fields(header.values, header.path, f"{architecture}.")
    layers = layers_of(architecture, fields)
    return Model(
        name=header.text("general.name") or _stem(header.path),
        format="gguf",
        architecture=architecture,
        layers=layers,
        tensors=tuple(roles.described(e.name, e.shape[::-1], e.size, len(layers)) for e in entries),
        quantization=Quantization(_quantization(header, entries)),
        hidden=fields.required("embedding_length"),
        vocabulary=_vocabulary(header, fields, entries),
        context_limit=fields.count("context_length", most=MOST_TOKENS) or None,
        feed_forward=max(fields.per_layer(len(layers), "feed_forward_length")),
        expert_feed_forward=max(fields.per_layer(len(layers), "expert_feed_forward_length")),
        experts=fields.count("expert_count"),
        active_experts=max(fields.per_layer(len(layers), "expert_used_count")),
        latent=is_latent(architecture, fields),
        encoder=is_encoder(architecture, fields),
        task=_task(architecture, fields, entries),
        draft_layers=draft_layers_of(fields, layers),
        known=architecture in KNOWN,
        source=header.path,
        files=files,
    )


def _task(architecture: str, fields: Fields, entries: Sequence[GgufTensor]) -> Task:
    """A reranker may state no pooling, but it has a classifier."""
    pooling = fields.get("pooling_type")
    if pooling == _RANK_POOLING or any(entry.name in _CLASSIFIER for entry in entries):
        return "rerank"
    pools = pooling in _VECTOR_POOLINGS
    return "embed" if pools or is_encoder(architecture, fields) else "generate"


def choose_gguf(folder: Folder, quant: str | None) -> str:
    """The one model in a folder or repository that `quant` names."""
    names = sorted({shard_names(name)[0] for name in folder.sizes if _names_a_model(name)})
    if not names:
        raise BadInput(f"{folder.root} holds no model, only a projector or an importance matrix.")
    matching = [name for name in names if not quant or is_tagged(name, quant)]
    # A matrix may be named after the model that it was made from, type and all.
    plain = {_name_without_matrix(name) for name in matching if "imatrix" not in name.lower()}
    matching = [
        n for n in matching if "imatrix" not in n.lower() or _name_without_matrix(n) not in plain
    ]
    if len(matching) == 1:
        return matching[0]
    problem = f"has no GGUF for --quant {quant}" if not matching else "holds several GGUF models"
    choices = matching or names
    raise BadInput(
        f"{folder.root} {problem}.",
        "Choose one with --quant, or add its file name to --model:\n  "
        + "\n  ".join([*choices[:40], *(["…"] if len(choices) > 40 else [])]),
    )


def _names_a_model(path: str) -> bool:
    """A model that was quantized with an importance matrix may say so, beside its type."""
    is_quantized = re.search(r"(?<![a-z0-9])[it]?q\d", posixpath.basename(path), re.IGNORECASE)
    other_kinds = "mmproj" if is_quantized else "mmproj|imatrix"
    return path.endswith(".gguf") and not re.search(other_kinds, path, re.IGNORECASE)


def _name_without_matrix(path: str) -> str:
    return re.sub(r"imatrix|[-_.]", "", posixpath.basename(path).lower())


def is_tagged(name: str, quant: str) -> bool:
    """Q4_K must not match Q4_K_M, nor F16 BF16."""
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(quant)}(?![a-z0-9_])", name, re.IGNORECASE))


def _stem(path: str) -> str:
    name = posixpath.basename(path)
    return found[1] if (found := GGUF_SHARD.fullmatch(name)) else name.removesuffix(".gguf")


def _is_projector(fields: Fields) -> bool:
    return fields.text("general.architecture") == "clip" or fields.text("general.type") == "mmproj"


def _reject_other_kinds(fields: Fields) -> None:
    kind = fields.text("general.type")
    if _is_projector(fields):
        raise BadInput(
            f"{fields.path} is a multimodal projector, not a model.",
            "Give the language model as --model, and this file as --mmproj.",
        )
    if kind == "adapter" or fields.text("adapter.type"):
        raise adapter(fields.path)
    if kind == "imatrix":
        raise BadInput(f"{fields.path} is an importance matrix, not a model.")
    if not fields.text("general.architecture") and fields.count("split.count") < 2:
        raise corrupt(fields.path, "its header names no architecture")


def _check_whole(fields: Fields, files: int, tensors: int) -> None:
    if (shards := fields.count("split.count") or 1) != files:
        raise BadInput(
            f"{fields.path} is one of {shards} shards, but its name does not lead to the others.",
            f"Name the shards NAME-00001-of-{shards:05}.gguf and so on, in one folder.",
        )
    if (expected := fields.count("split.tensors.count", default=tensors)) != tensors:
        raise corrupt(fields.path, f"its shards hold {tensors} tensors in place of {expected}")
    if not tensors:
        raise BadInput(f"{fields.path} holds no tensors: it is a vocabulary, not a model.")


def _vocabulary(header: Fields, fields: Fields, entries: Sequence[GgufTensor]) -> int:
    for entry in entries:
        if entry.name == "token_embd.weight" and len(entry.shape) == 2:
            return entry.shape[1]
    tokens = header.get("tokenizer.ggml.tokens")
    return tokens.length if isinstance(tokens, SkippedArray) else fields.count("vocab_size")


def _quantization(header: Fields, entries: Sequence[GgufTensor]) -> str:
    if name := FILE_TYPES.get(header.count("general.file_type", default=-1, most=2**32)):
        return name
    sizes: Counter[int] = Counter()
    for entry in entries:
        sizes[entry.type_id] += entry.size
    commonest = max(sizes, key=sizes.__getitem__, default=0)
    return TYPES_BY_ID[commonest].name if commonest in TYPES_BY_ID else f"TYPE{commonest}"
