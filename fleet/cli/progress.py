"""Progress on standard error, as plain lines. A terminal gets fleet.cli.live_progress."""

import sys
import time

from fleet.cli.streams import printable
from fleet.progress import Progress
from fleet.quantities import format_duration


class LineProgress(Progress):
    def __init__(self, *, ask: bool) -> None:
        self._ask = ask and sys.stdin is not None and sys.stdin.isatty()
        self._step = ""
        self._down_since: float | None = None

    def step(self, text: str) -> None:
        changed, self._step = text != self._step, text
        if changed:
            self.note(self._clock() + text)

    def note(self, text: str) -> None:
        sys.stderr.write(f"{printable(text)}\n")

    def warn(self, text: str) -> None:
        self.note(f"warning: {text}")

    def outage(self, seconds: float | None) -> None:
        self._down_since = None if seconds is None else time.monotonic() - seconds

    def asks(self) -> bool:
        return self._ask

    def confirm(self, question: str) -> bool:
        if not self._ask:
            return True
        from rich.prompt import Confirm

        from fleet.cli.output import console, plain

        self.close()
        try:
            return Confirm.ask(plain(question), console=console(stderr=True), default=False)
        except EOFError:
            return False

    def close(self) -> None:
        """Clears the way for other output."""

    def _clock(self) -> str:
        if self._down_since is None:
            return ""
        return f"[down {format_duration(time.monotonic() - self._down_since)}] "
