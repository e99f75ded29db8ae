"""One step on the few hosts of one job, all at once. It fails if any of them does."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Protocol, TypeVar

from fleet.errors import BadInput, FleetError, Refused


class Named(Protocol):
    @property
    def name(self) -> str: ...


H = TypeVar("H", bound=Named)
T = TypeVar("T")


def on_all(hosts: Sequence[H], work: Callable[[H], T]) -> list[T]:
    """One error tells of every host that failed."""
    outcomes = on_each(hosts, work)
    failed = [(h, o) for h, o in zip(hosts, outcomes, strict=True) if isinstance(o, FleetError)]
    if not failed:
        return [outcome for outcome in outcomes if not isinstance(outcome, FleetError)]
    hosts_of: dict[str, list[str]] = {}
    for host, error in failed:
        hosts_of.setdefault(error.message, []).append(host.name)
    lines = (f"{', '.join(names)}: {message}" for message, names in hosts_of.items())
    fixes = dict.fromkeys(error.fix for _, error in failed if error.fix)
    kind = BadInput if all(isinstance(error, BadInput) for _, error in failed) else Refused
    raise kind("\n".join(lines), "\n".join(fixes) or None)


def on_each(hosts: Sequence[H], work: Callable[[H], T]) -> list[T | FleetError]:
    """Daemon threads, so that a silent host does not hold a Ctrl-C."""

    def attempt(host: H, outcome: Future[T | FleetError]) -> None:
        try:
            outcome.set_result(work(host))
        except FleetError as error:
            outcome.set_result(error)
        except BaseException as bug:
            outcome.set_exception(bug)

    outcomes: list[Future[T | FleetError]] = [Future() for _ in hosts]
    for pair in zip(hosts, outcomes, strict=True):
        threading.Thread(target=attempt, args=pair, daemon=True).start()
    return [outcome.result() for outcome in outcomes]
