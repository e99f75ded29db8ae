"""From what an operator calls a model to its description. No weights are read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fleet.errors import BadInput
from fleet.models.description import Model, ModelFile
from fleet.models.diagnosis import corrupt, reject_non_model
from fleet.models.folder import CONFIG, SUFFIXES, Folder, ModelLocation, find_local
from fleet.models.gguf import choose_gguf, read_adapter, read_gguf, read_projector
from fleet.models.gguf_header import MAGIC

if TYPE_CHECKING:
    from fleet.host.base import Host

_HUB_PREFIX = re.compile(r"hf://|(https://)?(huggingface\.co|hf\.co)/")
_BARE_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*([:@][\w.:-]+)?", re.ASCII)


def read_model(
    name: str,
    *,
    host: Host | None = None,
    cwd: str | None = None,
    quant: str | None = None,
    projector: str | None = None,
    draft: str | None = None,
    adapters: Sequence[str] = (),
) -> Model:
    """A path is sought on `host`, from `cwd`, and then here. `quant` picks among GGUF files."""
    if not _HUB_PREFIX.match(name) and (found := _find(name, host, cwd)):
        place, on_host = found
        model = _read(place, quant, headers=True)
        files = tuple(ModelFile(place.folder.path(file.name), file.size) for file in model.files)
        model = replace(model, files=files, on_host=on_host)
    else:
        model = _read_hub(name, host, quant)
    if projector:
        size = read_projector(*_find_file("--mmproj", projector, model, host, cwd))
        model = replace(model, projector_size=size)
    for path in adapters:
        tensors = read_adapter(*_find_file("--lora", path, model, host, cwd), len(model.layers))
        model = replace(model, adapter_tensors=model.adapter_tensors + tensors)
    return replace(model, draft=read_model(draft, host=host, cwd=cwd)) if draft else model


def _find_file(
    option: str, name: str, model: Model, host: Host | None, cwd: str | None
) -> tuple[Folder, str]:
    """A bare name that is no path is a file of the model's own repository."""
    prefix = _HUB_PREFIX.match(name)
    if not prefix and (found := _find(name, host, cwd)):
        place = found[0]
    elif prefix or model.repository:
        from fleet.models.hub import Reference, find_on_hub, parse_reference

        beside = Reference(model.repository or "", model.revision, name)
        place = find_on_hub(parse_reference(name[prefix.end() :]) if prefix else beside)
    else:
        raise _no_such(name, host)
    if place.name is None:
        raise BadInput(f"{option}: {place.folder.root} is a folder, not a file.")
    return place.folder, place.name


def _find(name: str, host: Host | None, cwd: str | None) -> tuple[ModelLocation, bool] | None:
    if "\0" in name:
        raise BadInput(f"{name!r} holds a NUL character.")
    if host:
        from fleet.models.on_host import find_on_host

        if place := find_on_host(host, name, cwd):
            return place, True
    place = find_local(name, None if host else cwd)
    return (place, False) if place else None


def _read_hub(name: str, host: Host | None, quant: str | None) -> Model:
    prefix = _HUB_PREFIX.match(name)
    if not prefix and (name.endswith(SUFFIXES) or not _BARE_REPOSITORY.fullmatch(name)):
        raise _no_such(name, host)
    from fleet.models.hub import find_on_hub, parse_reference

    reference = parse_reference(name[prefix.end() :] if prefix else name)
    model = _read(find_on_hub(reference), reference.quant or quant, headers=False)
    return replace(model, repository=reference.repository, revision=reference.revision)


def _no_such(name: str, host: Host | None) -> BadInput:
    where = f" on {host.name} or on this machine" if host else ""
    return BadInput(
        f"There is no file or folder {name}{where}.",
        "Give a .gguf, .safetensors or .apr file, a folder, a config.json, or hf://org/repo.",
    )


def _read(place: ModelLocation, quant: str | None, *, headers: bool) -> Model:
    folder, name = place.folder, place.name or _only_model(place.folder, quant)
    if name and name not in folder.sizes:
        return read_gguf(folder, name)  # It names the shards that are missing.
    start = folder.head(name, 512) if name else b""
    if name and start.startswith(MAGIC):
        return read_gguf(folder, name)
    return _read_other(folder, name, start, headers=headers)


def _read_other(folder: Folder, name: str | None, start: bytes, *, headers: bool) -> Model:
    """Importing these would be a tenth of the time that a GGUF's plan takes."""
    from fleet.models.apr import looks_like_apr, read_apr
    from fleet.models.checkpoint import read_checkpoint, read_named_config
    from fleet.models.safetensors import looks_like_safetensors

    if name is None:
        return read_checkpoint(folder, None, headers=headers)
    if looks_like_apr(start):
        return read_apr(folder, name)
    if looks_like_safetensors(start):
        return read_checkpoint(folder, name, headers=headers)
    reject_non_model(folder.path(name), start)
    if name.endswith(".index.json"):
        return read_checkpoint(folder, None, headers=headers)
    if name.endswith(".json"):
        return read_named_config(folder, name, headers=headers)
    if name.endswith(SUFFIXES):
        raise corrupt(
            folder.path(name), "it does not begin as a GGUF, safetensors or apr file does"
        )
    raise BadInput(f"{folder.path(name)} is not a GGUF, safetensors, apr or config.json file.")


def _only_model(folder: Folder, quant: str | None) -> str | None:
    """The file that a folder stands for; None where it is a Transformers checkpoint."""
    has_safetensors = any(name.endswith(".safetensors") for name in folder.sizes)
    if has_safetensors and CONFIG in folder.sizes:
        return None
    if any(name.endswith(".gguf") for name in folder.sizes):
        return choose_gguf(folder, quant)
    containers = [name for name in folder.sizes if name.endswith(".apr")]
    if len(containers) > 1:
        raise BadInput(f"{folder.root} holds several .apr files.", "Add one's name to --model.")
    return containers[0] if containers else None
