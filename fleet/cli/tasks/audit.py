"""The task that audits the fleet."""

from fleet.cli.command import REPORT_FORMATS, Topic, command
from fleet.cli.terminal import Terminal
from fleet.errors import BadInput
from fleet.jobs.audit.options import AuditOptions


@command((*REPORT_FORMATS, "prometheus"), topic=Topic.WATCH)
def audit(options: AuditOptions, terminal: Terminal) -> int:
    """Check that each service answers and could start again."""
    from fleet.cli.streams import write_document
    from fleet.cli.views.audit import audit_page, dry_run_page, history_page
    from fleet.jobs.audit.dry_run import dry_run
    from fleet.jobs.audit.job import last_audit, run_audit
    from fleet.jobs.audit.sightings import findings_since

    hosts, groups = options.hosts, options.groups
    as_metrics = terminal.format == "prometheus"
    if options.accept and (options.last or options.since_s or options.quick):
        raise BadInput("--accept needs a new measurement: it takes no --last, --since or --quick.")
    if options.since_s:
        if options.last or options.own_notify or options.prometheus or as_metrics:
            raise BadInput("--since takes no --last, --notify or Prometheus output.")
        names = set(options.loaded.select(hosts, groups)) if hosts or groups else None
        terminal.show(findings_since(options.since_s, names, options.service), history_page)
        return 0
    if options.last:
        if hosts or groups or options.service:
            raise BadInput(
                "--last shows a whole stored audit: it takes no --host, --group or --service."
            )
        result = last_audit(options.fail_on)
    elif options.dry:
        if as_metrics:
            terminal.format = "text"  # A dry run has no metrics.
        terminal.show(dry_run(options), dry_run_page)
        return 0
    else:
        result = run_audit.with_options(options, progress=terminal.progress)
    if as_metrics:
        from fleet.jobs.audit.metrics import prometheus_text

        terminal.end_progress()
        write_document(prometheus_text(result))
    else:
        terminal.show(result, audit_page)
    return result.exit_code
