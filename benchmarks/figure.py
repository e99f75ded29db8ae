"""One measured figure beside its peer or floor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    ours: str
    beside: str
    """The peer or floor from the same run, named, with its value."""
    result: str
    """The ratio or difference that the target is about."""
    target: str
    met: bool | None
    """None where there is no target."""
