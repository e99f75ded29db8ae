"""Ctrl-C, held back until a moment at which it can be answered properly."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupts:
    def __init__(self) -> None:
        self.count = 0
        self._allowed = False

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Ctrl-C ends the block early. It is counted, and not raised."""
        try:
            try:
                self._allowed = True
                yield
            finally:
                self._allowed = False
        except KeyboardInterrupt:
            pass

    def handle(self, number: int, frame: FrameType | None) -> None:
        self.count += 1
        if self._allowed:
            self._allowed = False
            raise KeyboardInterrupt


@contextmanager
def held_back() -> Iterator[Interrupts]:
    """A program that has a handler of its own, or ignores the signal, is left as it is."""
    in_main = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGINT)
    outer = getattr(handler, "__self__", None)
    interrupts = outer if in_main and isinstance(outer, Interrupts) else Interrupts()
    ours = in_main and handler is signal.default_int_handler
    if ours:
        signal.signal(signal.SIGINT, interrupts.handle)
    try:
        yield interrupts
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
