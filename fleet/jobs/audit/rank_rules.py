"""Which rank is at fault, when a model that spans hosts does not work."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleet.records.audit import Finding, ServiceAudit
from fleet.service.findings import found
from fleet.values import updated

UNREACHED = "host"
"""The subject of `unchecked` where a worker could not be audited."""


@dataclass(frozen=True)
class RankReport:
    rank: int
    host: str
    down: str | None = None
    """Completes a sentence about it: "is not running"."""
    findings: tuple[Finding, ...] = ()
    """About its next start."""
    restarts: int = 0
    held: tuple[int, ...] = ()
    """Its processes that a signal has stopped."""
    joined: frozenset[int] | None = None
    """The ranks that its watch has met in this run. None where its log cannot be read."""
    followed: str | None = None
    """Why its watch ended its last run. None where that ended by itself."""
    last_error: str | None = None

    def __str__(self) -> str:
        return f"Rank {self.rank} on {self.host}"


def unreached(rank: int, host: str, why: str) -> RankReport:
    unchecked = found("unchecked", "Its next start was not checked.", UNREACHED)
    return RankReport(rank, host, f"cannot be audited ({why.rstrip('.')})", (unchecked,))


def rank_findings(audit: ServiceAudit, ranks: Sequence[RankReport]) -> Iterator[Finding]:
    """`ranks` begins with the one that was asked for a token."""
    head, workers = ranks[0], ranks[1:]
    stopped = audit.state == "inactive" and not head.restarts and not head.followed
    at_fault = [] if stopped else list(_at_fault(audit, ranks))
    yield from (found("rank-down", f"{rank} {what}.", rank.host) for rank, what in at_fault)
    for rank in workers:
        for each in rank.findings:
            subject = " ".join(filter(None, (rank.host, each.subject)))
            yield updated(each, message=f"{rank}: {each.message}", subject=subject)
    if (head.restarts or head.followed) and not at_fault:
        yield found("rank-restarted", f"The ranks last restarted because {_cause(ranks)}.")


def _at_fault(audit: ServiceAudit, ranks: Sequence[RankReport]) -> Iterator[tuple[RankReport, str]]:
    head, hangs = ranks[0], audit.answer in ("wedged", "unreachable", "error")
    for rank in ranks:
        if rank.held:
            yield rank, f"is held still by a signal (pid {rank.held[0]})"
        elif rank.rank and rank.down and not (rank.followed and head.down):
            yield rank, rank.down + (f": {rank.last_error}" if rank.last_error else "")
        elif rank.rank and hangs and head.joined is not None and rank.rank not in head.joined:
            yield rank, "runs, but has not joined the others"


def _cause(ranks: Sequence[RankReport]) -> str:
    alone = [r for r in ranks if r.restarts and not r.followed]
    ends = [
        f"rank {r.rank} on {r.host} ended" + (f" ({r.last_error})" if r.last_error else "")
        for r in alone
    ]
    return " and ".join(ends) or ranks[0].followed or "of a cause that no log shows"
