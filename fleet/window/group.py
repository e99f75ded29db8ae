"""Changes on one host or several, with one verdict: all are kept, or none.

The first host's window has the verdict, and hears it first. The others stop nothing until it is
drained, and are kept only once it has been.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from fleet.engines.logtext import lines_of
from fleet.engines.replies import excerpt
from fleet.errors import FleetError, Refused
from fleet.host.access import Site
from fleet.host.together import on_all, on_each, results_of
from fleet.progress import SILENT, Progress
from fleet.quantities import format_duration
from fleet.service.target import Target
from fleet.window import change as changes
from fleet.window.actions import act, answer, collect, look_again
from fleet.window.change import Change, Changed, NewBoot, change_bundle, read_boot, read_change
from fleet.window.handle import Window
from fleet.window.interrupts import held_back
from fleet.window.opening import Bundle, open_window
from fleet.window.watch import (
    Controller,
    Ended,
    follow_window,
    mark_collected,
    raise_if_refused,
    run_window,
)

Decide = Callable[[NewBoot], str | None]
"""Gives the reason to reject a new server, or None to keep it."""

_SAY_EVERY_S = 10
_LOST_FOLLOWER_S = 5


@dataclass(frozen=True)
class Member:
    site: Site
    target: Target
    change: Change


def apply_change(site: Site, target: Target, change: Change, progress: Progress) -> Changed:
    """On one host, which decides by itself."""
    return apply_changes([Member(site, target, change)], progress)[0]


def apply_changes(
    members: Sequence[Member], progress: Progress, decide: Decide | None = None
) -> list[Changed]:
    """With `decide`, which several hosts need, silence from this controller undoes the changes."""
    first, *others = members
    bundles = _bundles(members, asks=decide is not None)
    with held_back():
        followers = _open(others, bundles[1:])
        leader = _Leader(first.site, followers, progress, decide)
        try:
            endings = [run_window(first.site, bundles[0], progress, leader)]
        except Refused:
            _end(followers)
            raise
        leader.on_news(endings[0].window)
        endings += _end(followers)
        results_of(range(len(members)), lambda n: mark_collected(members[n].site, endings[n]))
    results = [
        read_change(member.change, ended, leader.verdict)
        for member, ended in zip(members, endings, strict=True)
    ]
    for warning in group_warnings([member.site for member in members], results):
        progress.warn(warning)
    return results


def group_warnings(sites: Sequence[Site], results: Sequence[Changed]) -> Iterator[str]:
    """Those of every host but the first begin with its name."""
    yield from results[0].warnings
    for site, changed in zip(sites[1:], results[1:], strict=True):
        yield from (f"{site.name}: {warning}" for warning in changed.warnings)


def _bundles(members: Sequence[Member], *, asks: bool) -> list[Bundle]:
    first, *others = members
    budget, lease_s = first.change.budget(first.target), changes.ANSWER_S if others else None
    # A follower waits for the first host's drain and for its verdict, or for its lease to tell.
    waiting = replace(
        budget,
        before_s=budget.up_s(first.target.service),
        max_downtime_s=budget.max_downtime_s + 3 * changes.ANSWER_S,
    )
    return [
        change_bundle(m.target, m.change, waiting if n else budget, asks=asks, lease_s=lease_s)
        for n, m in enumerate(members)
    ]


@dataclass
class _Follower:
    site: Site
    window: Window
    told: bool = False
    """It has been given the verdict, or aborted."""

    @property
    def name(self) -> str:
        return self.site.name

    @property
    def has_failed(self) -> bool:
        return not self.window.running or _is_undone(self.window)

    def look(self) -> None:
        self.window = look_again(self.site.host, self.window)

    def await_question(self, question: str) -> None:
        while not (self.has_failed or _has_asked(self.window, question)):
            self.window = look_again(self.site.host, self.window, wait_s=2)

    def tell(self, *, keep: bool) -> None:
        if keep:
            answer(self.site.host, self.window, "verdict", "keep")
        elif _has_asked(self.window, "verdict"):
            answer(self.site.host, self.window, "verdict", "undo")
        else:
            act(self.site.host, self.window, "abort")
        self.told = True


class _ChangeController(Controller):
    def __init__(self, evidence: dict[str, str] | None = None) -> None:
        self.evidence = evidence
        """All that is needed of the window if its change is kept and it ends well."""

    def final_evidence(self, site: Site, window: Window) -> dict[str, str]:
        ended_well = window.first("kept") and window.state == "restored" and not window.drained
        if ended_well and self.evidence is not None:
            return self.evidence
        return super().final_evidence(site, window)


class _Leader(_ChangeController):
    """Follows the first host's window, and keeps the others in step with it."""

    def __init__(
        self, site: Site, followers: list[_Follower], progress: Progress, decide: Decide | None
    ) -> None:
        super().__init__()
        self._site, self._followers = site, followers
        self._progress, self._decide = progress, decide
        self._renewed_at, self._said_s = time.monotonic(), 0.0
        self.verdict: str | None = None
        if followers:
            self.look_every_s = 1.0

    def on_news(self, window: Window) -> None:
        self._say_how_it_boots(window)
        waiting = [follower for follower in self._followers if not follower.told]
        kept = window.first("kept") is not None
        if kept or _is_undone(window):
            on_each(waiting, lambda follower: follower.tell(keep=kept))
        elif waiting and time.monotonic() > self._renewed_at + changes.ANSWER_S / 12:
            self._renew_leases(window)

    def answer(self, window: Window, question: str) -> str | None:
        trouble = self._follower_trouble(lambda follower: follower.await_question(question))
        if question == "verdict":
            self.evidence = collect(self._site.host, window)
            boot = read_boot(self.evidence)
            self.verdict = trouble or (self._decide(boot) if self._decide else None)
            return "undo" if self.verdict else "keep"
        if trouble:
            self._abort(window, trouble)
            return None
        on_all(self._followers, lambda each: answer(each.site.host, each.window, "begin", "go"))
        return "go"

    def _renew_leases(self, window: Window) -> None:
        """The first host's is renewed only after all the others, so it never outlasts one."""

        def renew(follower: _Follower) -> None:
            answer(follower.site.host, follower.window, "lease", "renew")
            follower.look()

        self._renewed_at = time.monotonic()
        if any(on_each(self._followers, renew)):
            return
        if trouble := self._follower_trouble(lambda follower: None):
            self._abort(window, trouble)
        else:
            answer(self._site.host, window, "lease", "renew")

    def _follower_trouble(self, look: Callable[[_Follower], None]) -> str | None:
        for follower, error in zip(self._followers, on_each(self._followers, look), strict=True):
            if error or follower.has_failed:
                return error.message if error else f"it failed on {follower.name}"
        return None

    def _abort(self, window: Window, why: str) -> None:
        self.verdict = why
        act(self._site.host, window, "abort")

    def _say_how_it_boots(self, window: Window) -> None:
        applied = window.events[-1] if window.events else None
        if applied is None or applied.kind != "applied" or not window.running:
            return
        if (seconds := window.now - applied.at) > self._said_s + _SAY_EVERY_S:
            self._said_s = seconds
            log = collect(self._site.host, window, arms=[0]).get("recent-log", "")
            line = "".join(f": {excerpt(last, 100)}" for last in lines_of(log.strip())[-1:])
            self._progress.step(f"Booting, {format_duration(seconds)}{line}")


def _open(members: Sequence[Member], bundles: Sequence[Bundle]) -> list[_Follower]:
    by_site = {member.site.name: each for member, each in zip(members, bundles, strict=True)}
    sites = [member.site for member in members]
    opened = on_each(sites, lambda site: _Follower(site, open_window(by_site[site.name])))
    followers = [each for each in opened if isinstance(each, _Follower)]
    for error in (each for each in opened if isinstance(each, FleetError)):
        _end(followers)
        raise error
    return followers


def _end(followers: Sequence[_Follower]) -> list[Ended]:
    """Follows each window to its end. Refused where one of them could not begin."""

    def end(follower: _Follower) -> Ended:
        with suppress(FleetError):
            if not follower.told and not follower.window.first("applied"):
                follower.tell(keep=False)
        site, controller = follower.site, _ChangeController(evidence={})
        return follow_window(site, follower.window, SILENT, controller, patience_s=_LOST_FOLLOWER_S)

    def check(follower: _Follower) -> None:
        raise_if_refused(follower.site, endings[follower.name])

    endings = dict(zip((each.name for each in followers), on_all(followers, end), strict=True))
    on_all(followers, check)
    return list(endings.values())


def _has_asked(window: Window, question: str) -> bool:
    return any(event.kind == "question" and event.detail == question for event in window.events)


def _is_undone(window: Window) -> bool:
    return not window.first("kept") and any(map(window.first, ("rejected", "undoing", "cut")))
