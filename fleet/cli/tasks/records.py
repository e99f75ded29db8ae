"""Tasks that read stored censuses, and reach no host."""

from invoke.context import Context

from fleet.cli.command import REPORT_FORMATS, command

_FORMATS = (*REPORT_FORMATS, "html")
_HOST = "Look only at this host's runs."


@command({"host": _HOST, "limit": "The most runs to list. Default: 20."}, formats=REPORT_FORMATS)
def runs(context: Context, host: str = "", limit: str = "20", format: str = "text") -> None:
    """List the stored censuses and promotions, newest first."""
    from fleet.cli.views.census_runs import runs_page
    from fleet.cli.views.pages import show_page
    from fleet.jobs.census.stored import list_runs
    from fleet.quantities import parse_count

    show_page(list_runs(host or None, parse_count(limit, "--limit")), format, runs_page)


@command(
    {
        "run": "A unique part of the run's id, or one of its arms. Default: the newest.",
        "host": _HOST,
    },
    formats=_FORMATS,
)
def report(context: Context, run: str = "", host: str = "", format: str = "text") -> None:
    """Show a stored census again."""
    from fleet.cli.views.census import show_census
    from fleet.jobs.census.stored import choose

    show_census(choose(run, host or None).census, format)


@command(
    {
        "before": "RUN, RUN:ARM, or an ARM of any run. Default: the run before --after.",
        "after": "Likewise. Default: the newest run.",
        "host": _HOST,
    },
    formats=_FORMATS,
)
def compare(
    context: Context, before: str = "", after: str = "", host: str = "", format: str = "text"
) -> None:
    """Set two stored runs, or two arms, side by side."""
    from fleet.cli.views.census_compare import comparison_page
    from fleet.cli.views.pages import show_page
    from fleet.jobs.census.compare import compare_stored

    show_page(compare_stored(before, after, host or None), format, comparison_page)
