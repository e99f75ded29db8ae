"""Progress on a terminal: one live line, under any notes and warnings."""

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from fleet.cli.output import console, plain
from fleet.cli.progress import LineProgress


class LiveProgress(LineProgress):
    def __init__(self, *, ask: bool) -> None:
        super().__init__(ask=ask)
        self._console = console(stderr=True)
        self._spinner = Spinner("dots")
        self._live = Live(
            console=self._console, get_renderable=self._line, transient=True, redirect_stdout=False
        )

    def step(self, text: str) -> None:
        if self._console.is_interactive:
            self._step = text
            self._live.start()
        else:
            super().step(text)

    def note(self, text: str) -> None:
        self._console.print(plain(text), soft_wrap=True)

    def warn(self, text: str) -> None:
        self._console.print(Text.assemble(("warning: ", "yellow"), plain(text)), soft_wrap=True)

    def close(self) -> None:
        self._live.stop()

    def _line(self) -> Spinner:
        self._spinner.text = Text.assemble((self._clock(), "bold red"), plain(self._step))
        return self._spinner
