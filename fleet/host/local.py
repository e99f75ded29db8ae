"""This machine, as a host."""

import os
import selectors
import subprocess
import tempfile
import time

from fleet.errors import Refused
from fleet.host.base import POLL_S, Capture, Host, as_input, interpreter
from fleet.host.scripts import Script


class LocalHost(Host):
    def __init__(self, name: str = "this machine") -> None:
        self.name = name

    def connect(self, timeout: float) -> None:
        """There is no way to go."""

    def close(self) -> None:
        """Nothing stays open between scripts."""

    def _execute(
        self, script: Script, capture: Capture, timeout: float, *, root: bool
    ) -> int | None:
        deadline = time.monotonic() + timeout
        with _start(script, interpreter(timeout, sudo=root and os.geteuid() != 0)) as process:
            try:
                if not _collect(process, capture, deadline) and not capture.finished:
                    raise self._too_slow(timeout)
            except BaseException:
                # timeout passes the signal on to everything that the script started.
                process.terminate()
                raise
        return process.returncode


def _start(script: Script, argv: list[str]) -> subprocess.Popen[bytes]:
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
                start_new_session=True,
            )
        except OSError as error:
            raise Refused(f"Cannot run {argv[0]} on this machine: {error.strerror}.") from error


def _collect(process: subprocess.Popen[bytes], capture: Capture, deadline: float) -> bool:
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
