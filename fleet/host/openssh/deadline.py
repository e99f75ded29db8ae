"""One deadline for a whole call. Paramiko's own timeouts do not cover a peer that goes silent."""

import math
import os
import socket
import threading
import time
from contextlib import suppress


class Deadline:
    """When the time is up it shuts the socket, which wakes whatever waits on it."""

    def __init__(self, seconds: float) -> None:
        self.end = time.monotonic() + seconds
        self._socket: socket.socket | None = None
        _KEEPER.add(self)

    @property
    def left(self) -> float:
        """Never 0, which a socket takes to mean that it must not block."""
        return max(0.001, self.end - time.monotonic())

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self.end

    def watch(self, connection: socket.socket) -> None:
        self._socket = connection
        if self.passed:
            self.cut()

    def cancel(self) -> None:
        _KEEPER.discard(self)

    def cut(self) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


class _Keeper:
    """One thread for all deadlines: a timer for each is a twentieth of an audit's CPU."""

    def __init__(self) -> None:
        self._reset()
        # A child has neither the thread nor any business with its parent's sockets.
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._open: set[Deadline] = set()
        self._wakes_at = math.inf
        self._thread: threading.Thread | None = None

    def add(self, deadline: Deadline) -> None:
        with self._changed:
            self._open.add(deadline)
            if self._thread is None:
                self._thread = threading.Thread(target=self._keep, daemon=True)
                self._thread.start()
            elif deadline.end < self._wakes_at:
                self._changed.notify()

    def discard(self, deadline: Deadline) -> None:
        with self._changed:
            self._open.discard(deadline)

    def _keep(self) -> None:
        with self._changed:
            while True:
                for deadline in [each for each in self._open if each.passed]:
                    self._open.remove(deadline)
                    deadline.cut()
                self._wakes_at = min((each.end for each in self._open), default=math.inf)
                self._changed.wait(min(self._wakes_at - time.monotonic(), threading.TIMEOUT_MAX))


_KEEPER = _Keeper()
