"""The options of promote and rollback."""

from fleet.jobs import options as shared
from fleet.jobs.options import JobOptions, repeated, switch, text


class PromoteOptions(JobOptions):
    host = text("The host to change. With --group, the host on which the arm was measured.")
    arm = text("The name of an arm in a stored census.", required=True, dashed=True)
    run = text("The census's run id. Default: the newest that has this arm.")
    group = repeated("Roll out to this group's hosts, one at a time. May be repeated.")
    force = switch("Promote an arm that its census disqualified, by a probe, the SLO or --want.")
    service = shared.SERVICE
    wait_idle_s = shared.WAIT_IDLE
    boot_timeout_s = shared.BOOT_TIMEOUT
    accept_drift = shared.ACCEPT_DRIFT
    allow_open = shared.ALLOW_OPEN
    guard = shared.GUARD
    yes = shared.YES
    inventory = shared.INVENTORY


class RollbackOptions(
    PromoteOptions, without=("arm", "run", "force", "accept_drift", "allow_open")
):
    host = text("The host's name in the inventory.")
    group = repeated("Undo this group's last rollout, one host at a time. May be repeated.")
