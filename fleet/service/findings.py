"""Making findings, and each code's severity and fix."""

import shlex
from collections.abc import Mapping

from fleet.host.command import masked
from fleet.inventory.codes import FindingCode
from fleet.records.audit import Finding, Severity

BLOCKERS = frozenset(
    ("unit-missing", "port-taken", "config-unreadable", "script-fails", "flags-rejected")
) | {"cannot-start", "binary-missing", "model-missing", "driver-mismatch"}
"""With any of these, a service that is stopped would stay down."""

_PREFLIGHT = "Fix it before the next restart; `fleet preflight {service}` checks again."
_CENSUS = "`fleet census {service} --want max-context`"

CATALOG: Mapping[FindingCode, tuple[Severity, str]] = {
    "unreachable": ("critical", "Check the host and the network, or raise --timeout."),
    "ssh-refused": ("critical", "Make `ssh` log in to this host without a question."),
    "audit-failed": ("critical", "Check that the account can run bash, coreutils and curl."),
    "incomplete": ("warning", "Look for a hung mount or a high load, or raise --timeout."),
    "unchecked": ("info", "`fleet preflight {service}` looks further."),
    "no-services": ("info", "`fleet adopt --host {host}` lists what runs there."),
    "unit-missing": ("critical", "Correct `unit` and `scope` in the inventory, or {status}."),
    "unit-down": ("critical", "Read {log}, then {start}."),
    "unit-not-enabled": ("warning", "On the host: `{systemctl} enable {unit}`."),
    "unit-not-reloaded": ("warning", "On the host: `{systemctl} daemon-reload`."),
    "restarts": ("warning", "Read {log} to see why it died."),
    "crash-loop": ("critical", "Read {log} to see why it dies."),
    "oom-kill": ("critical", "Give it more RAM, or a smaller context or prompt cache."),
    "rank-down": ("critical", "Look at that host, then `fleet restart {service}`."),
    "rank-restarted": ("warning", "Read `server.log.1`, beside the log of the rank that it names."),
    "server-unreachable": ("critical", "Check `port` in the inventory, and read {log}."),
    "server-loading": ("warning", "Audit again once it has loaded."),
    "server-busy": ("info", "Nothing, unless it lasts: then it needs more slots."),
    "server-asleep": ("info", "Nothing: its next request wakes it."),
    "server-wedged": ("critical", "Keep {log}, then `fleet restart {service}`."),
    "server-garbled": (
        "critical",
        "`fleet restart {service}`. If that does not help, suspect the KV type or build.",
    ),
    "server-error": ("critical", "Read {log}."),
    "server-unauthorized": ("warning", "Audit as an account that can read its key, or has sudo."),
    "cannot-start": ("critical", _PREFLIGHT),
    "flags-rejected": ("critical", _PREFLIGHT),
    "script-fails": ("critical", _PREFLIGHT),
    "config-unreadable": ("critical", _PREFLIGHT),
    "binary-missing": ("critical", "Put it back, or name one that exists, before any restart."),
    "binary-replaced": (
        "warning",
        "`fleet restart {service}` while you watch: the next start runs another build.",
    ),
    "library-replaced": ("info", "The next restart picks it up."),
    "image-moved": ("warning", "Measure the new one first: `--arm 'next IMAGE=repo:tag'`."),
    "model-missing": ("critical", "Put it back, or name one that exists, before any restart."),
    "model-replaced": (
        "warning",
        "`fleet restart {service}` while you watch: it loads another file.",
    ),
    "port-taken": ("critical", "Find the listener with `sudo ss -ltnp`, and move one of the two."),
    "driver-mismatch": ("critical", "Reboot when you can. Until then no GPU process can start."),
    "argv-drift": ("warning", "Undo the edit, or restart the service if it is meant."),
    "context-drift": ("warning", "Look for a cap in {log}, or correct the inventory."),
    "model-drift": ("warning", "Serve the right model, or correct `model` in the inventory."),
    "slow": ("warning", "Look for other work on its GPU or CPU, and for throttling."),
    "changed": ("warning", "Nothing, if that was meant. The next audit takes it as usual."),
    "unmeasured": ("info", f"{_CENSUS} measures what it serves now, and more."),
    "cpu-fallback": ("critical", "Check the driver and the build, free the GPU, and restart it."),
    "gpu-failed": ("critical", "Read `sudo dmesg` on the host. It may need a reboot."),
    "gpu-missing": ("critical", "Read `sudo dmesg` on the host, or correct `gpus`."),
    "gpu-headroom": ("warning", f"{_CENSUS} finds a shape that keeps the margin."),
    "gpu-foreign": ("warning", "Move it, or silence gpu-foreign if the card is shared."),
    "gpu-hot": ("warning", "Check its fans and airflow."),
    "gpu-errors": ("critical", "Move the work off this card, and have it checked."),
    "disk-low": ("warning", "Make room there."),
    "disk-full": ("critical", "Make room there."),
    "open-port": ("warning", "Give it an API key, or bind it to 127.0.0.1."),
    "window-open": ("warning", "`fleet attach --host {host}` follows it."),
    "window-overdue": ("critical", "`fleet abort --host {host}` ends it and restores production."),
    "left-drained": ("critical", "Run `fleet restore --host {host}`."),
    "window-unrestored": ("critical", "Run `fleet restore --host {host}`."),
}


def found(
    code: FindingCode, message: str, subject: str | None = None, fix: str | None = None
) -> Finding:
    """`fix` replaces the catalog's where the rule knows a better one."""
    severity, _ = CATALOG[code]
    return Finding(code=code, subject=subject, severity=severity, message=masked(message), fix=fix)


def refusal(code: str, message: str, fix: str | None = None) -> Finding:
    """What stands in the way of a window, and is nothing to an audit."""
    return Finding(code=code, severity="critical", message=masked(message), fix=fix)


def caution(code: str, message: str) -> Finding:
    return Finding(code=code, severity="warning", message=masked(message))


def addressed(
    finding: Finding, host: str, service: str | None = None, hints: Mapping[str, str] | None = None
) -> Finding:
    """With the catalog's fix, in which {service} is the options that name it.

    `hints` are those of the service's runtime.
    """
    fixes: Mapping[str, str] = {code: fix for code, (_, fix) in CATALOG.items()}
    options = shlex.join(["--host", host, *(["--service", service] if service else [])])
    names = {"host": shlex.quote(host), "service": options, **(hints or {})}
    fix = finding.fix or fixes[finding.code].format(**names)
    return finding.model_copy(update={"service": service, "fix": fix})
