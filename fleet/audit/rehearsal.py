"""What an audit would run, for --dry."""

from fleet.audit.memory import HostMemory
from fleet.audit.options import Options
from fleet.audit.request import audit_script
from fleet.values import Document


class Rehearsal(Document):
    dry: bool = True
    hosts: tuple[str, ...]
    notify: str | None
    prometheus: str | None
    script: str
    """That of the first host. The others differ only in their settings."""


def rehearse(options: Options) -> Rehearsal:
    entry = options.loaded.host(options.names[0])
    return Rehearsal(
        hosts=options.names,
        notify=options.notify,
        prometheus=str(options.prometheus) if options.prometheus else None,
        script=audit_script(entry, HostMemory(), options.timeout, quick=options.quick).text,
    )
