"""What identifies a file on a host, without reading all of it."""

from fleet.host.scripts import Section
from fleet.records.files import FileIdentity


def read_identity(path: str, section: Section | None) -> FileIdentity | None:
    """Reads `identify_file`. None where the file is missing or cannot be read."""
    if section is None or not section.ok:
        return None
    size, modified, digest, *_ = section.text.split()
    return FileIdentity(path=path, size_bytes=int(size), modified=int(modified), digest=digest)
