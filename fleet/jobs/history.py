"""History: who did what on a host, from the host's own log."""

from datetime import UTC, datetime

from fleet.errors import BadInput
from fleet.host.access import open_site
from fleet.inventory import load
from fleet.inventory.names import suggestion
from fleet.jobs.options import HistoryOptions, python_api
from fleet.progress import SILENT, Progress
from fleet.records.history import History
from fleet.values import updated
from fleet.window.history import history_of
from fleet.window.survey import survey


@python_api(HistoryOptions, required="host")
def read_history(options: HistoryOptions, *, progress: Progress = SILENT) -> History:
    """Every job that has opened a window on the host, newest first. The host is only read.

    The arguments are the options of `fleet history`.
    """
    with open_site(load(options.inventory), options.host, progress, any_destination=True) as site:
        progress.step(f"Reading the history of {site.name}")
        whole = updated(history_of(site.host, survey(site.host)[0]), host=site.name)
    # A service that has been removed is still in the history.
    known = {*site.entry.services, *(event.service for event in whole.events)}
    if options.service and options.service not in known:
        hint = suggestion(options.service, known)
        raise BadInput(f"{site.name} has had no service {options.service!r}.", hint)
    now = datetime.now(UTC)
    events = (
        event
        for event in whole.events
        if options.service in ("", event.service)
        and (options.since_s is None or (now - event.at).total_seconds() <= options.since_s)
    )
    return updated(whole, events=tuple(events))
