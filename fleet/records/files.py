"""What identifies a file on a host, without reading all of it."""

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
