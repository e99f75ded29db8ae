"""The task that serves a model."""

from fleet.cli.command import command, required
from fleet.jobs.serve.options import ServeOptions


@command()
def serve(options: ServeOptions, format: str) -> int:
    """Serve a model as a systemd unit: choose its shape, launch it and test it."""
    from fleet.cli.progress import reporting
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.serve import serving_page
    from fleet.jobs.serve import job
    from fleet.jobs.serve.amend import amend

    required("--host", "".join(options.host or options.group))
    required("--model", options.model or options.given.get("name"))
    with reporting(yes=options.yes) as progress:
        result = job.serve(options, progress) if options.model else amend(options, progress)
        for warning in result.warnings:
            progress.warn(warning)
    show_page(result, format, serving_page)
    return result.exit_code
