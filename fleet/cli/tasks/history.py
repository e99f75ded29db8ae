"""`history`: who did what on a host."""

from functools import partial

from fleet.cli.command import Topic, command
from fleet.cli.terminal import Terminal
from fleet.jobs.options import HistoryOptions


@command(topic=Topic.RESULTS)
def history(options: HistoryOptions, terminal: Terminal) -> None:
    """Say who did what on a host and when, from the host's own log."""
    from fleet.cli.views.history import history_page
    from fleet.jobs.history import read_history

    found = read_history.with_options(options, progress=terminal.progress)
    terminal.show(found, partial(history_page, whole=terminal.shows_all))
