"""The list of stored censuses."""

from fleet.cli.views.page import Cell, Grid, Note, Notes, Page
from fleet.cli.views.restore import RESTORE_STATES
from fleet.jobs.census.stored import Runs, RunSummary
from fleet.quantities import format_duration


def runs_page(runs: Runs) -> Page:
    headers = ("host/service", "run", "fit", "downtime", "production")
    return Page(
        "Stored censuses, newest first" if runs.runs else "No census is stored",
        [f"Records and their evidence are in {runs.folder}"],
        [
            Grid("", headers, [_row(run) for run in runs.runs]),
            Notes("", [Note(Cell("damaged", "warn"), reason) for reason in runs.damaged]),
        ],
    )


def _row(run: RunSummary) -> list[Cell]:
    fitting = sum(verdict in ("fits", "tight") for verdict in run.verdicts.values())
    return [
        Cell(f"{run.host}/{run.service}"),
        Cell(run.run_id),
        Cell(f"{fitting} of {len(run.verdicts)}"),
        Cell(format_duration(run.downtime_s)),
        RESTORE_STATES[run.restore],
    ]
