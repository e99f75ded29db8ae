"""Showing whatever a window came to."""

from fleet.cli.progress import ConsoleProgress
from fleet.cli.views.census import show_census
from fleet.cli.views.pages import show_page
from fleet.cli.views.windows import status_page
from fleet.records.census import Census
from fleet.window.status import Status


def show_outcome(outcome: Census | Status, format: str, progress: ConsoleProgress) -> int:
    """Returns the exit code."""
    progress.close()
    if isinstance(outcome, Census):
        show_census(outcome, format)
        restores = [outcome.restore]
    else:
        show_page(outcome, format, status_page)
        unfinished = (*outcome.unrestored, *outcome.drained)
        restores = [w.restore for w in outcome.windows if w.restore and w.run_id in unfinished]
    # A document may go to a file, where nobody would read it in time.
    for restore in restores:
        if not restore.complete and format != "text":
            what = "in its balancer" if restore.state == "restored" else "verified as restored"
            progress.warn(f"Production is not {what}: {restore.proof}.")
            progress.note("\n".join((*restore.journal, f"Run `{restore.repair}`.")))
    return outcome.exit_code
