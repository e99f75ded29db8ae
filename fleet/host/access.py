"""From a name on the command line to a host, with what the inventory says about it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import BadInput
from fleet.host.base import Host
from fleet.host.openssh.resolver import Resolver
from fleet.host.ssh import SshHost
from fleet.inventory import Loaded, load
from fleet.inventory.names import destination_problem, suggestion
from fleet.inventory.schema import HostEntry, Service
from fleet.progress import SILENT, Progress
from fleet.values import updated


@dataclass(frozen=True)
class Site:
    name: str
    entry: HostEntry
    host: Host
    inventory_path: Path
    """The file in which this host's services are recorded."""
    keep: Callable[[], None] = lambda: None
    """Leaves the lab up after the command. Other hosts stay up anyway."""
    loaded: Loaded | None = None

    @contextmanager
    def others(self, names: Sequence[str]) -> Iterator[list["Site"]]:
        """Further hosts, from the same inventory."""
        loaded = self.loaded or load(self.inventory_path)
        with ExitStack() as opened:
            sites = (open_site(loaded, name, SILENT, any_destination=True) for name in names)
            yield [opened.enter_context(site) for site in sites]

    def service(self, name: str | None = None) -> tuple[str, Service]:
        """The named service; without a name, the host's only one."""
        services = self.entry.services
        if not services:
            raise BadInput(
                f"{self.inventory_path} lists no service on {self.name}.",
                f"`fleet adopt --host {self.name}` writes the entry for what runs there.",
            )
        if not name and len(services) > 1:
            raise BadInput(
                f"{self.name} has several services.",
                f"Choose one with --service: {', '.join(services)}.",
            )
        name = name or next(iter(services))
        if name not in services:
            raise BadInput(f"{self.name} has no service {name!r}.", suggestion(name, services))
        return name, services[name]


@contextmanager
def open_site(
    loaded: Loaded,
    name: str,
    progress: Progress,
    *,
    any_destination: bool = False,
    resolver: Resolver | None = None,
) -> Iterator[Site]:
    """Nothing is dialled until the first script runs. The lab is started if it is down."""
    name, entry = _find(loaded, name) if any_destination else (name, loaded.host(name))
    if not entry.builtin:
        with SshHost(name, entry.ssh, loaded.ssh_config, resolver, entry.transport) as host:
            yield Site(name, entry, host, loaded.path, loaded=loaded)
        return

    from fleet.lab import running

    with (
        running(progress) as lab,
        SshHost(name, lab.destination, lab.ssh_config, transport=entry.transport) as host,
    ):
        yield Site(name, _lab_entry(lab.entry, entry), host, lab.inventory_path, lab.keep)


def _find(loaded: Loaded, name: str) -> tuple[str, HostEntry]:
    hosts = loaded.inventory.hosts
    if name in hosts:
        return name, hosts[name]
    if problem := destination_problem(name):
        raise BadInput(f"--host: {problem}")
    known = ((other, entry) for other, entry in hosts.items() if entry.ssh == name)
    return next(known, (name, HostEntry()))


def _lab_entry(own: HostEntry, declared: HostEntry) -> HostEntry:
    """The lab's own entry, with whatever the inventory adds to it."""
    added = {field: getattr(declared, field) for field in declared.model_fields_set}
    return updated(own, **{**added, "engines": {**own.engines, **declared.engines}})
