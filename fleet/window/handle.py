"""A window as its folder on the host describes it, from templates/lib/windows.sh."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from fleet.errors import Refused
from fleet.host.scripts import Section, Sections
from fleet.records.store import Damaged
from fleet.records.window import WindowSummary

_EVENT = re.compile(r"^(\d+)[.,](\d+) (\S+) ?(.*)\n", re.MULTILINE)


@dataclass(frozen=True)
class Event:
    at: float
    """Seconds since the epoch, by the host's clock."""
    kind: str
    detail: str


@dataclass(frozen=True)
class Window:
    summary: WindowSummary
    folder: str
    state: str
    """new, then untouched or down; from down: restored, failed or unknown."""
    running: bool
    collected: bool
    now: float
    events: tuple[Event, ...]
    dismissed: bool = False
    """Its service has been removed or served anew since, so nothing is left to restore."""
    drained: bool = False
    """It has begun a drain that no undrain has undone."""
    owner: str | None = None
    """The account in whose home it is, where that is another's."""
    aborted: bool = False
    """An operator has asked it to end, perhaps only once it was over."""

    @property
    def unrestored(self) -> bool:
        """It is over, and nothing showed that production is back."""
        over = not (self.running or self.dismissed)
        return over and self.state not in ("restored", "untouched", "new")

    @property
    def abandoned(self) -> bool:
        """It died with its guard, so no restore was even tried."""
        return not (self.running or self.dismissed) and self.state in ("new", "down")

    def first(self, kind: str) -> Event | None:
        return next((event for event in self.events if event.kind == kind), None)

    def last(self, kind: str) -> Event | None:
        return next((event for event in reversed(self.events) if event.kind == kind), None)


@dataclass(frozen=True)
class BakeFolder:
    window: Window
    """Its summary, which is that of its change, its events, and whether its watcher runs."""
    over: bool
    progress: tuple[int, ...]
    """The hundredths of a second that it has watched, and the samples that it has compared."""
    log: tuple[str, ...] = ()


@dataclass(frozen=True)
class Windows:
    all: tuple[Window, ...]
    """Those that this account can see, oldest first."""
    locked: bool
    holder: WindowSummary | None
    bakes: tuple[BakeFolder, ...] = ()

    @property
    def running(self) -> Window | None:
        return next((window for window in self.all if window.running), None)

    @property
    def open(self) -> bool:
        return self.locked or self.running is not None

    @property
    def opener(self) -> WindowSummary | None:
        """Of the open window, whether or not it has taken the lock yet."""
        return self.holder or (self.running.summary if self.running else None)

    @property
    def unrestored(self) -> tuple[Window, ...]:
        """A later window that stopped the same service has the last word on it."""
        latest = {w.summary.service: w for w in self.all if w.state not in ("new", "untouched")}
        return tuple(window for window in latest.values() if window.unrestored)

    @property
    def drained(self) -> tuple[Window, ...]:
        """Those that are over, and after which no window put the service back in its balancer."""
        latest = {w.summary.service: w for w in self.all if w.drained or w.first("undrained")}
        return tuple(window for window in latest.values() if window.drained and not window.running)

    def changed_after(self, window: Window) -> bool:
        """A later window has kept a change of the same service."""
        service, run_id = window.summary.service, window.summary.run_id
        later = (w for w in self.all if w.summary.service == service and w.summary.run_id > run_id)
        return any(w.first("kept") for w in later)

    def refuse_if_taken(self, host: str, *, repairing: bool = False) -> None:
        """`repairing`: the work may be what makes a failed restore possible."""
        if self.open:
            raise Refused(
                f"A window is open on {host}, held by {self.opener or 'another operator'}.",
                f"Nothing was changed. Watch it with `fleet status --host {host}`.",
            )
        for window in (w for w in self.unrestored if w.abandoned or not repairing):
            stop = f"`fleet stop --host {host} --name {window.summary.service}`"
            or_else = f" If it cannot return, serve it again or remove it with {stop}."
            raise Refused(
                f"Window {window.summary.run_id} on {host} ended without a verified restore.",
                f"Run `fleet restore --host {host}` first."
                + (or_else if window.summary.job == "serve" else ""),
            )
        for window in () if repairing else self.drained:
            raise Refused(
                f"Window {window.summary.run_id} left {window.summary.service} on {host} drained.",
                f"Run `fleet restore --host {host}` first.",
            )


def read_windows(sections: Sections) -> Windows:
    """From the sections of `report_windows`."""
    found = (read_window(said) for name, said in sections.items() if name.startswith("window "))
    bakes = (_read_bake(said) for name, said in sections.items() if name.startswith("bake "))
    lock = sections["lock"]
    return Windows(
        tuple(sorted(filter(None, found), key=lambda window: window.summary.run_id)),
        locked=lock.ok,
        holder=_summary(lock.text) if lock.ok else None,
        bakes=tuple(filter(None, bakes)),
    )


def _read_bake(section: Section) -> BakeFolder | None:
    """From `describe_bake`."""
    window, fields = read_window(section), section.fields
    progress = tuple(int(word) for word in fields.get("progress", "").split() if word.isdigit())
    log = tuple(re.findall(r"(?m)^log=(.*)", section.text))
    return BakeFolder(window, "over" in fields, progress, log) if window else None


def read_window(section: Section) -> Window | None:
    """From `describe_window`. None where the folder is gone or damaged."""
    head, _, events = section.text.partition("\nevents=\n")
    fields = Section(0, head.encode()).fields
    summary = _summary(fields.get("summary", ""))
    if summary is None:
        if section.ok and "folder" in fields:
            Damaged(Path(fields["folder"], "summary"), "it is no window's summary").warn()
        return None
    return Window(
        summary=summary,
        folder=fields["folder"],
        state=fields["state"],
        running=bool(fields["running"]),
        collected="collected" in fields,
        dismissed="dismissed" in fields,
        aborted="aborted" in fields,
        drained="drained" in fields and "dismissed" not in fields,
        now=float(fields["now"]),
        events=tuple(
            Event(float(f"{whole}.{fraction}"), kind, detail)
            for whole, fraction, kind, detail in _EVENT.findall(events)
        ),
    )


def _summary(text: str) -> WindowSummary | None:
    try:
        return WindowSummary.model_validate_json(text)
    except ValidationError:
        return None
