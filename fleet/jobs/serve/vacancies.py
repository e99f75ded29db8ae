"""Which ports a new server may take."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from fleet.errors import Refused

FIRST_PORT = 8000


@dataclass(frozen=True)
class Ports:
    own: tuple[int, ...]
    """Those of the service that is to be replaced."""
    listening: Collection[int]
    claimed: Mapping[int, str]

    def choose(self, asked: int | None) -> tuple[int, int]:
        """The server's port, and a spare one for its own use."""
        if asked and asked in self.claimed:
            raise Refused(
                f"Port {asked} belongs to the service {self.claimed[asked]}.",
                "Choose another --port. To replace a model that `fleet serve` started, "
                "give its --name.",
            )
        if asked in self.listening and asked not in self.own:
            raise Refused(f"Something listens on port {asked} already.", "Choose another --port.")
        port = asked or next(self._free(self.own[:1], FIRST_PORT))
        near = port + 1000 if port < 60000 else port - 1000
        return port, next(p for p in self._free(self.own[1:], near) if p != port)

    def _free(self, kept: tuple[int, ...], start: int) -> Iterator[int]:
        yield from kept
        yield from (p for p in count(start) if p not in self.listening and p not in self.claimed)
