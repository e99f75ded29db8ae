"""The same work on many hosts, a bounded number at a time. One host's failure is its own."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TypeVar

from fleet.errors import BadInput, FleetError, Refused
from fleet.host.access import Site, open_site
from fleet.host.openssh.resolver import Resolver
from fleet.host.together import as_finished
from fleet.inventory import Loaded
from fleet.progress import Progress

T = TypeVar("T")

PARALLEL = 32
MAX_PARALLEL = 200
"""A host holds up to five descriptors while it connects, and 1,024 is a common limit."""


def visit_hosts(
    loaded: Loaded,
    names: Sequence[str],
    work: Callable[[Site], T],
    progress: Progress,
    *,
    parallel: int = PARALLEL,
) -> dict[str, T | FleetError]:
    """Each host's result or error, by name and in the order given.

    `work` runs in a thread, and its host is closed as soon as it returns. Whatever it raises,
    other than a FleetError, is a bug and ends the visit.
    """
    check_parallel(parallel)
    outcomes: dict[str, T | FleetError] = {}
    with ExitStack() as opened:
        sites, resolver = [], Resolver() if len(names) > 1 else None
        # Opened in this thread, so that an interrupt also takes the lab down again.
        for name in dict.fromkeys(names):
            try:
                site = open_site(loaded, name, progress, resolver=resolver)
                sites.append(opened.enter_context(site))
            except Refused as error:
                outcomes[name] = error
        for number, outcome in as_finished(sites, lambda site: _visit(site, work), parallel):
            outcomes[sites[number].name] = outcome
            # In tenths, because in a pipe each step is a line.
            if len(names) > 1 and len(outcomes) % max(1, len(names) // 10) == 0:
                progress.step(f"{len(outcomes):,} of {len(names):,} hosts done")
    return {name: outcomes[name] for name in names}


def check_parallel(parallel: int) -> int:
    if not 1 <= parallel <= MAX_PARALLEL:
        raise BadInput(f"--parallel {parallel} is out of range.", f"Use 1 to {MAX_PARALLEL}.")
    return parallel


def _visit(site: Site, work: Callable[[Site], T]) -> T | FleetError:
    try:
        with site.host:
            return work(site)
    except FleetError as error:
        # A traceback would keep the host's whole output alive.
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)
