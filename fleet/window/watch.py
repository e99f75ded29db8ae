"""Running a window to its end. The host does the work, so losing this process loses nothing."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from fleet.errors import FleetError, NotRestored, Refused
from fleet.host.access import Site
from fleet.progress import Progress
from fleet.records.census import Census
from fleet.records.window import Restore
from fleet.window.actions import act, answer, collect, look_again
from fleet.window.handle import Window
from fleet.window.interrupts import Interrupts, held_back
from fleet.window.opening import Bundle, open_window
from fleet.window.survey import survey
from fleet.window.timeline import (
    arms_in,
    cut_kind,
    cut_reason,
    narrate,
    outage,
    restore_of,
    was_refused,
)

_RETRY_S = 1
_PATIENCE_S = 60
"""The least time for which a lost host is dialled again."""


@dataclass(frozen=True)
class Ended:
    window: Window
    """As it was last seen."""
    restore: Restore
    evidence: dict[str, str] = field(default_factory=dict)
    lost: str | None = None
    """Why the evidence could not be collected."""


class Controller:
    """A job's part while its window is open. This one leaves the window to itself."""

    look_every_s = 5.0

    def on_news(self, window: Window) -> None:
        """Called after each event, and at least every `look_every_s`."""

    def answer(self, window: Window, question: str) -> str | None:
        """One word, or None for silence."""
        return None

    def final_evidence(self, site: Site, window: Window) -> dict[str, str]:
        """What the window has gathered, once it is over."""
        return collect(site.host, window)


class ArmWatcher(Controller):
    """A controller whose answers rest on what the arms have shown."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._evidence: dict[str, str] = {}
        self._collected: set[int] = set()

    def so_far(self, window: Window, *running: int) -> Ended | None:
        """The arms that have ended, each fetched once, and those that are `running`."""
        ended = {0, *arms_in(window, "end")}
        if new := {*ended, *running} - self._collected:
            try:
                self._evidence |= collect(self._site.host, window, arms=new)
            except FleetError:
                # Another account may follow a window without being able to read or answer it.
                return None
        self._collected = ended
        return Ended(window, Restore(state="unknown"), self._evidence)


def run_window(
    site: Site,
    contents: Bundle,
    progress: Progress,
    controller: Controller | None = None,
    *,
    may_be_busy: bool = False,
) -> Ended:
    """Opens a window and follows it to its end. Refused where it could not begin.

    With `may_be_busy`, a window that found production busy is returned, for the job to try again.
    """
    with held_back():
        ended = follow_window(site, open_window(contents), progress, controller)
        if not (may_be_busy and cut_kind(ended.window) == "busy"):
            raise_if_refused(site, ended)
        return ended


def follow_window(
    site: Site,
    window: Window,
    progress: Progress,
    controller: Controller | None = None,
    *,
    patience_s: float | None = None,
) -> Ended:
    """A host that is lost is dialled for `patience_s`, or for as long as the window may last."""
    with held_back() as interrupts:
        watch = _Watch(site, window, progress, interrupts, controller or Controller())
        return watch.to_the_end(patience_s)


class _Watch:
    """The first Ctrl-C aborts the window and waits for the restore. The second detaches."""

    def __init__(
        self,
        site: Site,
        window: Window,
        progress: Progress,
        interrupts: Interrupts,
        controller: Controller,
    ) -> None:
        self._site = site
        self._window = window
        self._progress = progress
        self._interrupts = interrupts
        self._controller = controller
        self._answered: set[str] = set()
        self._told = 0
        self._aborted = self._repaired = False
        self._evidence: dict[str, str] | None = None
        began = window.last("repairing") or window.first("opened")
        left = window.summary.lifetime_s - (window.now - began.at if began else 0)
        self._give_up = time.monotonic() + max(left, _PATIENCE_S)

    def to_the_end(self, patience_s: float | None) -> Ended:
        trouble: FleetError | None = None
        while self._evidence is None:
            self._answer_interrupts()
            with self._interrupts.allowed():
                try:
                    self._advance()
                    trouble = None
                except FleetError as error:
                    if trouble is None and patience_s is not None:
                        self._give_up = time.monotonic() + patience_s
                    if time.monotonic() > self._give_up or self._is_final(error):
                        return self._ended(error.message)
                    if trouble is None:
                        self._progress.warn(f"{error.message} The host carries on by itself.")
                    trouble = error
                    self._progress.step(f"Reconnecting to {self._site.name}")
                    time.sleep(_RETRY_S)
                except Exception as error:
                    # Whatever went wrong here, a caller must not take production to be up.
                    raise self._detached(f" after {type(error).__name__}: {error}") from error
        return self._ended(None)

    def _advance(self) -> None:
        host, window = self._site.host, self._window
        self._tell()
        if window.running and self._interrupts.count and not self._aborted:
            act(host, window, "abort")
            self._aborted = True
        if window.running:
            self._controller.on_news(window)
            self._answer_question()
            self._window = look_again(host, window, wait_s=self._controller.look_every_s)
        elif window.abandoned and not self._repaired:
            self._progress.warn("The window died with its guard. Restoring production from here.")
            act(host, window, "repair")
            self._repaired = True
            self._give_up = time.monotonic() + window.summary.lifetime_s
            self._window = look_again(host, window)
        else:
            self._progress.step("Collecting the results")
            self._give_up = min(self._give_up, time.monotonic() + _PATIENCE_S)
            self._evidence = self._controller.final_evidence(self._site, window)

    def _answer_question(self) -> None:
        asked = self._window.last("question")
        if asked and asked.detail not in self._answered and not self._aborted:
            if word := self._controller.answer(self._window, asked.detail):
                answer(self._site.host, self._window, asked.detail, word)
            self._answered.add(asked.detail)

    def _is_final(self, error: FleetError) -> bool:
        """The host answers and the window is over, so asking again would change nothing."""
        return type(error) is Refused and not (self._window.running or self._window.abandoned)

    def _tell(self) -> None:
        window = self._window
        self._progress.outage(outage(window))
        news, self._told = window.events[self._told :], len(window.events)
        for event in news:
            if window.running and (text := narrate(window, event)):
                self._progress.step(text)

    def _answer_interrupts(self) -> None:
        count = self._interrupts.count
        if count > 1:
            raise self._detached()
        if count and not self._aborted and self._window.running:
            self._progress.note("Aborting, and waiting for the restore. Ctrl-C again detaches.")

    def _detached(self, why: str = "") -> NotRestored:
        name = self._site.name
        self._site.keep()
        return NotRestored(
            f"Detached before the restore on {name} was seen{why}. The host carries on by itself.",
            f"Look again with `fleet attach --host {name}`.",
        )

    def _ended(self, lost: str | None) -> Ended:
        self._progress.outage(None)
        evidence = self._evidence or {}
        logs = (evidence.get(name, "") for name in ("journal", "undrain.log"))
        restore = restore_of(self._window, self._site.name, *logs)
        if lost and restore.state == "unknown":
            restore = restore.model_copy(update={"proof": f"contact was lost: {lost}"})
        return Ended(self._window, restore, evidence, lost)


def mark_collected(site: Site, ended: Ended, record: Census | None = None) -> None:
    """Lets the host prune the folder one day, and keep the `record` in its place.

    If this fails, the folder is merely kept.
    """
    if not ended.lost:
        with suppress(FleetError):
            act(site.host, ended.window, "collected", record=record)


def raise_if_refused(site: Site, ended: Ended) -> None:
    """A window that could not begin is a refusal, like a failed pre-flight."""
    if not was_refused(ended.window):
        return
    mark_collected(site, ended)
    message = f"The window did not begin: {cut_reason(ended.window)}."
    if ended.window.first("draining") and not ended.window.first("drained"):
        message = "\n".join((message, *ended.evidence.get("drain.log", "").splitlines()[-5:]))
    if ended.restore.drained:
        raise Refused(
            message,
            "Nothing was stopped, but `undrain` did not succeed, so it may be out of its balancer. "
            f"Run `{ended.restore.repair}`.",
        )
    survey(site.host)[1].refuse_if_taken(site.name, repairing=True)
    raise Refused(message, "Nothing was stopped.")
