"""Starting every rank, and keeping all of them or none.

Each host has a guard that undoes its part once the controller falls silent. The first rank's
verdict is the group's: it is given first, and a worker that hears none follows the first rank.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from fleet.engines.logtext import lines_of
from fleet.errors import FleetError, NotRestored, Refused
from fleet.host.together import on_all, on_each
from fleet.jobs.serve.nodes import control
from fleet.jobs.serve.nodes.control import RankControl
from fleet.jobs.serve.start import verify
from fleet.jobs.serve.verdict import after_death
from fleet.progress import Progress
from fleet.records.serving import Serving
from fleet.records.window import Restore
from fleet.service.ranks import restart_reason
from fleet.values import updated


def launch(ranks: Sequence[RankControl], claims: Sequence[str], progress: Progress) -> Serving:
    try:
        progress.step("Preparing every host")
        on_all(ranks, lambda rank: rank.arm(claims[rank.node.rank]))
        with _leased(ranks):
            on_all(ranks, RankControl.drain)
            down_since = time.monotonic()
            progress.outage(0 if _replaces(ranks) else None)
            result = _try(ranks, progress)
    except BaseException as error:
        restore = _undo(ranks, progress)
        if restore and not restore.complete and isinstance(error, (FleetError, KeyboardInterrupt)):
            raise NotRestored(f"{error}\n{restore.proof}".strip(), restore.repair) from None
        raise
    return (_undone if result.failure else _keep)(ranks, result, down_since, progress)


def _try(ranks: Sequence[RankControl], progress: Progress) -> Serving:
    head, workers = ranks[0], ranks[1:]
    try:
        on_all(ranks, RankControl.switch)
        result = verify(
            head,
            head.node.options.latency_limit_s(head.manifest.plan),
            progress,
            lambda: any(on_all(workers, RankControl.has_died)),
        )
        return _blame(ranks, result)
    except Refused as error:
        return updated(head.manifest.plan, failure=error.message, context_length=None)


def _blame(ranks: Sequence[RankControl], result: Serving) -> Serving:
    """A rank that its watch ended only followed another."""
    dead = [r for r, died in zip(ranks, on_all(ranks, RankControl.has_died), strict=True) if died]
    if not dead:
        return result
    logs = list(zip(dead, on_all(dead, RankControl.read_log), strict=True))
    causes = [entry for entry in logs if not restart_reason(lines_of(entry[1][0]))] or logs
    what = "died while it booted" if result.boot_s is None else "died in the smoke test"
    deaths = [
        (rank, after_death(ranks[0].manifest.plan, what, *log))
        for rank, log in sorted(causes, key=lambda entry: not entry[0].node.rank)
    ]
    failure = "\n".join(f"Rank {r.node.rank} on {r.name}: {death.failure}" for r, death in deaths)
    return updated(deaths[0][1], failure=failure)


def _keep(
    ranks: Sequence[RankControl], result: Serving, down_since: float, progress: Progress
) -> Serving:
    head, workers = ranks[0], ranks[1:]
    downtime_s = round(time.monotonic() - down_since, 2) if _replaces(ranks) else None
    progress.outage(None)
    try:
        state, drained = head.conclude("keep")
    except FleetError as error:
        raise NotRestored(
            f"It passed its test, and then {head.name} fell silent. {error.message}",
            "The hosts keep all ranks or none by themselves. Run the same command again to see.",
        ) from None
    if state != "kept":
        failure = f"{head.name} could not keep it: its trial had run out, or its disk is full"
        return _undone(ranks, updated(result, failure=failure, curl=None), down_since, progress)
    warnings = [f"`undrain` failed, so {head.name} is still out of its balancer."] * drained
    for rank, said in zip(workers, on_each(workers, lambda r: r.conclude("keep")[0]), strict=True):
        if said != "kept":
            why = said.message if isinstance(said, FleetError) else f"its guard says {said}."
            warnings.append(f"{rank.name} did not confirm its rank: {why} Run `fleet audit`.")
    return updated(
        result,
        outcome="replaced" if _replaces(ranks) else "started",
        downtime_s=downtime_s,
        restore=Restore(state="restored", drained=True) if drained else None,
        warnings=(*result.warnings, *warnings),
    )


def _undone(
    ranks: Sequence[RankControl], result: Serving, down_since: float, progress: Progress
) -> Serving:
    restore = _undo(ranks, progress)
    return updated(
        result,
        outcome="reverted" if any(rank.node.state.passed for rank in ranks) else "withdrawn",
        restore=restore,
        downtime_s=round(time.monotonic() - down_since, 2) if _replaces(ranks) else None,
    )


def _undo(ranks: Sequence[RankControl], progress: Progress) -> Restore | None:
    """None where nothing was serving."""
    progress.step("Bringing the old service back" if _replaces(ranks) else "Stopping every rank")
    results = on_each(ranks, lambda rank: rank.conclude("undo"))
    progress.outage(None)
    problems, drained, heard = [], False, True
    for rank, said in zip(ranks, results, strict=True):
        if isinstance(said, FleetError):
            progress.warn(f"{rank.name} did not answer. Its guard undoes its part by itself.")
            heard = heard and not rank.serving
        elif said[0] != "undone":
            problems.append(f"On {rank.name}, the guard's result is `{said[0]}`.")
        elif said[1]:
            drained = True
    if not _replaces(ranks):
        for problem in problems:
            progress.warn(f"{problem} `fleet stop` removes what is left.")
        return None
    if heard and not problems:
        proof = "`undrain` failed." if drained else "the old service generated a token"
        return Restore(state="restored", proof=proof, drained=drained)
    old = next(rank for rank in ranks if rank.serving)
    return Restore(
        state="failed" if problems else "unknown",
        proof=" ".join(("The old service has not been seen to generate a token.", *problems)),
        repair=f"fleet restart --host {old.name} --service {old.node.procedure.listed.key}",
    )


def _replaces(ranks: Sequence[RankControl]) -> bool:
    return any(rank.serving for rank in ranks)


@contextmanager
def _leased(ranks: Sequence[RankControl]) -> Iterator[None]:
    """The first rank's lease is renewed only after all the others, so it never outlasts one."""
    done = threading.Event()

    def renew() -> None:
        while not done.wait(control.LEASE_S / 6):
            with suppress(FleetError):
                on_all(ranks[1:], RankControl.renew)
                ranks[0].renew()

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        done.set()
