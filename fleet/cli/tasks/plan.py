"""`plan`: what fits, and how fast it runs."""

import os

from fleet.cli.command import command
from fleet.jobs.plan.options import PlanOptions
from fleet.progress import SILENT


@command()
def plan(options: PlanOptions, format: str) -> int:
    """Say what fits and how fast it runs, from a model's headers alone."""
    # pydantic would read the metadata of every installed package to look for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.plan import plan_page
    from fleet.jobs.plan.job import plan_model

    if options.host:
        from fleet.cli.progress import reporting

        with reporting() as progress:
            document = plan_model(options, progress)
    else:
        # A plan for this machine takes less time than importing a spinner.
        document = plan_model(options, SILENT)
    show_page(document, format, plan_page)
    return document.exit_code
