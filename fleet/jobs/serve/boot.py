"""Whether a served model starts with its host."""

from fleet.jobs.serve.control import ServiceControl
from fleet.jobs.serve.unit import ServiceLayout
from fleet.service.served import served_name
from fleet.service.target import Target


def start_at_boot(target: Target, *, wanted: bool) -> None:
    """For any other service, that is its owner's choice."""
    if name := served_name(target.service):
        layout = ServiceLayout(name, target.service.scope, target.account)
        ServiceControl(target.host, layout).start_at_boot(wanted=wanted)
