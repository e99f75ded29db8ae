"""The same work on several things at once, in threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from fleet.errors import BadInput, FleetError, Refused


class Named(Protocol):
    @property
    def name(self) -> str: ...


H = TypeVar("H", bound=Named)
Item = TypeVar("Item")
T = TypeVar("T")
U = TypeVar("U")


def on_all(hosts: Sequence[H], work: Callable[[H], T]) -> list[T]:
    """The results in order. If any host fails, one error names every host that did."""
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


def results_of(items: Sequence[Item], work: Callable[[Item], T]) -> list[T]:
    """The results in order. The first error is raised as it is."""
    results = []
    for outcome in on_each(items, work):
        if isinstance(outcome, FleetError):
            raise outcome
        results.append(outcome)
    return results


def both(first: Callable[[], T], second: Callable[[], U]) -> tuple[T, U]:
    """As `results_of`, for two different pieces of work."""
    steps: list[Callable[[], Any]] = [first, second]
    one, other = results_of(steps, lambda step: step())
    return one, other


def on_each(items: Sequence[Item], work: Callable[[Item], T]) -> list[T | FleetError]:
    """Each item's result or error, in the order of the items."""
    outcomes = dict(as_finished(items, work, len(items)))
    return [outcomes[number] for number in range(len(items))]


def as_finished(
    items: Sequence[Item], work: Callable[[Item], T], parallel: int
) -> Iterator[tuple[int, T | FleetError]]:
    """Each item's index with its result or FleetError. Any other exception is raised here.

    The threads are daemons: an executor would hold a Ctrl-C until every silent host's deadline.
    """
    waiting: SimpleQueue[int] = SimpleQueue()
    finished: SimpleQueue[tuple[int, T | FleetError] | BaseException] = SimpleQueue()
    abandoned = threading.Event()

    def attempt(number: int) -> tuple[int, T | FleetError] | BaseException:
        try:
            return number, work(items[number])
        except FleetError as error:
            return number, error
        except BaseException as bug:
            return bug

    def take_turns() -> None:
        with suppress(Empty):
            while not abandoned.is_set():
                finished.put(attempt(waiting.get_nowait()))

    for number in range(len(items)):
        waiting.put(number)
    try:
        for _ in items[:parallel]:
            threading.Thread(target=take_turns, daemon=True).start()
        for _ in items:
            if isinstance(outcome := finished.get(), BaseException):
                raise outcome
            yield outcome
    finally:
        abandoned.set()
