"""Names for the things that turn up in place of a model."""

from collections.abc import Sequence

from fleet.errors import BadInput

_AGAIN = "Download it again."
_NOT_MODELS = (
    (
        (b"version https://git-lfs",),
        "is a Git LFS pointer, not the file that it points to",
        "Run `git lfs pull` in that repository.",
    ),
    (
        (b"<!doctype", b"<html", b"<head", b"<body", b"<?xml"),
        "is an HTML or XML page: a server's error or login page was saved in place of the model",
        "Download it again: from the hub, use a /resolve/ address, with a token if it is gated.",
    ),
    (
        (b'{"error"', b"entry not found", b"access to model", b"invalid username or password"),
        "holds a server's error message, saved in place of the model",
        "Check the address and your token, and download it again.",
    ),
    (
        (b"pk\x03\x04",),
        "is a zip archive or a PyTorch checkpoint",
        "Give the folder that holds its config.json.",
    ),
    (
        (b"lmgg", b"fmgg", b"tjgg"),
        "is in the GGML format that came before GGUF",
        "Download a GGUF of the model.",
    ),
)


class Unloadable(BadInput):
    """The file is certainly not a whole model, so no engine could load it either."""


def reject_non_model(path: str, start: bytes) -> None:
    if not start:
        raise Unloadable(f"{path} is empty: its download did not begin.", _AGAIN)
    text = start[:512].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for beginnings, cause, fix in _NOT_MODELS:
        if text.startswith(beginnings):
            raise Unloadable(f"{path} {cause}.", fix)


def truncated(path: str, size: int, needed: int | None = None) -> BadInput:
    short = "ends inside its header" if needed is None else f"its header describes {needed:,}"
    return Unloadable(
        f"{path} is truncated: it has {size:,} bytes, and {short}.",
        "Resume or repeat the download.",
    )


def over_limit(path: str, count: int, what: str, limit: int) -> BadInput:
    return BadInput(
        f"{path} is corrupt: its header claims {count:,} {what}, and the limit is {limit:,}.",
        _AGAIN,
    )


def corrupt(path: str, cause: str) -> BadInput:
    return BadInput(f"{path} is corrupt: {cause}.", _AGAIN)


def missing_shards(folder: str, names: Sequence[str], total: int) -> BadInput:
    listed = ", ".join(names[:3]) + (", …" if len(names) > 3 else "")
    return BadInput(
        f"{folder} is missing {len(names)} of the model's {total} shards: {listed}.",
        "Download every shard into the same folder.",
    )


def adapter(path: str) -> BadInput:
    return BadInput(
        f"{path} is a LoRA adapter, not a model.", "Give the base model that it adapts as --model."
    )
