"""Paths on the controller, as people give them."""

import errno
import os
import secrets
import stat
from pathlib import Path


def expanded(path: str | Path) -> Path:
    """`~` is a home. Unlike pathlib, this takes an unknown `~user` for a plain name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def write_atomically(path: Path, data: bytes | str, *, mode: int | None = None) -> None:
    """A reader sees the old file or the new one. A link is followed, and an old mode is kept."""
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "It is not an ordinary file", str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                mode = stat.S_IMODE(path.stat().st_mode)
            if mode is not None:
                draft.chmod(mode)
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
