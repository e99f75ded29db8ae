"""Progress on standard error: a live line on a terminal, plain lines in a pipe."""

import sys
import time

from rich.live import Live
from rich.prompt import Confirm
from rich.spinner import Spinner
from rich.text import Text

from fleet.cli.output import console, plain
from fleet.progress import Progress
from fleet.quantities import format_duration


class ConsoleProgress(Progress):
    def __init__(self, *, ask: bool) -> None:
        self._console = console(stderr=True)
        self._ask = ask and sys.stdin is not None and sys.stdin.isatty()
        self._step = ""
        self._down_since: float | None = None
        self._spinner = Spinner("dots")
        self._live = Live(
            console=self._console, get_renderable=self._line, transient=True, redirect_stdout=False
        )

    def step(self, text: str) -> None:
        changed, self._step = text != self._step, text
        if self._console.is_interactive:
            self._live.start()
        elif changed:
            self._console.print(self._clock() + plain(text), soft_wrap=True)

    def note(self, text: str) -> None:
        self._console.print(plain(text), soft_wrap=True)

    def warn(self, text: str) -> None:
        self._console.print(Text.assemble(("warning: ", "yellow"), plain(text)), soft_wrap=True)

    def outage(self, seconds: float | None) -> None:
        self._down_since = None if seconds is None else time.monotonic() - seconds

    def asks(self) -> bool:
        return self._ask

    def confirm(self, question: str) -> bool:
        if not self._ask:
            return True
        self.close()
        try:
            return Confirm.ask(plain(question), console=self._console, default=False)
        except EOFError:
            return False

    def close(self) -> None:
        self._live.stop()

    def _clock(self) -> Text:
        if self._down_since is None:
            return Text()
        down = format_duration(time.monotonic() - self._down_since)
        return Text.assemble((f"[down {down}] ", "bold red"))

    def _line(self) -> Spinner:
        self._spinner.text = self._clock() + plain(self._step)
        return self._spinner
