"""The options of audit. They are parsed before any host is contacted."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.errors import BadInput
from fleet.jobs import options as shared
from fleet.jobs.options import JobOptions, count, duration, one_of, switch, text, value

if TYPE_CHECKING:
    from fleet.inventory import Loaded
    from fleet.records.audit import Threshold

_SHORTEST_S = 1
_HOSTS_AT_ONCE, _LOGINS_AT_ONCE = 100, 32
_THRESHOLDS: "tuple[Threshold, ...]" = ("info", "warning", "critical", "never")


def _timeout(raw: object, flag: str) -> float:
    if (seconds := duration(raw, flag)) < _SHORTEST_S:
        raise BadInput(f"{flag} {raw} is too short for a login.", "Give it 1s or more.")
    return seconds


def _parallel(raw: object, flag: str) -> int:
    from fleet.host.pool import check_parallel

    return check_parallel(count(raw, flag))


def _writable(raw: str | Path, flag: str) -> Path:
    from fleet.paths import expanded

    path = expanded(Path(raw)).absolute()
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110 (never raises)
        raise BadInput(
            f"{flag}: {path} is not an ordinary file.",
            "Name a file that ends in .prom, or print the text with --format prometheus.",
        )
    if not (os.access(path.parent, os.W_OK | os.X_OK) and path.parent.is_dir()):
        raise BadInput(f"{flag}: {path.parent} is not a folder that you can write to.")
    return path


class AuditOptions(JobOptions):
    hosts = shared.HOSTS
    groups = shared.GROUPS
    service = value(
        "Audit only the service of this name, on the hosts that have it.", lambda raw, _: str(raw)
    )
    quick = switch("Generate nothing.")
    accept = switch("Take the speed and the number of GPUs that this audit finds as the reference.")
    timeout = value("The deadline for each host.", _timeout, default="30s")
    parallel = value(
        f"How many hosts at a time. Default: {_HOSTS_AT_ONCE}, of which {_LOGINS_AT_ONCE} log in.",
        _parallel,
    )
    fail_on = value(
        "Exit 4 at this severity: info, warning, critical or never.",
        one_of(*_THRESHOLDS),
        default="warning",
    )
    prometheus = value("Also write Prometheus metrics to this file, atomically.", _writable)
    own_notify = text(
        "A shell command that gets the JSON when something has changed.", keyword="notify"
    )
    last = switch("Show the newest stored audit, and contact no host.", cli_only=True)
    since_s = value(
        "List the stored audits' findings of this last time, as 7d, and contact no host.",
        duration,
        cli_only=True,
    )
    inventory = shared.INVENTORY

    @property
    def hosts_at_once(self) -> int:
        return self.parallel or _HOSTS_AT_ONCE

    @property
    def logins_at_once(self) -> int:
        """Fewer by default: a jump host turns logins away when it has too many under way."""
        return self.parallel or _LOGINS_AT_ONCE

    @cached_property
    def loaded(self) -> "Loaded":
        from fleet.inventory import load

        return load(self.inventory)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The hosts to audit. Raises BadInput for an unknown host, or if there is none."""
        from fleet.inventory.names import suggestion

        selected = self.loaded.select(self.hosts, self.groups)
        entries = {name: self.loaded.host(name) for name in selected}
        if not entries:
            raise BadInput(
                f"{self.loaded.path} lists no host to audit.",
                "`fleet adopt --host NAME` adds one, and `fleet audit --host lab` audits the lab.",
            )
        if not (service := self.service):
            return tuple(entries)
        # The lab's services are known only once it is up.
        having = tuple(name for name, e in entries.items() if service in e.services or e.builtin)
        if not having:
            known = {name for entry in entries.values() for name in entry.services}
            raise BadInput(
                f"None of these hosts has a service {service!r}.", suggestion(service, known)
            )
        return having

    @property
    def notify(self) -> str | None:
        return self.own_notify or self.loaded.inventory.audit.notify

    @property
    def notify_folder(self) -> Path | None:
        """A command from the inventory runs in the inventory's folder."""
        return None if self.own_notify else self.loaded.path.parent
