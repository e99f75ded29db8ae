"""Every code of an audit finding. They are here because an inventory may silence them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple


class Code(NamedTuple):
    severity: Literal["info", "warning", "critical"]
    meaning: str
    """When it is raised, for the reference."""
    fix: str
    blocks: bool = False
    """With it, a service that is stopped would stay down."""


_PREFLIGHT = "Fix it before the next restart; `fleet preflight {service}` checks again."
_CENSUS = "`fleet census {service} --want max-context`"

CODES: Mapping[str, Code] = {
    "unreachable": Code(
        "critical",
        "No connection, or no answer by the deadline.",
        "Check the host and the network, or raise --timeout.",
    ),
    "ssh-refused": Code(
        "critical",
        "The host key or the login was refused.",
        "Make `ssh` log in to this host without a question.",
    ),
    "audit-failed": Code(
        "critical",
        "The host could not run the script, or printed without end.",
        "Check that the account can run bash, coreutils and curl.",
    ),
    "incomplete": Code(
        "warning",
        "The deadline cut a check short.",
        "Look for a hung mount or a high load, or raise --timeout.",
    ),
    "unchecked": Code(
        "info",
        "Whether it could start again is unknown; the message says why. Its GPUs are listed only "
        "after its binary, its libraries or the driver have changed, and only with 2 GiB free on "
        "each.",
        "`fleet preflight {service}` looks further.",
    ),
    "no-services": Code(
        "info",
        "The inventory lists no service on the host.",
        "`fleet adopt --host {host}` lists what runs there.",
    ),
    "unit-missing": Code(
        "critical",
        "systemd has no such unit, or cannot load it.",
        "Correct `unit` and `scope` in the inventory, or {status}.",
        blocks=True,
    ),
    "unit-down": Code("critical", "The service is not running.", "Read {log}, then {start}."),
    "unit-not-enabled": Code(
        "warning",
        "Nothing starts it at boot: it is not enabled, its user does not linger, or it has no "
        "restart policy.",
        "On the host: `{systemctl} enable {unit}`.",
    ),
    "unit-not-reloaded": Code(
        "warning",
        "The unit file has changed since `daemon-reload`.",
        "On the host: `{systemctl} daemon-reload`.",
    ),
    "restarts": Code(
        "warning",
        "systemd or its container runtime restarted it within the last day.",
        "Read {log} to see why it died.",
    ),
    "crash-loop": Code(
        "critical",
        "It is loading, and has died twice since an audit last saw it answer, or was loading more "
        "than `boot_timeout` ago too.",
        "Read {log} to see why it dies.",
    ),
    "oom-kill": Code(
        "critical",
        "The kernel killed it for memory within the last day, or a part of it in this run.",
        "Give it more RAM, or a smaller context or prompt cache.",
    ),
    "rank-down": Code(
        "critical",
        "A rank of a model on several hosts is unreachable, down, held still or has not joined.",
        "Look at that host, then `fleet restart {service}`.",
    ),
    "rank-restarted": Code(
        "warning",
        "The ranks have restarted since they were last started by hand. It names the one that "
        "ended.",
        "Read `server.log.1`, beside the log of the rank that it names.",
    ),
    "server-unreachable": Code(
        "critical",
        "It runs, but nothing answers on its port.",
        "Check `port` in the inventory, and read {log}.",
    ),
    "server-loading": Code(
        "warning",
        "It is not ready, and is younger than its `boot_timeout`.",
        "Audit again once it has loaded.",
    ),
    "server-busy": Code(
        "info",
        "It is at work: it had no room for the request, or is silent while it has a client and "
        "uses the CPU.",
        "Nothing, unless it lasts: then it needs more slots.",
    ),
    "server-asleep": Code(
        "info",
        "It unloaded its model while idle, or vLLM was put to sleep. The audit does not wake it.",
        "Nothing: its next request wakes it.",
    ),
    "not-sampled": Code(
        "info",
        "Users' recent requests show that it generates, and a completion would evict a prompt that "
        "it has cached for them. Its text and speed were not checked.",
        "Nothing: it is sampled after 30 quiet minutes, or always with `--cache-ram` above 0.",
    ),
    "server-wedged": Code(
        "critical",
        "It is silent with no sign of other work, makes no progress on the requests in flight, or "
        "is not ready after `boot_timeout`.",
        "Keep {log}, then `fleet restart {service}`.",
    ),
    "server-garbled": Code(
        "critical",
        "Its text is empty, corrupt, without words, or stuck in a loop.",
        "`fleet restart {service}`. If that does not help, suspect the KV type or build.",
    ),
    "server-error": Code("critical", "A request failed, or a reply was over 1 MiB.", "Read {log}."),
    "server-unauthorized": Code(
        "warning",
        "It wants an API key that the audit could not find on the host.",
        "Audit as an account that can read its key, or has sudo.",
    ),
    "cannot-start": Code(
        "critical",
        "Something that its start needs is gone: an env file, folder, user, program, mount, "
        "network or image. Or a stop would remove it.",
        _PREFLIGHT,
        blocks=True,
    ),
    "flags-rejected": Code(
        "critical",
        "The binary on disk rejects the flags of the next start.",
        _PREFLIGHT,
        blocks=True,
    ),
    "script-fails": Code(
        "critical",
        "The serve script ends without starting a server.",
        _PREFLIGHT,
        blocks=True,
    ),
    "config-unreadable": Code(
        "critical",
        "The script, env file or Compose file is missing, or would be misread.",
        _PREFLIGHT,
        blocks=True,
    ),
    "binary-missing": Code(
        "critical",
        "The next start's binary is gone.",
        "Put it back, or name one that exists, before any restart.",
        blocks=True,
    ),
    "binary-replaced": Code(
        "warning",
        "The binary on disk is not the one that runs.",
        "`fleet restart {service} --accept-drift` while you watch: it runs another build.",
    ),
    "library-replaced": Code(
        "info",
        "A library that it has loaded was replaced, or another would be found first.",
        "`fleet restart {service} --accept-drift` picks it up.",
    ),
    "image-moved": Code(
        "warning",
        "The tag that a container runs names another image now, or none.",
        "Measure the new one first: `--arm 'next IMAGE=repo:tag'`.",
    ),
    "models-in-container": Code(
        "warning",
        "Ollama's models are in no volume, so they go when its container is made anew.",
        "Copy them out with `docker cp`, and mount the copy in their place.",
    ),
    "model-missing": Code(
        "critical",
        "The next start's model, a shard or another of its files is gone.",
        "Put it back, or name one that exists, before any restart.",
        blocks=True,
    ),
    "model-replaced": Code(
        "warning",
        "One of those files changed after the server started.",
        "`fleet restart {service} --accept-drift` while you watch: it loads another file.",
    ),
    "port-taken": Code(
        "critical",
        "It is down, and something else holds its port.",
        "Find the listener with `sudo ss -ltnp`, and move one of the two.",
        blocks=True,
    ),
    "driver-mismatch": Code(
        "critical",
        "The GPU driver and its library differ.",
        "Reboot when you can. Until then no GPU process can start.",
        blocks=True,
    ),
    "argv-drift": Code(
        "warning",
        "The next start's flags or variables differ from those that run, or Compose would make it "
        "anew.",
        "Undo the edit, or restart the service if it is meant.",
    ),
    "context-drift": Code(
        "warning",
        "A slot is smaller than its flags ask, or is not `context_per_slot`.",
        "Look for a cap in {log}, or correct the inventory.",
    ),
    "model-drift": Code(
        "warning",
        "It does not serve the inventory's `model`.",
        "Serve the right model, or correct `model` in the inventory.",
    ),
    "slow": Code(
        "warning",
        "Below `min_tps`, or below half the rate of the last census or the reference rate.",
        "Undo the change, or look for other work and for throttling. If this speed is meant: "
        "`fleet audit {service} --accept`.",
    ),
    "changed": Code(
        "warning",
        "Model, slots or context differ from the last audit's, and not by fleet's own promotion, "
        "rollback or replacement. Reported once.",
        "Nothing, if that was meant. The next audit takes it as usual.",
    ),
    "unmeasured": Code(
        "info",
        "The last census did not measure this model at this context.",
        f"{_CENSUS} measures what it serves now, and more.",
    ),
    "cpu-fallback": Code(
        "critical",
        "It runs on the CPU unasked, in whole or part, or its next start would.",
        "Check the driver and the build, free the GPU, and restart it.",
    ),
    "gpu-failed": Code(
        "critical",
        "The GPU tool failed or hung, or a card reads `GPU requires reset` or a like fault. No "
        "plan, arm or served model gets that card.",
        "Read `sudo dmesg` on the host. It may need a reboot.",
    ),
    "gpu-missing": Code(
        "critical",
        "A GPU under `gpus`, or one that an earlier audit saw, is gone.",
        "Read `sudo dmesg` on the host. If it was taken out, correct `gpus` and run "
        "`fleet audit --host {host} --accept`.",
    ),
    "gpu-headroom": Code(
        "warning",
        "One of its GPUs has less free memory than its `margin`.",
        f"{_CENSUS} finds a shape that keeps the margin.",
    ),
    "gpu-foreign": Code(
        "warning",
        "A process of no listed service holds memory on one of its GPUs.",
        "Move it, or silence gpu-foreign if the card is shared.",
    ),
    "gpu-hot": Code(
        "warning", "A GPU is at `max_temperature` or above.", "Check its fans and airflow."
    ),
    "gpu-errors": Code(
        "critical",
        "A GPU has uncorrected memory errors.",
        "Move the work off this card, and have it checked.",
    ),
    "disk-low": Code(
        "warning",
        "Less than `min_disk` is free on `/`, or under the service's folder or log.",
        "Make room there.",
    ),
    "disk-full": Code("critical", "Less than 64 MiB is free there.", "Make room there."),
    "open-port": Code(
        "warning",
        "It listens beyond loopback, and has no key or generates without it.",
        "Give it an API key, or bind it to 127.0.0.1.",
    ),
    "window-open": Code(
        "warning",
        "A window holds the host, so no server was asked anything. A service that it did not stop "
        "is still `unit-down`.",
        "`fleet attach --host {host}` follows it.",
    ),
    "bake-reverted": Code(
        "warning",
        "A bake found users worse off, and the host undid the change.",
        "`fleet attach --host {host}` shows it, puts the inventory back, and clears this.",
    ),
    "bake-failed": Code(
        "critical",
        "A bake found users worse off, and could not undo the change.",
        "Remove the cause, and run `fleet rollback --host {host}`, or change the service again.",
    ),
    "bake-unwatched": Code(
        "warning",
        "A change should still be baking, and the host's watcher is gone.",
        "`fleet restore --host {host}` starts it again, and `fleet abort --host {host}` ends the "
        "bake.",
    ),
    "window-overdue": Code(
        "critical",
        "That window has outlived its longest possible time.",
        "`fleet abort --host {host}` ends it and restores production.",
    ),
    "left-drained": Code(
        "critical",
        "A window took the service out of its balancer, and did not put it back.",
        "Run `fleet restore --host {host}`.",
    ),
    "window-unrestored": Code(
        "critical",
        "A window ended without a verified restore.",
        "Run `fleet restore --host {host}`.",
    ),
}

if TYPE_CHECKING:
    FindingCode = str
else:
    FindingCode = Literal[tuple(CODES)]
