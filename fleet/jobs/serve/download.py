"""Bringing a model from the hub onto a host. The host fetches it; no byte passes through here."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from huggingface_hub import get_token, hf_hub_url

from fleet.errors import FleetError, Refused, Unreachable
from fleet.host.base import Host
from fleet.host.scripts import Sections, script
from fleet.host.together import on_all, on_each
from fleet.models import hub
from fleet.models.description import Model
from fleet.progress import Progress
from fleet.quantities import MIB, format_mib
from fleet.rendering import Setting

SPARE_MIB = 1024
PIECE_BYTES = 4096 * MIB
"""The most that one request asks for."""

_COMPANIONS = (".json", ".txt", ".model", ".jinja", ".tiktoken", ".py", ".csv")
_MODULE_FILE = re.compile(r"\d+_\w+/[^/]+\.(json|safetensors)")


@dataclass(frozen=True)
class HubFile:
    name: str
    size: int
    digest: str


@dataclass(frozen=True)
class CachedModel:
    """How much of a model a host has."""

    folder: str
    total_mib: float
    lacking_mib: float
    complete: bool
    free_mib: float
    paused: bool = False
    """The hub has asked for a pause."""


@dataclass(frozen=True)
class Download:
    host: Host
    repository: str
    revision: str | None
    commit: str
    files: tuple[HubFile, ...]
    models_dir: str | None

    def look(self) -> CachedModel:
        """Refused where the rest would not fit the disk."""
        cached = self._cached(self._run("look"))
        if cached.lacking_mib and cached.lacking_mib + SPARE_MIB > cached.free_mib:
            raise Refused(
                f"{self.repository} needs {format_mib(cached.lacking_mib)} more on "
                f"{self.host.name}, with {format_mib(SPARE_MIB)} to spare, and the disk of "
                f"{posixpath.dirname(cached.folder)} has {format_mib(cached.free_mib)}.",
                "Nothing was changed. Make room, or give --models-dir on another disk.",
            )
        return cached

    @property
    def name(self) -> str:
        return self.host.name

    def advance(self, *, first: bool) -> CachedModel:
        """The host downloads by itself. This starts that, and waits a moment."""
        sections = self._run("advance", first=first)
        if not sections["advance"].ok:
            raise Refused(
                f"{self.host.name} could not download {self.repository}: "
                f"{sections['advance'].text.strip()[:400]}",
                "What has arrived is kept, and the same command resumes.",
            )
        return self._cached(sections)

    def cancel(self) -> None:
        self._run("cancel")

    def _run(self, action: str, *, first: bool = False) -> Sections:
        blobs = list({file.digest: file for file in self.files}.values())
        links = ((f.name, f"{'../' * (f.name.count('/') + 2)}blobs/{f.digest}") for f in self.files)
        settings: dict[str, Setting] = {
            "ACTION": action,
            "FIRST": first,
            "LONGEST_WAIT_S": hub.LONGEST_WAIT_S,
            "PIECE": PIECE_BYTES,
            "TOKEN": get_token() if action == "advance" else None,
            "MODELS_DIR": self.models_dir,
            "FOLDER_NAME": f"models--{self.repository.replace('/', '--')}",
            "COMMIT": self.commit,
            "NAMES": [file.name for file in blobs],
            "SIZES": [file.size for file in blobs],
            "DIGESTS": [file.digest for file in blobs],
            "URLS": [hf_hub_url(self.repository, f.name, revision=self.revision) for f in blobs],
            "LINKS": [word for link in links for word in link],
        }
        return self.host.run(script("serve/download.sh", settings), timeout=120)

    def _cached(self, sections: Sections) -> CachedModel:
        said = {key: int(value or 0) for key, value in sections["report"].fields.items()}
        total = sum({file.digest: file.size for file in self.files}.values())
        return CachedModel(
            folder=sections["folder"].text,
            total_mib=total / MIB,
            lacking_mib=max(total - said["held"], 0) / MIB,
            complete=not (said["missing"] or said["unlinked"]),
            free_mib=said["free"] / MIB,
            paused=bool(said["paused"]),
        )


def fetch(wanted: Sequence[tuple[Download, CachedModel]], progress: Progress) -> None:
    """The same model onto each of the hosts, side by side."""
    downloads, first = [download for download, _ in wanted], True
    try:
        while left := [(download, cached) for download, cached in wanted if not cached.complete]:
            download, cached = max(left, key=lambda each: each[1].lacking_mib)
            # In whole twentieths, since a pipe gets a line for each change.
            done = (1 - cached.lacking_mib / (cached.total_mib or 1)) // 0.05 * 5
            size = format_mib(cached.total_mib)
            paused = ", paused as the hub asks" if cached.paused else ""
            progress.step(f"Downloading {download.repository}, {size}: {done:.0f}%{paused}")
            downloads, step = [each for each, _ in left], partial(Download.advance, first=first)
            now = on_all(downloads, step) if downloads[1:] else [step(download)]
            wanted, first = list(zip(downloads, now, strict=True)), False
    except (KeyboardInterrupt, FleetError) as error:
        if downloads[1:] or isinstance(error, KeyboardInterrupt):
            on_each(downloads, Download.cancel)
        raise


def download_of(host: Host, model: Model, models_dir: str | None) -> Download:
    """The weights, and for a checkpoint the small files at its root: config, tokenizer, code."""
    reference = hub.Reference(str(model.repository), model.revision)
    weights = {file.name for file in model.files}
    with hub.explained(reference):
        commit = hub.commit_of(reference)
        files = tuple(
            HubFile(item["path"], int(item["size"]), (item.get("lfs") or item)["oid"])
            for item in hub.listing(reference)
            if item["path"] in weights or _is_companion(model, item["path"])
        )
    digests = (commit, *(file.digest for file in files))
    plain = all(re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", digest) for digest in digests)
    inside = not any({"", ".", ".."} & set(file.name.split("/")) for file in files)
    if not (plain and inside and weights <= {file.name for file in files}):
        raise Unreachable(f"The hub's list of the files of {reference.repository} makes no sense.")
    return Download(host, reference.repository, model.revision, commit, files, models_dir)


def _is_companion(model: Model, name: str) -> bool:
    """Without the pooling and the projections in its numbered folders, a vector is wrong."""
    at_the_root = "/" not in name and name.endswith(_COMPANIONS)
    in_a_module = model.task != "generate" and _MODULE_FILE.fullmatch(name) is not None
    return model.format == "safetensors" and (at_the_root or in_a_module)
