"""Whether the files under a running server are still those that it started from."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from fleet.host.scripts import Section

_DELETED = " (deleted)"
_NEXT = "next "
_SCRATCH = ("/dev/", "/memfd:", "/SYSV", "/tmp/", "/run/")
_CLOCK_ERROR_S = 0.03
_ROW = re.compile(r"(file|link) (-?[\d.]+) (-?[\d.]+) (.*)", re.DOTALL)


@dataclass(frozen=True)
class FileTimes:
    started: float | None = None
    """When the server did. All times are seconds since 1970."""
    times: Mapping[tuple[str, str], tuple[float, float]] = field(default_factory=dict)
    """For a `file` or a `link` and its path: when its content, and anything about it, changed."""
    mapped: tuple[str, ...] = ()
    """The GPU devices that its processes have mapped, and the mapped files that are gone."""
    other_libraries: tuple[str, ...] = ()
    """Those that its next start would load and that it has not, or the names of missing ones."""

    @property
    def deleted(self) -> list[str]:
        gone = (line.removesuffix(_DELETED) for line in self.mapped if line.endswith(_DELETED))
        return [path for path in gone if not path.startswith(_SCRATCH)]

    @property
    def maps_a_gpu(self) -> bool:
        return any(line.startswith("/dev/") for line in self.mapped)

    def seen(self, path: str) -> bool:
        """False where it is missing, or the host did not take it for a file's name."""
        return ("file", path) in self.times

    def touched(self, path: str) -> bool:
        """Whether anything about a file has changed since the server started."""
        return self._relinked(path) or self._since_start("file", path)[1]

    def rewritten(self, path: str) -> bool:
        """Whether it is another file now. A chmod touches a file, but neither it nor its folder."""
        places = (path, f"{path.rpartition('/')[0]}/")
        written = self.touched(path) and any(self._since_start("file", p)[0] for p in places)
        return written or self._relinked(path) or posixpath.normpath(path) in self.deleted

    def _relinked(self, path: str) -> bool:
        links = (link for kind, link in self.times if kind == "link")
        changed = (link for link in links if self._since_start("link", link)[1])
        return any(PurePosixPath(path).is_relative_to(link) for link in changed)

    def _since_start(self, kind: str, path: str) -> list[bool]:
        moments = self.times.get((kind, path), (0, 0))
        return [self.started is not None and at > self.started + _CLOCK_ERROR_S for at in moments]


def read_file_times(started: float | None, times: Section, maps: Section) -> FileTimes:
    rows = filter(None, map(_ROW.fullmatch, times.words))
    by_path = {(row[1], row[4]): (float(row[2]), float(row[3])) for row in rows}
    lines = maps.text.splitlines()
    mapped = tuple(line for line in lines if not line.startswith(_NEXT))
    others = tuple(line.removeprefix(_NEXT) for line in lines if line.startswith(_NEXT))
    return FileTimes(started, by_path, mapped, others)
