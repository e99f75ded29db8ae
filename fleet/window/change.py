"""Replacing a service's files inside a window. The host keeps them, or puts the old ones back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fleet.host.access import Site
from fleet.host.exchange import Replies, Request
from fleet.host.files import FileChange
from fleet.host.scripts import Setting
from fleet.progress import Progress
from fleet.quantities import format_duration
from fleet.records.store import new_run_id
from fleet.records.window import Job, Restore
from fleet.service.http import read_replies, request_words
from fleet.service.target import Target
from fleet.window.actions import act, collect
from fleet.window.handle import Window
from fleet.window.interrupts import held_back
from fleet.window.opening import Budget, bundle, open_window, restore_budget, summarise
from fleet.window.timeline import cut_reason, downtime, drain_warnings
from fleet.window.watch import Ended, Watch, mark_collected, raise_if_refused

_STOP_S = 100
_ANSWER_S = 60


@dataclass(frozen=True)
class Expectation:
    reply: str
    pattern: str
    """A POSIX extended regular expression that the reply must match."""
    complaint: str
    only_with: str = ""
    """Text without which the reply is not held to the pattern."""


@dataclass(frozen=True)
class Change:
    job: Job
    files: Sequence[FileChange]
    old_endpoint: Setting
    new_endpoint: Setting
    """Both as `fleet.service.http.endpoint` gives them."""
    boot_timeout_s: float
    reload: bool = False
    """Some of the files are systemd's."""
    broken: bool = False
    """The old service runs but generates no token, so no restore of it could be verified."""
    new_log: str | None = None
    fatal: str | None = None
    """A pattern in the new log that means that the boot is dead."""
    requests: Sequence[Request] = ()
    request_timeout_s: float = 120
    expect: Sequence[Expectation] = ()
    expect_arguments: Sequence[str] = ()
    """Words that the new server's command line must hold."""
    keep_closed: bool = False
    """If the old server turns a request with no key away, the new one must too."""
    wait_idle_s: float = 0
    receipt: str | None = None
    """JSON. With it, the old files are kept under `promotions` beside it."""
    consumes: str | None = None
    """The folder of a promotion that this change undoes."""

    @property
    def worst_downtime_s(self) -> float:
        """Until the old configuration is started again, where the new one hangs at every step."""
        asking = self.request_timeout_s * (len(self.requests) + 1) + _ANSWER_S
        return 2 * _STOP_S + self.boot_timeout_s + asking


@dataclass(frozen=True)
class NewBoot:
    replies: Replies
    log: str


@dataclass(frozen=True)
class Changed:
    run_id: str
    kept: bool
    reason: str | None
    """Why the new configuration was not kept."""
    boot: NewBoot
    restore: Restore
    """Of the new configuration where it was kept, else of the old."""
    downtime_s: float | None


Decide = Callable[[NewBoot], str | None]
"""Gives the reason to reject a new server, or None to accept it."""


def apply_change(
    site: Site, target: Target, change: Change, progress: Progress, decide: Decide | None = None
) -> Changed:
    """With `decide`, the host waits a while for this controller's word, and silence is a no."""
    budget = Budget(
        max_downtime_s=change.worst_downtime_s,
        restore_s=restore_budget(target.service),
        wait_idle_s=change.wait_idle_s,
    )
    summary = summarise(target, new_run_id(), change.job, budget)
    settings = _settings(change, asks=decide is not None)
    settings["RECEIPT"] = change.receipt and f"{target.state}/promotions/{summary.run_id}"
    files = {"manifest.json": change.receipt or '{"schema": 1}'}
    contents = bundle(target, summary, budget, "window/change.sh", settings, files)
    verdicts: list[str | None] = []

    def answer(window: Window) -> None:
        if decide and window.events and window.events[-1].kind == "asking" and not verdicts:
            verdict = decide(_new_boot(collect(site.host, window)))
            act(site.host, window, "reject" if verdict else "accept")
            verdicts.append(verdict)

    with held_back() as interrupts:
        window = open_window(target, contents)
        ended = Watch(site, window, progress, interrupts, answer).to_the_end()
        raise_if_refused(site, ended)
        mark_collected(site, ended)
    for warning in drain_warnings(ended.window):
        progress.warn(warning)
    for event in ended.window.events:
        if event.kind == "edit-kept":
            progress.warn(f"A file was edited meanwhile. That edit is kept in {event.detail}.")
    kept = ended.window.first("kept") is not None
    return Changed(
        run_id=summary.run_id,
        kept=kept,
        reason=None if kept else _reason(change, ended, next(iter(verdicts), None)),
        boot=_new_boot(ended.evidence),
        restore=ended.restore,
        downtime_s=downtime(ended.window),
    )


def _settings(change: Change, *, asks: bool) -> dict[str, Setting]:
    files: dict[str, Setting] = {
        f"FILE_{number}": {**vars(file), "remove": file.text is None and not file.copy_of}
        for number, file in enumerate(change.files)
    }
    return {
        **files,
        "FILES": len(files),
        "ENDPOINT_0": change.old_endpoint,
        "ENDPOINT_1": change.new_endpoint,
        "RELOAD": change.reload,
        "HAS_TRIAL": any(file.when for file in change.files),
        "KEEP_CLOSED": change.keep_closed,
        "UNSERVING": change.broken,
        "NEW_LOG": change.new_log,
        "FATAL": change.fatal,
        "BOOT_S": max(1, round(change.boot_timeout_s)),
        "REQUEST_S": max(1, round(change.request_timeout_s)),
        "REQUESTS": request_words(change.requests),
        "EXPECT": [
            word for one in change.expect for word in (one.reply, one.only_with, one.pattern)
        ],
        "EXPECT_ARGUMENTS": change.expect_arguments,
        "ANSWER_S": _ANSWER_S if asks else 0,
        "CONSUMES": change.consumes,
    }


def _new_boot(evidence: Mapping[str, str]) -> NewBoot:
    own = {
        n.removeprefix("evidence/1/"): t for n, t in evidence.items() if n.startswith("evidence/")
    }
    return NewBoot(read_replies(own), own.get("server.log", ""))


def _reason(change: Change, ended: Ended, verdict: str | None) -> str:
    rejected = ended.window.first("rejected")
    if rejected is None:
        return cut_reason(ended.window) or f"contact was lost: {ended.lost}"
    kind, _, detail = rejected.detail.partition(" ")
    if kind == "expectation":
        return change.expect[int(detail)].complaint
    reasons = {
        "not-started": "it could not be started",
        "died": "it died",
        "boot-timeout": f"it was not healthy within {format_duration(change.boot_timeout_s)}",
        "no-token": "it was healthy, but generated no token",
        "argument": f"its command line lacks {detail}",
        "opened": "it answered a request with no key, which the old one turned away",
        "no-answer": "the controller did not confirm it in time",
    }
    return reasons.get(kind) or verdict or "it was rejected"
