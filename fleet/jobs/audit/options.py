"""What an audit is asked to do, checked before any host is dialled."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from fleet.errors import BadInput
from fleet.host.pool import PARALLEL, check_parallel
from fleet.inventory import Loaded, load
from fleet.inventory.names import suggestion
from fleet.paths import expanded
from fleet.quantities import parse_count, parse_duration
from fleet.records.audit import Threshold

TIMEOUT = "30s"
_SHORTEST_S = 1


@dataclass(frozen=True)
class AuditOptions:
    loaded: Loaded
    hosts: tuple[str, ...]
    groups: tuple[str, ...]
    names: tuple[str, ...]
    """The hosts that those two select."""
    quick: bool
    timeout: float
    parallel: int
    fail_on: Threshold
    prometheus: Path | None
    notify: str | None
    notify_folder: Path | None
    """A command from the inventory runs in the inventory's folder."""
    service: str | None = None


def read_options(
    *,
    host: str | Sequence[str] = (),
    group: str | Sequence[str] = (),
    service: str | None = None,
    quick: bool = False,
    timeout: str | float = TIMEOUT,
    parallel: str | int = PARALLEL,
    fail_on: str = "warning",
    prometheus: str | Path | None = None,
    notify: str | None = None,
    inventory: str | Path | None = None,
) -> AuditOptions:
    seconds = parse_duration(str(timeout), "--timeout")
    if seconds < _SHORTEST_S:
        raise BadInput(f"--timeout {timeout} is too short for a login.", "Give it 1s or more.")
    loaded = load(inventory)
    names = loaded.select(_listed(host), _listed(group))
    if not names:
        raise BadInput(
            f"{loaded.path} lists no host to audit.",
            "`fleet adopt --host NAME` adds one, and `fleet audit --host lab` audits the lab.",
        )
    return AuditOptions(
        service=service or None,
        loaded=loaded,
        hosts=_listed(host),
        groups=_listed(group),
        names=tuple(_having(loaded, names, service) if service else names),
        quick=quick,
        timeout=seconds,
        parallel=check_parallel(parse_count(str(parallel), "--parallel")),
        fail_on=parse_threshold(fail_on),
        prometheus=_writable(Path(prometheus)) if prometheus else None,
        notify=notify or loaded.inventory.audit.notify,
        notify_folder=None if notify else loaded.path.parent,
    )


def _having(loaded: Loaded, names: Sequence[str], service: str) -> list[str]:
    """The lab's services are known only once it is up."""
    entries = {name: loaded.host(name) for name in names}
    having = [name for name, e in entries.items() if service in e.services or e.builtin]
    if not having:
        known = {name for entry in entries.values() for name in entry.services}
        raise BadInput(
            f"None of these hosts has a service {service!r}.", suggestion(service, known)
        )
    return having


def _listed(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def parse_threshold(text: str) -> Threshold:
    known: tuple[Threshold, ...] = get_args(Threshold)
    for threshold in known:
        if threshold == text.lower():
            return threshold
    raise BadInput(f"--fail-on {text} is unknown.", f"Use {', '.join(known)}.")


def _writable(given: Path) -> Path:
    path = expanded(given).absolute()
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110 (never raises)
        raise BadInput(
            f"--prometheus: {path} is not an ordinary file.",
            "Name a file that ends in .prom, or print the text with --format prometheus.",
        )
    if not (os.access(path.parent, os.W_OK | os.X_OK) and path.parent.is_dir()):
        raise BadInput(f"--prometheus: {path.parent} is not a folder that you can write to.")
    return path
