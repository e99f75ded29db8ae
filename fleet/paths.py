"""Paths on the controller, as people give them."""

import os
from pathlib import Path


def expanded(path: str | Path) -> Path:
    """`~` is a home. Unlike pathlib, this takes an unknown `~user` for a plain name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
