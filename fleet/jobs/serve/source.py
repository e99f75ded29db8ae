"""Where a model is on the host, or will be once it has been downloaded."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.engines import ENGINES, engine_named
from fleet.errors import BadInput
from fleet.host.access import Site
from fleet.jobs.serve.blueprint import Located
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.scene import Scene
from fleet.jobs.serve.sizing import AS_STORED
from fleet.models.description import Model
from fleet.models.reader import read_model
from fleet.progress import Progress

if TYPE_CHECKING:
    from fleet.jobs.serve.download import CachedModel, Download


@dataclass(frozen=True)
class Source:
    located: Located
    download: Download | None = None
    stock: CachedModel | None = None

    @property
    def on_host(self) -> bool:
        return self.stock is None or self.stock.complete


def find_model(site: Site, order: ServeOptions, scene: Scene, progress: Progress) -> Source:
    if site.entry.builtin and (own := _lab_model(site, order, scene, progress)):
        return Source(own)
    progress.step(f"Reading {order.model}")
    # The lab shares this machine's files, so a relative path means the same there.
    cwd = str(Path.cwd()) if site.entry.builtin else None
    quant = None if (order.quant or "").lower() == AS_STORED else order.quant
    model = read_model(order.model, host=site.host, cwd=cwd, quant=quant)
    if model.format == "config":
        raise BadInput(f"{model.source} has no safetensors weights, so it can only be planned.")
    if model.on_host:
        return Source(Located(model, _path(model, model.source, "")))
    if not model.repository:
        raise BadInput(
            f"{order.model} is on this machine, and not on {site.name}.",
            "Copy it there and give its path, or give its name on the hub.",
        )
    from fleet.jobs.serve.download import download_of

    download = download_of(site.host, model, order.models_dir)
    stock = download.stock()
    return Source(Located(model, _path(model, stock.folder, f"{stock.folder}/")), download, stock)


def _path(model: Model, checkpoint: str, prefix: str) -> str:
    return checkpoint if model.format == "safetensors" else prefix + model.files[0].name


def _lab_model(site: Site, order: ServeOptions, scene: Scene, progress: Progress) -> Located | None:
    """The lab's own model is published only as safetensors, and the lab has it as a GGUF."""
    from fleet.lab.assets import MODEL_REPOSITORY, model_gguf

    engines = [engine_named(order.engine)] if order.engine else ENGINES
    loads_it = any("safetensors" in e.memory.formats and e.name in scene.engines for e in engines)
    if loads_it or order.model.removeprefix("hf://") != MODEL_REPOSITORY:
        return None
    path = str(model_gguf(progress))
    model = replace(read_model(path), repository=MODEL_REPOSITORY)
    note = (
        f"The lab serves its own {model.quantization.name} conversion of this model, which is "
        "lossy, because it has no engine for safetensors."
    )
    return Located(model, path, (note,))
