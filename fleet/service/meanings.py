"""When each finding is raised, for the reference."""

from collections.abc import Mapping

from fleet.inventory.codes import FindingCode

MEANINGS: Mapping[FindingCode, str] = {
    "unreachable": "No connection, or no answer by the deadline.",
    "ssh-refused": "The host key or the login was refused.",
    "audit-failed": "The host could not run the script, or printed without end.",
    "incomplete": "The deadline cut a check short.",
    "unchecked": (
        "Whether it could start again is unknown; the message says why. Its GPUs are listed only "
        "after its binary, its libraries or the driver have changed, and only with 2 GiB free on "
        "each."
    ),
    "no-services": "The inventory lists no service on the host.",
    "unit-missing": "systemd has no such unit, or cannot load it.",
    "unit-down": "The service is not running.",
    "unit-not-enabled": (
        "Nothing starts it at boot: it is not enabled, its user does not linger, or it has no "
        "restart policy."
    ),
    "unit-not-reloaded": "The unit file has changed since `daemon-reload`.",
    "restarts": "systemd or its container runtime restarted it within the last day.",
    "crash-loop": (
        "It is loading, and has died twice since an audit last saw it answer, or was loading more"
        " than `boot_timeout` ago too."
    ),
    "oom-kill": (
        "The kernel killed it for memory within the last day, or a part of it in this run."
    ),
    "rank-down": (
        "A rank of a model on several hosts is unreachable, down, held still or has not joined."
    ),
    "rank-restarted": (
        "The ranks have restarted since they were last started by hand. It names the one that "
        "ended."
    ),
    "server-unreachable": "It runs, but nothing answers on its port.",
    "server-loading": "It is not ready, and is younger than its `boot_timeout`.",
    "server-busy": (
        "It is at work: it had no room for the request, or is silent while it has a client and "
        "uses the CPU."
    ),
    "server-asleep": "It unloaded its model while idle. The audit does not wake it.",
    "server-wedged": (
        "It is silent with no sign of other work, has been silently busy for 30 minutes, or is "
        "not ready after `boot_timeout`."
    ),
    "server-garbled": "Its text is empty, corrupt or stuck in a loop.",
    "server-error": "A request failed, or a reply was over 1 MiB.",
    "server-unauthorized": "It wants an API key that the audit could not find on the host.",
    "cannot-start": (
        "Something that its start needs is gone: an env file, folder, user, program, mount, "
        "network or image. Or a stop would remove it."
    ),
    "flags-rejected": "The binary on disk rejects the flags of the next start.",
    "script-fails": "The serve script ends without starting a server.",
    "config-unreadable": ("The script, env file or Compose file is missing, or would be misread."),
    "binary-missing": "The next start's binary is gone.",
    "binary-replaced": "The binary on disk is not the one that runs.",
    "library-replaced": "A library that it has loaded was replaced.",
    "image-moved": "The tag that a container runs names another image now, or none.",
    "model-missing": "The next start's model, a shard or another of its files is gone.",
    "model-replaced": "One of those files changed after the server started.",
    "port-taken": "It is down, and something else holds its port.",
    "driver-mismatch": "The GPU driver and its library differ.",
    "argv-drift": (
        "The next start's flags or variables differ from those that run, or Compose would make it"
        " anew."
    ),
    "context-drift": "A slot is smaller than its flags ask, or is not `context_per_slot`.",
    "model-drift": "It does not serve the inventory's `model`.",
    "slow": ("Below `min_tps`, or below half the rate of the last census or an earlier audit."),
    "changed": (
        "Model, slots or context differ from the last audit's, and not by fleet's own promotion, "
        "rollback or replacement. Reported once."
    ),
    "unmeasured": "The last census did not measure this model at this context.",
    "cpu-fallback": ("It runs on the CPU unasked, in whole or part, or its next start would."),
    "gpu-failed": (
        "The GPU tool failed or hung, or a card reads `GPU requires reset` or a like fault. No "
        "plan, arm or served model gets that card."
    ),
    "gpu-missing": "A GPU under `gpus`, or one seen within the last week, is gone.",
    "gpu-headroom": "One of its GPUs has less free memory than its `margin`.",
    "gpu-foreign": "A process of no listed service holds memory on one of its GPUs.",
    "gpu-hot": "A GPU is at `max_temperature` or above.",
    "gpu-errors": "A GPU has uncorrected memory errors.",
    "disk-low": ("Less than `min_disk` is free on `/`, or under the service's folder or log."),
    "disk-full": "Less than 64 MiB is free there.",
    "open-port": "It listens beyond loopback, and has no key or generates without it.",
    "window-open": (
        "A window holds the host, so no server was asked anything. A service that it did not stop"
        " is still `unit-down`."
    ),
    "window-overdue": "That window has outlived its longest possible time.",
    "window-unrestored": "A window ended without a verified restore.",
    "left-drained": ("A window took the service out of its balancer, and did not put it back."),
}
