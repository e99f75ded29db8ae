"""How a job tells its caller what it is doing. The base class says nothing."""


class Progress:
    def step(self, text: str) -> None:
        """Work has begun that may take a while. It replaces the previous step."""

    def note(self, text: str) -> None:
        """A line worth keeping on the screen."""

    def warn(self, text: str) -> None:
        """Something that the operator should know and that does not stop the work."""

    def outage(self, seconds: float | None) -> None:
        """Production has been down this long; None once it is back."""

    def asks(self) -> bool:
        """Whether somebody is there to answer `confirm`."""
        return False

    def confirm(self, question: str) -> bool:
        """Whether to go on. Without anybody to ask, the answer is yes."""
        return True


SILENT = Progress()
