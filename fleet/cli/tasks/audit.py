"""The tasks that audit the fleet, now and on a timer."""

from fleet.cli.command import DATA_FORMATS, REPORT_FORMATS, command
from fleet.errors import BadInput
from fleet.jobs.audit.options import AuditOptions, ScheduleOptions


@command((*REPORT_FORMATS, "prometheus"))
def audit(options: AuditOptions, format: str) -> int:
    """Check that each service answers and could start again. Nothing is changed."""
    from fleet.cli.progress import reporting
    from fleet.cli.streams import write_document
    from fleet.cli.views.audit import audit_page, dry_run_page, history_page
    from fleet.cli.views.pages import show_page
    from fleet.jobs.audit.dry_run import dry_run
    from fleet.jobs.audit.job import audit_fleet, last_audit
    from fleet.jobs.audit.sightings import findings_since

    hosts, groups = options.hosts, options.groups
    if options.since_s:
        if options.last or options.own_notify or options.prometheus or format == "prometheus":
            raise BadInput("--since takes no --last, --notify or Prometheus output.")
        names = set(options.loaded.select(hosts, groups)) if hosts or groups else None
        show_page(findings_since(options.since_s, names, options.service), format, history_page)
        return 0
    if options.last:
        if hosts or groups or options.service:
            raise BadInput(
                "--last shows a whole stored audit: it takes no --host, --group or --service."
            )
        result = last_audit(options.fail_on)
    elif options.dry:
        show_page(dry_run(options), "text" if format == "prometheus" else format, dry_run_page)
        return 0
    else:
        with reporting() as progress:
            result = audit_fleet(options, progress)
    if format == "prometheus":
        from fleet.jobs.audit.metrics import prometheus_text

        write_document(prometheus_text(result))
    else:
        show_page(result, format, audit_page)
    return result.exit_code


@command(DATA_FORMATS)
def schedule(options: ScheduleOptions, format: str) -> None:
    """Run the audit from a timer on this machine. With no option, show the timer."""
    from fleet.cli.progress import reporting
    from fleet.cli.streams import write_document
    from fleet.cli.views.pages import show_page
    from fleet.cli.views.schedule import schedule_page
    from fleet.jobs.audit import schedule as job

    install = options.install or ("every" in options.given and not options.cron)
    if install + options.remove + options.cron > 1:
        raise BadInput("Give only one of --install, --remove and --cron.")
    with reporting() as progress:
        if install or options.cron:
            act = job.for_cron if options.cron else job.install
            result = act(options, options.every_s, progress, force=options.force, dry=options.dry)
        elif any(key in AuditOptions.declared for key in options.given if key != "inventory"):
            raise BadInput("The audit's options need --install or --cron.")
        else:
            result = job.remove(dry=options.dry) if options.remove else job.show()
        for warning in result.warnings:
            progress.warn(warning)
    if result.cron and format == "text":
        # The line is piped into `crontab`, so it must not be wrapped.
        write_document(f"{result.cron}\n")
    else:
        show_page(result, format, schedule_page)
