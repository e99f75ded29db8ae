"""What identifies a file on a host, without reading all of it."""

from fleet.host.scripts import Section
from fleet.values import Value


class FileIdentity(Value):
    path: str
    size_bytes: int
    modified: int
    """Seconds since the epoch."""
    digest: str
    """SHA-256 of the first and last 4 MiB. For a folder: of its files' names, sizes and times."""

    def same_content(self, other: "FileIdentity | None") -> bool:
        return other is not None and (self.size_bytes, self.digest) == (
            other.size_bytes,
            other.digest,
        )


def read_identity(path: str, section: Section | None) -> FileIdentity | None:
    """Reads `identify_file`. None where the file is missing or cannot be read."""
    if section is None or not section.ok:
        return None
    size, modified, digest, *_ = section.text.split()
    return FileIdentity(path=path, size_bytes=int(size), modified=int(modified), digest=digest)
