"""Model files on a host, read in ranges over its connection."""

import posixpath
from collections.abc import Mapping, Sequence

from fleet.errors import BadInput
from fleet.host.base import Host
from fleet.host.scripts import script
from fleet.models.folder import SUFFIXES, ByteRange, Folder, ModelLocation
from fleet.quantities import MIB
from fleet.rendering import Setting

_TIMEOUT_S = 120


class HostFolder(Folder):
    def __init__(self, host: Host, root: str, sizes: Mapping[str, int]) -> None:
        super().__init__(root, sizes)
        self._host = host

    def read(self, spans: Sequence[ByteRange]) -> list[bytes]:
        settings: dict[str, Setting] = {
            "FILES": [self.path(span.name) for span in spans],
            "OFFSETS": [span.offset for span in spans],
            "LENGTHS": [span.length for span in spans],
        }
        limit = sum(span.length for span in spans) + MIB
        sections = self._host.run(script("plan/read.sh", settings), timeout=_TIMEOUT_S, limit=limit)
        pieces = [sections[f"span-{index}"] for index in range(len(spans))]
        for span, piece in zip(spans, pieces, strict=True):
            if not piece.ok:
                cause = piece.text.strip().rpartition(": ")[2][-200:]
                raise BadInput(f"Cannot read {self.path(span.name)} on {self._host.name}: {cause}.")
        return [piece.data for piece in pieces]


def find_on_host(host: Host, name: str, cwd: str | None = None) -> ModelLocation | None:
    settings = {"TARGET": name, "CWD": cwd, "SUFFIXES": SUFFIXES}
    sections = host.run(script("plan/find.sh", settings), timeout=_TIMEOUT_S)
    if "target" not in sections:
        return None
    kind, path = sections["target"].words
    if kind == "other":
        raise BadInput(f"{path} on {host.name} is neither a regular file nor a folder.")
    listed = (word.partition(" ") for word in sections["files"].words)
    sizes = {posixpath.basename(file): int(size) for size, _, file in listed}
    root, file = (path.rstrip("/") or "/", None) if kind == "folder" else posixpath.split(path)
    return ModelLocation(HostFolder(host, root, sizes), file)
