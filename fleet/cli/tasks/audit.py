"""The tasks that audit the fleet, now and on a timer."""

from invoke.context import Context

from fleet.cli.command import REPORT_FORMATS, command, is_dry
from fleet.errors import BadInput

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
    {
        **_HELP,
        "fail_on": "Exit 4 at this severity: info, warning (default), critical or never.",
        "last": "Show the newest stored audit, and contact no host.",
        "since": "List the stored audits' findings of this last time, as 7d, and contact no host.",
        "service": "Audit only the service of this name, on the hosts that have it.",
    },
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
    last: bool = False,
    since: str | None = None,
    service: str | None = None,
    inventory: str | None = None,
    format: str = "text",
) -> int:
    """Check that each service answers and could start again. Nothing is changed."""
    from fleet.cli.progress import reporting
    from fleet.cli.views.audit import show_audit, show_rehearsal
    from fleet.jobs.audit.dry_run import dry_run
    from fleet.jobs.audit.job import audit_fleet, last_audit
    from fleet.jobs.audit.options import read_options

    if since is not None:
        if last or notify or prometheus or format == "prometheus":
            raise BadInput("--since takes no --last, --notify or Prometheus output.")
        return _show_history(since, host or [], group or [], service, inventory, format)
    if last:
        if host or group or service:
            raise BadInput(
                "--last shows a whole stored audit: it takes no --host, --group or --service."
            )
        show_audit(result := last_audit(fail_on), format)
        return result.exit_code
    options = read_options(
        host=host or (),
        group=group or (),
        service=service,
        quick=quick,
        timeout=timeout,
        parallel=parallel,
        fail_on=fail_on,
        prometheus=prometheus,
        notify=notify,
        inventory=inventory,
    )
    if is_dry(context):
        show_rehearsal(dry_run(options), format)
        return 0
    with reporting() as progress:
        result = audit_fleet(options, progress)
    show_audit(result, format)
    return result.exit_code


def _show_history(
    since: str,
    hosts: list[str],
    groups: list[str],
    service: str | None,
    inventory: str | None,
    format: str,
) -> int:
    from fleet.cli.views.audit import history_page
    from fleet.cli.views.pages import show_page
    from fleet.inventory import load
    from fleet.jobs.audit.sightings import findings_since
    from fleet.quantities import parse_duration

    names = set(load(inventory).select(hosts, groups)) if hosts or groups else None
    history = findings_since(parse_duration(since, "--since"), names, service or None)
    show_page(history, format, history_page)
    return 0


@command(
    {
        **_HELP,
        "install": "Install the timer, or replace it. It runs once at once.",
        "remove": "Remove the timer. Stored audits stay.",
        "cron": "Print a line for crontab, and install nothing.",
        "every": "The time between audits. Default: 15m. Alone, it implies --install.",
        "force": "Go on although some hosts refuse a login without this session's agent.",
    },
    repeated=["host", "group"],
)
def schedule(
    context: Context,
    install: bool = False,
    remove: bool = False,
    cron: bool = False,
    every: str | None = None,
    force: bool = False,
    host: list[str] | None = None,
    group: list[str] | None = None,
    quick: bool = False,
    timeout: str | None = None,
    parallel: str | None = None,
    prometheus: str | None = None,
    notify: str | None = None,
    inventory: str | None = None,
    format: str = "text",
) -> None:
    """Run the audit from a timer on this machine. With no option, show the timer."""
    from fleet.cli.progress import reporting
    from fleet.cli.views.schedule import show_schedule
    from fleet.host.pool import PARALLEL
    from fleet.jobs.audit import schedule as job
    from fleet.jobs.audit.options import TIMEOUT, read_options
    from fleet.quantities import parse_duration

    install = install or bool(every and not cron)
    if install + remove + cron > 1:
        raise BadInput("Give only one of --install, --remove and --cron.")
    with reporting() as progress:
        if install or cron:
            options = read_options(
                host=host or (),
                group=group or (),
                quick=quick,
                timeout=timeout or TIMEOUT,
                parallel=parallel or PARALLEL,
                prometheus=prometheus,
                notify=notify,
                inventory=inventory,
            )
            seconds = parse_duration(every or "15m", "--every")
            act = job.for_cron if cron else job.install
            result = act(options, seconds, progress, force=force, dry=is_dry(context))
        elif any((host, group, quick, timeout, parallel, prometheus, notify)):
            raise BadInput("The audit's options need --install or --cron.")
        else:
            result = job.remove(dry=is_dry(context)) if remove else job.show()
        for warning in result.warnings:
            progress.warn(warning)
    show_schedule(result, format)
