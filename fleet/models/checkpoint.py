"""A Transformers checkpoint: a config.json, with whatever weight files stand beside it."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fleet.errors import BadInput
from fleet.models import roles
from fleet.models.config import describe_config
from fleet.models.description import Model, ModelFile, Quantization, Tensor
from fleet.models.diagnosis import adapter, corrupt
from fleet.models.fields import Fields
from fleet.models.folder import CONFIG, Folder
from fleet.models.safetensors import SafeTensor, read_entries
from fleet.models.schemes import BITS, bits_of
from fleet.quantities import MIB, format_mib

_INDEX = "model.safetensors.index.json"
_DISAGREEMENT = 0.05
_MODULES = "modules.json"
_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5,6})\.safetensors", re.DOTALL)


def read_named_config(folder: Folder, name: str, *, headers: bool) -> Model:
    """A config, with the real sizes of the weights where its folder gives them."""
    if name != CONFIG:
        return read_config(folder, name)
    try:
        return read_checkpoint(folder, None, headers=headers)
    except BadInput:
        # The weights may be on their way, and it was the config that was asked for.
        return _with_index(read_config(folder, name), folder)


def read_config(folder: Folder, name: str) -> Model:
    """The config alone."""
    own = name.removesuffix(CONFIG).removesuffix("json") + "hf_quant_config.json"
    modelopt = Fields(folder.json(own) if own in folder.sizes else {}, folder.path(own))
    title = posixpath.basename(folder.root) if name == CONFIG else name.removesuffix(".json")
    model = describe_config(Fields(folder.json(name), folder.path(name)), modelopt, title)
    # Only this file of sentence-transformers tells that a decoder was trained to embed.
    pools = _MODULES in folder.sizes and b"Pooling" in folder.head(_MODULES, 65536)
    return replace(model, task="embed") if pools and model.task == "generate" else model


def read_checkpoint(folder: Folder, name: str | None, *, headers: bool) -> Model:
    """Without `headers`, the weights are the sizes of their files, and no shard is opened."""
    if name is None and CONFIG not in folder.sizes and "adapter_config.json" in folder.sizes:
        raise adapter(folder.root)
    if CONFIG in folder.sizes and not any(n.endswith(".safetensors") for n in folder.sizes):
        model = _with_index(read_config(folder, CONFIG), folder)
        try:
            _weight_files(folder)
        except BadInput as error:
            if not _total(folder):
                raise
            model = replace(model, notes=(*model.notes, error.message))
        return replace(model, source=folder.root)
    names = _shards(folder, name) if name else _weight_files(folder)
    if not names and CONFIG not in folder.sizes:
        kinds = "config.json, safetensors, GGUF or apr file"
        raise BadInput(f"{folder.root} holds no model: no {kinds}.")
    if not names:
        return replace(read_config(folder, CONFIG), source=folder.root)
    if CONFIG not in folder.sizes:
        model = _without_config(folder, names)
    elif headers:
        model = read_config(folder, CONFIG)
        model = _compared(model, _with_entries(model, list(read_entries(folder, names))), "shards")
    else:
        model = _with_total(
            read_config(folder, CONFIG), sum(folder.sizes[n] for n in names), "files"
        )
    files = tuple(ModelFile(name, folder.sizes[name]) for name in names)
    source = folder.root if CONFIG in folder.sizes else folder.path(names[0])
    return replace(model, format="safetensors", files=files, source=source)


def _total(folder: Folder) -> int:
    index = Fields(folder.json(_INDEX) if _INDEX in folder.sizes else {}, folder.path(_INDEX))
    return index.section("metadata").count("total_size", most=2**50)


def _with_index(model: Model, folder: Folder) -> Model:
    """An index's total is a claim, which some tools get wrong by half: it is never exact."""
    if not (total := _total(folder)):
        return model
    found = _with_total(model, total, "index")
    doubt = ("the index's total and the config disagree, and no shard is here to settle it",)
    return replace(found, weights_exact=False, weight_guesses=doubt if found.notes else ())


def _compared(counted: Model, real: Model, source: str) -> Model:
    """`real`, with a note where the config's count is far from it."""
    ours, theirs = counted.loaded_size, real.loaded_size
    if real.quantization.is_float and counted.quantization.is_float:
        ours = round(ours * BITS[real.quantization.name] / BITS[counted.quantization.name])
    note = (
        f"The weights take {format_mib(theirs / MIB)} by the {source}, and would take "
        f"{format_mib(ours / MIB)} by the config. The plan follows the {source}."
    )
    differs = abs(ours - theirs) > max(_DISAGREEMENT * theirs, MIB)
    return replace(real, notes=(note,) if differs else (), weight_guesses=())


def _weight_files(folder: Folder) -> list[str]:
    """Some repositories hold the weights twice. The index's total_size can be wrong by half."""
    if _INDEX in folder.sizes:
        listed = Fields(folder.json(_INDEX), folder.path(_INDEX)).section("weight_map").values
        if not listed:
            raise corrupt(folder.path(_INDEX), "it has no weight_map")
        return folder.shards(sorted({str(name) for name in listed.values()}))
    names = sorted(n for n in folder.sizes if n.endswith(".safetensors") and "/" not in n)
    usual = [name for name in names if name.startswith("model")] or names
    if usual and _SHARD.fullmatch(usual[0]):
        return _shards(folder, usual[0])
    return ["model.safetensors"] if "model.safetensors" in usual else usual


def _shards(folder: Folder, name: str) -> list[str]:
    found = _SHARD.fullmatch(name)
    if not found:
        return [name]
    names = [f"{found[1]}-{n:05}-of-{found[3]}.safetensors" for n in range(int(found[3]) + 1)]
    # gpt-oss numbers its shards from zero.
    return folder.shards(names if names[0] in folder.sizes else names[1:] or [name])


def _without_config(folder: Folder, names: Sequence[str]) -> Model:
    path = folder.path(names[0])
    entries = list(read_entries(folder, names))
    config = Fields(_config_from_shapes(path, entries), path)
    title = posixpath.basename(names[0]).removesuffix(".safetensors")
    note = "No config.json stands beside the weights: the shape is inferred from the tensors."
    return replace(
        _with_entries(describe_config(config, Fields({}, path), title), entries), notes=(note,)
    )


def _config_from_shapes(path: str, entries: Sequence[SafeTensor]) -> dict[str, Any]:
    """The width of the cache is certain. Its division into heads is a guess."""
    shapes = {
        roles.role_of(e.name, 2): e.shape for e in entries if len(e.shape) == 2 and all(e.shape)
    }
    if not {"embedding", "query", "key"} <= shapes.keys():
        raise BadInput(
            f"{path} has no config.json beside it, and its tensors do not show a language model.",
            "Put the model's config.json in the same folder.",
        )
    query, key = shapes["query"][0], shapes["key"][0]
    head = next(length for length in (128, 64, 32, 1) if not (query % length or key % length))
    layers = (
        roles.layer_of(e.name) for e in entries if roles.role_of(e.name, len(e.shape)) == "key"
    )
    return {
        "vocab_size": shapes["embedding"][0],
        "hidden_size": shapes["embedding"][1],
        "num_hidden_layers": 1 + max(layer or 0 for layer in layers),
        "num_attention_heads": query // head,
        "num_key_value_heads": key // head,
        "head_dim": head,
        "intermediate_size": shapes["down"][1] if "down" in shapes else None,
    }


def _with_entries(model: Model, entries: Sequence[SafeTensor]) -> Model:
    scheme = model.quantization
    bits = bits_of(scheme) or 16
    tensors = roles.merged(
        roles.described(e.name, e.shape, e.size, len(model.layers), e.parameters(bits))
        for e in entries
    )
    if model.tied:
        tensors = tuple(replace(t, role="unused") if t.role == "output" else t for t in tensors)
    largest = max(entries, key=lambda entry: entry.size).dtype
    if scheme.is_float and Quantization(largest).is_float:
        scheme = Quantization(largest)
    return replace(model, tensors=tensors, quantization=scheme, weights_exact=True)


def _with_total(model: Model, total: int, source: str) -> Model:
    """Share the real bytes among the counted tensors."""
    counted, table = sum(model.sizes.values()), model.sizes["embedding"]
    original, drafts = model, model.sizes.get("unused", 0)
    if drafts and abs(total - counted + drafts) < abs(total - counted):
        # A config can name draft layers that were left out of the files.
        kept = tuple(tensor for tensor in model.tensors if tensor.role != "unused")
        model, counted = replace(model, tensors=kept, draft_layers=()), counted - drafts
    if (
        model.quantization.is_float
        and 1.9 < total / counted * BITS[model.quantization.name] / 16 < 2.3
    ):
        model = replace(model, quantization=Quantization("F32"))
    elif model.tied and abs(total - counted - table) < 0.02 * table:
        # A tied output layer is sometimes saved as well, and never loaded.
        copy = Tensor("unused", None, 0, table, model.hidden)
        model, counted = replace(model, tensors=(*model.tensors, copy)), counted + table
    tensors = tuple(replace(t, size=round(t.size * total / counted)) for t in model.tensors)
    exact = not any(t.role == "unused" and t.parameters for t in tensors)
    return _compared(original, replace(model, tensors=tensors, weights_exact=exact), source)
