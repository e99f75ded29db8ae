"""How a restore ended, in every report that has one."""

from collections.abc import Iterator

from fleet.cli.views.page import Block, Cell, Note, Verbatim
from fleet.records.window import Requests, Restore

RESTORE_STATES = {
    "restored": Cell("restored", "good"),
    "failed": Cell("NOT RESTORED", "bad"),
    "unknown": Cell("NOT VERIFIED", "bad"),
}


def restore_state(restore: Restore) -> Cell:
    drained = restore.drained and restore.state == "restored"
    return Cell("DRAINED", "bad") if drained else RESTORE_STATES[restore.state]


def restore_blocks(restore: Restore) -> Iterator[Block]:
    yield Verbatim("Its last log lines", restore.journal)
    yield Verbatim("Run this next", [restore.repair] if restore.repair else [])


def requests_notes(requests: Requests) -> list[Note]:
    """What a job that stopped the service cost its users."""
    if requests.cut is None:
        return [Note(Cell("requests", "warn"), "whether any was cut is unknown")]
    if requests.cut:
        return [Note(Cell("requests", "bad"), f"{requests.cut} cut")]
    return [Note(Cell("requests"), "none cut")]
