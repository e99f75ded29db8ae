"""What an audit would run, for --dry."""

from fleet.jobs.audit.options import AuditOptions
from fleet.jobs.audit.visit import audit_script
from fleet.records.audit_history import HostHistory
from fleet.values import Document


class AuditDryRun(Document):
    dry: bool = True
    hosts: tuple[str, ...]
    notify: str | None
    prometheus: str | None
    script: str
    """That of the first host. The others differ only in their settings."""


def dry_run(options: AuditOptions) -> AuditDryRun:
    entry = options.loaded.host(options.names[0])
    return AuditDryRun(
        hosts=options.names,
        notify=options.notify,
        prometheus=str(options.prometheus) if options.prometheus else None,
        script=audit_script(
            entry, HostHistory(), options.timeout, quick=options.quick, only=options.service
        ).text,
    )
