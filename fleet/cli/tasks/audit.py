"""The tasks that audit the fleet, now and on a timer."""

from invoke.context import Context

from fleet.cli.command import REPORT_FORMATS, command, is_dry

_HELP = {
    "host": "A host's name in the inventory. May be repeated. Default: every host but the lab.",
    "group": "A group's name in the inventory. May be repeated.",
    "quick": "Generate nothing.",
    "timeout": "The deadline for each host. Default: 30s.",
    "parallel": "How many hosts at a time. Default: 32.",
    "prometheus": "Also write Prometheus metrics to this file, atomically.",
    "notify": "A shell command that gets the JSON when something has changed.",
}


@command(
    {**_HELP, "fail_on": "Exit 4 at this severity: info, warning (default), critical or never."},
    repeated=["host", "group"],
    formats=(*REPORT_FORMATS, "prometheus"),
)
def audit(
    context: Context,
    host: list[str] | None = None,
    group: list[str] | None = None,
    quick: bool = False,
    timeout: str = "30s",
    parallel: str = "32",
    fail_on: str = "warning",
    prometheus: str | None = None,
    notify: str | None = None,
    inventory: str | None = None,
    format: str = "text",
) -> int:
    """Check that each service answers and could start again. Nothing is stopped or changed."""
    from fleet.audit.job import audit_fleet
    from fleet.audit.options import read_options
    from fleet.audit.rehearsal import rehearse
    from fleet.cli.progress import reporting
    from fleet.cli.views.audit import show_audit, show_rehearsal

    options = read_options(
        host=host or (),
        group=group or (),
        quick=quick,
        timeout=timeout,
        parallel=parallel,
        fail_on=fail_on,
        prometheus=prometheus,
        notify=notify,
        inventory=inventory,
    )
    if is_dry(context):
        show_rehearsal(rehearse(options), format)
        return 0
    with reporting() as progress:
        result = audit_fleet(options, progress)
    show_audit(result, format)
    return result.exit_code
