"""The tasks that run a census, check one, and read stored ones."""

from functools import partial

from fleet.cli.command import CENSUS_FORMATS, command, required
from fleet.jobs.census.options import CensusOptions, PreflightOptions
from fleet.jobs.options import JobOptions, count, text, value

_HOST = text("Look only at this host's runs.")


@command(CENSUS_FORMATS)
def census(options: CensusOptions, format: str) -> int:
    """Measure many candidate shapes in one outage window, and restore production."""
    from fleet.cli.sites import visiting
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.preflight import preflight_page
    from fleet.cli.views.windows import show_outcome
    from fleet.jobs.census import job
    from fleet.jobs.census.group import check_host
    from fleet.jobs.census.report import PreflightFailed

    run = job.detached_census if options.detach else job.census
    try:
        with visiting(options.host, options.inventory, yes=options.yes) as (site, progress):
            if not options.dry:
                return show_outcome(run(site, options, progress), format, progress)
            checked = check_host(site, options, progress)
    except PreflightFailed as failed:
        checked = failed.report
    show_page(checked, format, partial(preflight_page, commands=options.dry))
    return checked.exit_code


@command()
def preflight(options: PreflightOptions, format: str) -> int:
    """Check everything that a census checks, with nothing stopped."""
    from fleet.cli.progress import reporting
    from fleet.cli.sites import visiting
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.preflight import fleet_page, preflight_page
    from fleet.inventory import load
    from fleet.jobs.census.group import check_host, check_hosts

    if options.groups or len(options.hosts) > 1:
        loaded = load(options.inventory)
        names = loaded.select(options.hosts, options.groups)
        with reporting() as progress:
            reports = check_hosts(loaded, names, options, progress)
        show_page(reports, format, fleet_page)
        return reports.exit_code
    with visiting(required("--host", "".join(options.hosts)), options.inventory) as (
        site,
        progress,
    ):
        checked = check_host(site, options, progress)
    show_page(checked, format, partial(preflight_page, commands=options.dry))
    return checked.exit_code


class RunsOptions(JobOptions):
    host = _HOST
    limit = value("The most runs to list.", count, default=20)


@command()
def runs(options: RunsOptions, format: str) -> None:
    """List the stored censuses and promotions, newest first."""
    from fleet.cli.views.census_runs import runs_page
    from fleet.cli.views.pages import show_page
    from fleet.jobs.census.stored import list_runs

    show_page(list_runs(options.host or None, options.limit), format, runs_page)


class ReportOptions(JobOptions):
    run = text("A unique part of the run's id, or one of its arms. Default: the newest.")
    host = _HOST


@command(CENSUS_FORMATS)
def report(options: ReportOptions, format: str) -> None:
    """Show a stored census again."""
    from fleet.cli.views.census import show_census
    from fleet.jobs.census.stored import choose

    show_census(choose(options.run, options.host or None).census, format)


class CompareOptions(JobOptions):
    before = text("RUN, RUN:ARM, or an ARM of any run. Default: the run before --after.")
    after = text("Likewise. Default: the newest run.")
    host = _HOST


@command(CENSUS_FORMATS)
def compare(options: CompareOptions, format: str) -> None:
    """Set two stored runs, or two arms, side by side."""
    from fleet.cli.views.census_compare import comparison_page
    from fleet.cli.views.pages import show_page
    from fleet.jobs.census.compare import compare_stored

    compared = compare_stored(options.before, options.after, options.host or None)
    show_page(compared, format, comparison_page)
