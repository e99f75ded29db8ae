"""A command as a host would run it, and what came of running it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

REDACTED = "<secret>"
"""Stands for an API key or token in whatever is shown or stored."""
PLACEHOLDER = re.compile(r"<secret:[0-9a-f]{8}>")
"""Stands for one secret, which the host takes out before anything leaves, and can put back."""

SECRET_FLAG = re.compile(
    r"--(admin-)?api[-_]key|--hf[-_]token|-hft|--ssl-keyfile-password|--watermark-key"
)
_SECRET_WORD = "(KEYS?|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)"
_WITHIN_TEXT = re.compile(rf"://[^/:@\s]*:[^/@\s]+@|(^|[\s'\"])({SECRET_FLAG.pattern})[=\s]+[^\s$]")


def holds_secret(name: str, value: str) -> bool:
    """Whether a host would hide this variable's value, or a part of it; see lib/secrets.sh."""
    name = name.upper()
    if re.search(rf"{_SECRET_WORD}_?\d*$", name) or _WITHIN_TEXT.search(value):
        return True
    is_plain = re.search("_(FILE|PATH|DIR|DIRECTORY)$", name) or re.fullmatch("[0-9.]+", value)
    return bool(re.search(f"{_SECRET_WORD}_", name)) and len(value) >= 8 and not is_plain


def masked(text: str) -> str:
    return PLACEHOLDER.sub(REDACTED, text)


def parse_variables(entries: Iterable[str]) -> dict[str, str]:
    """From NAME=VALUE entries. Any other entry is skipped."""
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


@dataclass(frozen=True)
class Config:
    """A file of further arguments, which a command names."""

    words: tuple[str, ...] = ()
    problem: str | None = None
    """Why the program could not read it. It completes a sentence about the file."""


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    config: Config | None = None
    """None where it names no such file, or that has not been read."""

    @property
    def configured(self) -> tuple[str, ...]:
        """The arguments from that file, which those of `argv` override."""
        return self.config.words if self.config else ()


@dataclass(frozen=True)
class Outcome:
    """124 or 137 means that the time ran out; 126 or 127 that the program could not be run."""

    status: int
    output: str
    """Standard output and error together."""
