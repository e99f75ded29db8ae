"""A folder of model files that can be read in ranges, wherever it is."""

import json
import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fleet.errors import BadInput
from fleet.models.diagnosis import missing_shards, reject_non_model
from fleet.paths import expanded
from fleet.quantities import MIB

CONFIG = "config.json"
SUFFIXES = (".gguf", ".safetensors", ".apr", ".json", ".bin")
JSON_LIMIT = 32 * MIB
"""Three times the index of the largest public checkpoints."""
MOST_VALUES = 1_000_000


class ByteRange(NamedTuple):
    name: str
    offset: int
    length: int


class Folder(ABC):
    def __init__(self, root: str, sizes: Mapping[str, int]) -> None:
        self.root = root
        self.sizes = sizes

    @abstractmethod
    def read(self, spans: Sequence[ByteRange]) -> list[bytes]:
        """The bytes of each span, cut short only by the end of its file."""

    def path(self, name: str) -> str:
        return posixpath.join(self.root, name)

    def head(self, name: str, length: int) -> bytes:
        return self.read([ByteRange(name, 0, length)])[0]

    def shards(self, names: list[str]) -> list[str]:
        """The same names, once every one is known to be here."""
        if missing := [name for name in names if name not in self.sizes]:
            raise missing_shards(self.root, missing, len(names))
        return names

    def json(self, name: str) -> dict[str, Any]:
        if self.sizes[name] > JSON_LIMIT:
            raise BadInput(f"{self.path(name)} is over {JSON_LIMIT // MIB} MiB: it is no config.")
        data = self.head(name, self.sizes[name])
        reject_non_model(self.path(name), data)
        return json_object(data, self.path(name))


@dataclass(frozen=True)
class ModelLocation:
    folder: Folder
    name: str | None
    """The file that was asked for; None for the folder itself."""


def json_object(data: bytes, what: str) -> dict[str, Any]:
    # Parsed, a value takes up to fifty times the bytes that it took as text.
    if (values := sum(map(data.count, (b",", b"[", b"{")))) > MOST_VALUES:
        raise BadInput(f"{what} has about {values:,} values, and the limit is {MOST_VALUES:,}.")
    try:
        found = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{what} is not valid JSON: {error}.", "Download it again.") from None
    if not isinstance(found, dict):
        raise BadInput(f"{what} holds JSON, but not an object.")
    return found


class LocalFolder(Folder):
    def read(self, spans: Sequence[ByteRange]) -> list[bytes]:
        return [self._read(span) for span in spans]

    def _read(self, span: ByteRange) -> bytes:
        try:
            with Path(self.path(span.name)).open("rb") as file:
                return os.pread(file.fileno(), span.length, span.offset)
        except OSError as error:
            raise BadInput(f"Cannot read {self.path(span.name)}: {error.strerror}.") from None


def find_local(name: str, cwd: str | None = None) -> ModelLocation | None:
    # Links are not resolved: in the hub's cache, shards sit together only as links.
    path = Path(cwd or ".", expanded(name)).absolute()
    try:
        if path.is_dir():
            return ModelLocation(LocalFolder(str(path), _model_files(path)), None)
        if path.is_file():
            sizes = {**_model_files(path.parent), path.name: path.stat().st_size}
            return ModelLocation(LocalFolder(str(path.parent), sizes), path.name)
        if path.exists():
            raise BadInput(f"{path} is neither a regular file nor a folder.")
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    return None


def _model_files(folder: Path) -> dict[str, int]:
    if not os.access(folder, os.R_OK):
        return {}
    with os.scandir(folder) as entries:
        return {
            e.name: e.stat().st_size for e in entries if e.name.endswith(SUFFIXES) and e.is_file()
        }
