"""Every failure that fleet reports. Each knows its exit code."""

from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    BUG = 1
    BAD_INPUT = 2
    REFUSED = 3
    NO = 4
    NOT_RESTORED = 5


class FleetError(Exception):
    """Says what happened (`message`) and what to do next (`fix`)."""

    exit_code = ExitCode.BUG

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.message}\n{self.fix}" if self.fix else self.message

    @property
    def document(self) -> dict[str, object]:
        """What `--format json` prints, and a notify command gets."""
        error = {"exit_code": int(self.exit_code), "message": self.message, "fix": self.fix}
        return {"schema": 1, "error": error}


class BadInput(FleetError):
    """An option, the inventory or a model file is wrong. Nothing was changed."""

    exit_code = ExitCode.BAD_INPUT


class Refused(FleetError):
    """The work could not safely begin. Nothing was changed."""

    exit_code = ExitCode.REFUSED


class Unreachable(Refused):
    """The network failed, or the host did not answer in time."""


class NotRestored(FleetError):
    """Production may have been stopped, and nothing proves that it is back."""

    exit_code = ExitCode.NOT_RESTORED


class RecordSkipped(UserWarning):
    """A stored record is damaged, and the work went on without it."""
