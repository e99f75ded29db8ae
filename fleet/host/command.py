"""A command as a host would run it, and what came of running it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

REDACTED = "<secret>"
"""Stands for an API key or token. The host puts it in before anything leaves."""


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None


@dataclass(frozen=True)
class Outcome:
    """124 or 137 means that the time ran out; 126 or 127 that the program could not be run."""

    status: int
    output: str
    """Standard output and error together."""
