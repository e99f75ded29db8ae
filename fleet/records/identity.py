"""What was measured, and on which hardware."""

from fleet.records.files import FileIdentity
from fleet.values import Value


class Identity(Value):
    """What was measured."""

    binary: FileIdentity | None = None
    version: str | None = None
    model: FileIdentity | None = None
    other_files: tuple[FileIdentity, ...] = ()
    """Further shards, the projector, a draft model."""


class Hardware(Value):
    gpus: tuple[str, ...] = ()
    """The name of each GPU that production uses."""
    driver: str | None = None
    ram_mib: float | None = None
    cpus: int | None = None
