"""The options of restart, start, stop and logs."""

from collections.abc import Callable

from fleet.errors import BadInput
from fleet.jobs import options as shared
from fleet.jobs.options import JobOptions, count, switch, text, value


class NamedServiceOptions(JobOptions):
    host = shared.ANY_HOST
    service = shared.SERVICE
    name = text("The same as --service.")
    inventory = shared.INVENTORY

    @property
    def service_name(self) -> str:
        if self.name and self.service and self.name != self.service:
            raise BadInput("--name and --service name two services.", "Give one of them.")
        return self.name or self.service


class OperationOptions(NamedServiceOptions):
    wait_idle_s = shared.WAIT_IDLE
    accept_drift = switch("Apply an edit that has never booted, with no way back if it fails.")
    allow_open = shared.ALLOW_OPEN
    guard = shared.GUARD
    yes = shared.YES

    before: Callable[[], object] = staticmethod(lambda: None)
    """Runs once all is checked and confirmed, and before the window opens."""


class StartOptions(OperationOptions, without=("wait_idle", "accept_drift", "allow_open")):
    pass


class StopOptions(OperationOptions, without=("wait_idle", "accept_drift", "allow_open", "guard")):
    keep = switch("Remove nothing, so that `start` can start it again. For any service.")


class LogOptions(NamedServiceOptions):
    lines = value("How many of the last lines.", count, default=100)
    follow = switch("Go on with new lines, until Ctrl-C. JSON is then one document a line.")
