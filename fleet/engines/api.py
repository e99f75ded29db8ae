"""An engine's HTTP interface: the requests to send, and what their replies mean."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from fleet.engines.commandline import Shape
from fleet.host.exchange import Replies, Request


@dataclass(frozen=True)
class Served:
    """What a running server says about itself."""

    model: str | None = None
    """The name that a request must give."""
    model_path: str | None = None
    shape: Shape = field(default_factory=Shape)
    vision: bool | None = None
    busy_slots: int | None = None
    asleep: bool = False
    on_cpu: bool | None = None


@dataclass(frozen=True)
class Liveness:
    """What a host needs to tell, alone, that a server is ready, idle, alive and the same model.

    Patterns are POSIX extended regular expressions over a reply's body.
    """

    health_path: str
    """Answers 200 once the model is loaded."""
    token: Request
    """Generates one token, and needs no model name."""
    token_pattern: str
    identity_path: str
    identity_pattern: str
    """Its first group names the model that is loaded."""
    busy_path: str | None
    busy_pattern: str
    """Matches while a request is in flight."""


class Api(ABC):
    @abstractmethod
    def liveness(self) -> Liveness: ...

    @abstractmethod
    def describe(self) -> tuple[Request, ...]:
        """The GET requests whose replies `served` reads."""

    @abstractmethod
    def served(self, replies: Replies) -> Served: ...
