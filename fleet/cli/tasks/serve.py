"""The task that serves a model."""

from fleet.cli.command import Topic, command, required
from fleet.cli.terminal import Terminal
from fleet.jobs.serve.options import ServeOptions


@command(topic=Topic.LAUNCH)
def serve(options: ServeOptions, terminal: Terminal) -> int:
    """Choose a model's settings, launch it as a unit and test it."""
    from fleet.cli.views.serve import serving_page
    from fleet.jobs.serve.amend import amend
    from fleet.jobs.serve.job import serve_model

    required("--host", "".join(options.host or options.group))
    required("--model", options.model or options.given.get("name"))
    run = serve_model.with_options if options.model else amend
    result = run(options, progress=terminal.progress)
    for warning in result.warnings:
        terminal.progress.warn(warning)
    terminal.show(result, serving_page)
    return result.exit_code
