"""This machine, as a host."""

import os
import time

from fleet.host import pipes
from fleet.host.base import Capture, Host, interpreter
from fleet.host.scripts import Script


class LocalHost(Host):
    def __init__(self, name: str = "this machine") -> None:
        self.name = name

    def connect(self, timeout: float) -> None:
        """This machine needs no connection."""

    def close(self) -> None:
        """Nothing stays open between scripts."""

    def _execute(
        self, script: Script, capture: Capture, timeout: float, *, root: bool
    ) -> int | None:
        deadline = time.monotonic() + timeout
        argv = interpreter(timeout, sudo=root and os.geteuid() != 0)
        with pipes.start(argv, script) as process:
            try:
                if not pipes.collect(process, capture, deadline) and not capture.finished:
                    raise self._too_slow(timeout)
            except BaseException:
                # timeout passes the signal on to everything that the script started.
                process.terminate()
                raise
        return process.returncode
