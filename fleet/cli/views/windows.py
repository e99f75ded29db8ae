"""A host's windows, as people read them."""

from collections.abc import Iterator, Sequence

from fleet.cli.terminal import Terminal
from fleet.cli.views.bake import bake_blocks, bake_headline
from fleet.cli.views.census import show_census
from fleet.cli.views.page import Block, Cell, Grid, Note, Notes, Page, Tone, fleet_command, moment
from fleet.cli.views.restore import OUTCOMES, restore_blocks, restore_state
from fleet.quantities import format_duration
from fleet.records.bake import Bake
from fleet.records.census import Census
from fleet.window.status import LiveArm, Status, WindowStatus

_LISTED = 5


def show_outcome(outcome: Census | Status, terminal: Terminal) -> int:
    """Show how a window ended, and return the exit code."""
    if isinstance(outcome, Census):
        show_census(outcome, terminal)
        restores = [outcome.restore]
    else:
        terminal.show(outcome, status_page)
        unfinished = (*outcome.unrestored, *outcome.drained)
        restores = [w.restore for w in outcome.windows if w.restore and w.run_id in unfinished]
    # A document may be redirected to a file, so an incomplete restore also goes to stderr.
    for restore in restores:
        if not restore.complete and terminal.format != "text":
            what = "in its balancer" if restore.state == "restored" else "verified as restored"
            terminal.progress.warn(f"Production is not {what}: {restore.proof}.")
            terminal.progress.note("\n".join((*restore.journal, f"Run `{restore.repair}`.")))
    return outcome.exit_code


def status_page(status: Status) -> Page:
    def table(title: str, windows: Sequence[WindowStatus]) -> Grid:
        headers = ("run", "job", "service", "outcome", "down")
        return Grid(title, headers, [_row(window) for window in windows], figures_from=4)

    title, tone = _headline(status)
    blocks = [
        *(block for bake in _news(status) for block in bake_blocks(bake)),
        *(block for window in status.windows for block in _details(status, window)),
        Notes("Promoted", [_live(status.host, each) for each in status.promoted]),
        table("The last jobs", status.windows[:_LISTED] if status.windows[1:] else ()),
    ]
    earlier = table("Earlier jobs", status.windows[_LISTED:])
    return Page(title, (), blocks, tone, [earlier], _next_commands(status))


def _news(status: Status) -> list[Bake]:
    """The bakes that go on, or after which their service has had no other job."""
    last = {window.service: window.run_id for window in reversed(status.windows)}
    return [
        bake
        for bake in status.bakes
        if not bake.is_over or last.get(bake.service) in (None, bake.run_id, bake.reverted_in)
    ]


def _headline(status: Status) -> tuple[str, Tone]:
    host = status.host
    running = next((window for window in status.windows if window.running), None)
    if running and running.run_id not in status.unrestored:
        return f"A window is open on {host}: {running.job} of {running.service}.", "warn"
    for window in status.windows:
        if window.run_id in (*status.unrestored, *status.drained) and window.restore:
            return f"{window.service} on {host} is {restore_state(window.restore).text}.", "bad"
    if status.open or status.unrestored:
        return f"A window is open on {host}.", "warn"
    for bake in sorted(_news(status), key=lambda bake: bake.state in ("passed", "ended")):
        return bake_headline(bake, host)
    if not status.windows:
        return f"No window is open on {host}, and none has been.", ""
    last = status.windows[0]
    return (
        f"No window is open on {host}. Last: {last.job}, {OUTCOMES[last.outcome].text.lower()}.",
        "",
    )


def _next_commands(status: Status) -> list[str]:
    states = {bake.state for bake in _news(status)}
    if not status.open and (status.unrestored or status.drained or "unwatched" in states):
        return [fleet_command("restore", host=status.host)]
    uncollected = any(not window.collected for window in status.windows)
    pending = status.open or uncollected or "baking" in states
    if not pending and (harmed := [bake for bake in _news(status) if bake.saw_harm]):
        return [fleet_command("logs", host=status.host, service=harmed[0].service)]
    return [fleet_command("attach" if pending else "history", host=status.host)]


def _live(host: str, live: LiveArm) -> Note:
    undo = fleet_command("rollback", host=host, service=live.service)
    state = f"{live.edited[0]} has been edited since" if live.edited else f"`{undo}` undoes it"
    text = f"{live.arm} is live since {moment(live.since)}; {state}"
    return Note(Cell(live.service), text, has_code=True)


def _row(window: WindowStatus) -> tuple[Cell, ...]:
    restore = window.restore
    state = restore_state(restore) if restore and not restore.complete else OUTCOMES[window.outcome]
    down = Cell(format_duration(window.downtime_s))
    return Cell(window.run_id), Cell(window.job), Cell(window.service), state, down


def _details(status: Status, window: WindowStatus) -> Iterator[Block]:
    if (
        window is not status.windows[0]
        and not window.running
        and window.run_id not in (*status.unrestored, *status.drained)
    ):
        return
    opened = f"by {window.operator} as {window.account}, {moment(window.opened_at)}"
    rows = [Note(Cell("opened"), opened), Note(Cell("guard"), window.guard)]
    if window.activity:
        rows.append(Note(Cell("now"), window.activity))
    if window.outcome != "running":
        rows.append(
            Note(OUTCOMES[window.outcome], window.reason or f"{window.job} of {window.service}")
        )
    if window.restore:
        state = Cell("production") if window.restore.complete else restore_state(window.restore)
        rows.append(Note(state, window.restore.proof or ""))
    yield Notes(f"Window {window.run_id}", rows)
    if window.restore:
        yield from restore_blocks(window.restore)
