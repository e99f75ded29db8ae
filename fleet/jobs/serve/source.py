"""Where a model is on the host, or will be once it has been downloaded."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fleet.engines import LAUNCHABLE, engine_named
from fleet.errors import BadInput
from fleet.host.access import Site
from fleet.jobs.serve.host_state import HostState
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.sizing import AS_STORED
from fleet.models.description import Model
from fleet.models.reader import read_model
from fleet.progress import Progress

if TYPE_CHECKING:
    from fleet.jobs.serve.download import CachedModel, Download
from fleet.values import Task


@dataclass(frozen=True)
class ModelSource:
    model: Model
    path: str
    """What the engine is given."""
    notes: tuple[str, ...] = ()
    download: Download | None = None
    cached: CachedModel | None = None

    @property
    def folder(self) -> str:
        is_file = self.path.endswith((".gguf", ".apr", ".safetensors"))
        return posixpath.dirname(self.path) if is_file else self.path

    @property
    def on_host(self) -> bool:
        return self.cached is None or self.cached.complete


def bring_to_hosts(sources: Sequence[ModelSource], progress: Progress) -> bool:
    """Whether anything had to be downloaded."""
    wanted = [(s.download, s.cached) for s in sources if s.download and s.cached and not s.on_host]
    if wanted:
        from fleet.jobs.serve.download import fetch

        fetch(wanted, progress)
    return bool(wanted)


def find_model(
    site: Site, options: ServeOptions, state: HostState, progress: Progress
) -> ModelSource:
    if site.entry.builtin and (own := _lab_model(site, options, state, progress)):
        return own
    progress.step(f"Reading {options.model}")
    # The lab shares this machine's files, so a relative path means the same there.
    cwd = str(Path.cwd()) if site.entry.builtin else None
    quant = None if (options.quant or "").lower() == AS_STORED else options.quant
    model = read_model(options.model, host=site.host, cwd=cwd, quant=quant)
    model = replace(model, task=cast("Task", options.task or model.task))
    if model.encoder and model.task == "generate":
        raise BadInput(f"{model.name} is an encoder, and generates no text.", "Leave --task out.")
    if model.format == "config":
        raise BadInput(f"{model.source} has no safetensors weights, so it can only be planned.")
    is_folder = model.format == "safetensors"
    if model.on_host:
        return ModelSource(model, model.source if is_folder else model.files[0].name)
    if not model.repository:
        raise BadInput(
            f"{options.model} is on this machine, and not on {site.name}.",
            "Copy it there and give its path, or give its name on the hub.",
        )
    from fleet.jobs.serve.download import download_of

    download = download_of(site.host, model, options.models_dir)
    cached = download.look()
    path = cached.folder if is_folder else f"{cached.folder}/{model.files[0].name}"
    return ModelSource(model, path, download=download, cached=cached)


def _lab_model(
    site: Site, options: ServeOptions, state: HostState, progress: Progress
) -> ModelSource | None:
    """The lab's own model is published only as safetensors, and the lab has it as a GGUF."""
    from fleet.lab.assets import MODEL_REPOSITORY, model_gguf

    engines = [engine_named(options.engine)] if options.engine else LAUNCHABLE
    loads_it = any("safetensors" in e.memory.formats and e.name in state.engines for e in engines)
    if loads_it or options.model.removeprefix("hf://") != MODEL_REPOSITORY:
        return None
    path = str(model_gguf(progress))
    model = replace(read_model(path), repository=MODEL_REPOSITORY)
    note = (
        f"The lab serves its own {model.quantization.name} conversion of this model, which is "
        "lossy, because it has no engine for safetensors."
    )
    return ModelSource(model, path, (note,))
