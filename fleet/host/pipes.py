"""A program on this machine that takes a script on its input, and what it prints."""

import os
import selectors
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence

from fleet.errors import Refused
from fleet.host.base import POLL_S, Capture, as_input
from fleet.host.scripts import Script


def start(
    argv: Sequence[str], script: Script, env: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    # From a file, a long script cannot block against its own output.
    with tempfile.TemporaryFile() as text:
        text.write(as_input(script))
        text.seek(0)
        try:
            return subprocess.Popen(
                argv,
                stdin=text,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            raise Refused(f"Cannot run {argv[0]} on this machine: {error.strerror}.") from error


def collect(process: subprocess.Popen[bytes], capture: Capture, deadline: float) -> bool:
    """Whether the output ended in time."""
    assert process.stdout and process.stderr
    with selectors.DefaultSelector() as streams:
        streams.register(process.stdout, selectors.EVENT_READ, capture.add)
        streams.register(process.stderr, selectors.EVENT_READ, capture.add_error)
        while streams.get_map() and not capture.lingering:
            if time.monotonic() > deadline:
                return False
            for stream, _ in streams.select(POLL_S):
                if data := os.read(stream.fd, 1 << 16):
                    stream.data(data)
                else:
                    streams.unregister(stream.fileobj)
    return True
