"""What identifies a file on a host, without reading all of it."""

from dataclasses import dataclass
from typing import Literal

from fleet.host.scripts import Section
from fleet.records.files import FileIdentity

ABSENT = "absent"
"""The digest of a file that does not exist."""


@dataclass(frozen=True)
class FileChange:
    path: str
    text: str | None
    """The new content, with placeholders for secrets. None removes the file."""
    before: str | None = None
    """The SHA-256 that the file must still have, or ABSENT."""
    mode: str = "644"
    """For a new file. One that exists keeps its owner and mode."""
    copy_of: str | None = None
    """A file on the host that gives the content instead."""
    is_unit: bool = False
    """systemd reads it, so secrets are escaped for a unit, and the manager must reload."""
    shown_against: str | None = None
    """What a diff takes for its old text, where the definition does not have that."""
    when: Literal["trial", "passed"] | None = None
    """It holds only while the new server is verified, or only once that has passed."""


def read_identity(path: str, section: Section | None) -> FileIdentity | None:
    """Reads `identify_file`. None where the file is missing or cannot be read."""
    if section is None or not section.ok:
        return None
    size, modified, digest, *_ = section.text.split()
    return FileIdentity(path=path, size_bytes=int(size), modified=int(modified), digest=digest)
