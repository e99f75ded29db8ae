"""Standard streams that a closed pipe or a narrow encoding cannot break.

A reader that leaves early must neither stop the work nor hide its exit code.
"""

import codecs
import io
import json
import re
import sys
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_LOOKALIKES = "fleet.lookalikes"
_ASCII = dict(zip("×–—…·≈±µ→─█", "x--..~~u>-#", strict=True))
# Escape sequences and direction overrides from a host or a model must not reach a terminal.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class _TolerantFile(io.FileIO):
    """Once a write has failed, the rest is dropped."""

    failed = False

    def write(self, data: "ReadableBuffer", /) -> int:
        if not self.failed:
            try:
                return super().write(data)
            except OSError as error:
                self.failed = True
                if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                    raise OSError(error.errno, error.strerror, "standard output") from None
        return memoryview(data).nbytes


def protect_streams() -> None:
    """Wrap stdout and stderr, unless other code has already replaced them."""
    codecs.register_error(_LOOKALIKES, _lookalikes)
    if sys.stdout is sys.__stdout__:
        sys.stdout = _protected(sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _protected(sys.stderr)


def write_document(text: str) -> None:
    """Programs read a document, so it is UTF-8 in any locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.stdout.write(text)
    sys.stdout.flush()


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def show_data(data: Any, format: str) -> None:
    if format == "json":
        write_document(json.dumps(data, indent=2) + "\n")
        return
    from ruamel.yaml import YAML

    yaml = YAML()
    # Written as YAML 1.1, words such as `on` are quoted, and stay text for every reader.
    yaml.version = (1, 1)
    yaml.dump(data, text := io.StringIO())
    write_document(text.getvalue())


def _protected(stream: TextIO | None) -> TextIO:
    if stream is None:
        return io.StringIO()
    outlet = io.BufferedWriter(_TolerantFile(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(outlet, stream.encoding, _LOOKALIKES, line_buffering=True)


def _lookalikes(error: UnicodeError) -> tuple[str, int]:
    """Replace each unencodable character with one ASCII character, to keep columns aligned."""
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_ASCII.get(c, "?") for c in error.object[error.start : error.end]), error.end


def stdout_is_closed() -> bool:
    return bool(getattr(getattr(getattr(sys.stdout, "buffer", None), "raw", None), "failed", False))
