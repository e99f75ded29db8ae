"""`plan`: what fits, and how fast it runs."""

from fleet.cli.command import Topic, command
from fleet.cli.quick_start import import_pydantic
from fleet.cli.terminal import Terminal
from fleet.jobs.plan.options import PlanOptions
from fleet.progress import SILENT


@command(topic=Topic.LAUNCH)
def plan(options: PlanOptions, terminal: Terminal) -> int:
    """Say what fits and how fast it runs, from a model's headers alone."""
    import_pydantic()
    from fleet.cli.views.plan import plan_page
    from fleet.jobs.plan.job import make_plan

    # A plan for this machine takes less time than importing a spinner.
    progress = terminal.progress if options.host else SILENT
    document = make_plan.with_options(options, progress=progress)
    terminal.show(document, lambda made: plan_page(made, options))
    return document.exit_code
