"""One of the hosts of a served model, as serve finds it. Most models have only one."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from fleet.errors import BadInput, FleetError, Refused
from fleet.host.access import Site
from fleet.host.account import Account
from fleet.host.together import on_all
from fleet.jobs.serve.control import ServiceControl
from fleet.jobs.serve.deployment import Deployment, DeploymentPlanner
from fleet.jobs.serve.host_state import ExistingService, HostState, damaged, look
from fleet.jobs.serve.listing import Listed, find_listed
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.source import ModelSource
from fleet.jobs.serve.unit import ServiceLayout, unit_diff
from fleet.progress import Progress
from fleet.records.serving import Scope, ServedModel
from fleet.window.actions import act
from fleet.window.handle import Window, Windows
from fleet.window.survey import survey
from fleet.window.watch import follow_window, mark_collected

T = TypeVar("T")


@dataclass(frozen=True)
class Node:
    rank: int
    site: Site
    options: ServeOptions
    listed: Listed
    control: ServiceControl
    state: HostState
    windows: Windows
    secrets: str | None
    """The name of the file that will hold them."""
    progress: Progress

    @property
    def name(self) -> str:
        return self.site.name

    def planner(self, source: ModelSource) -> DeploymentPlanner:
        return DeploymentPlanner(
            self.site, self.options, self.control, source, self.secrets, self.progress
        )

    def looked_at_again(self) -> "Node":
        return replace(self, state=_look(self.site, self.options, self.listed, self.progress)[1])

    def started_by_same_command(self) -> ServedModel | None:
        live, digest = self.state.intact, self.options.digest(self.site.entry.engines)
        is_same = live and (live.options_digest, live.secrets) == (digest, self.secrets)
        return live if is_same else None

    def runs_same_unit(self, deployment: Deployment) -> ServedModel | None:
        """Another command can come to the same service."""
        live = self.state.intact
        return live if live and live.plan.unit_text == deployment.plan.unit_text else None

    def diff(self, deployment: Deployment) -> list[str]:
        if not ((old := self.state.existing) and old.verified and old.manifest):
            return []
        before = old.unit_text if old.edited else old.manifest.plan.unit_text
        removed = (f"--- {path} (removed)" for path in old.promotions)
        where = f" on {self.name}" if self.options.hosts else ""
        lines = (*unit_diff(before, deployment.plan), *removed)
        return [line + where if line.startswith("--- ") else line for line in lines]

    def undone(self) -> Iterator[str]:
        """A warning for each thing done to the old unit that a new one would not keep."""
        if not (old := self.state.existing):
            return
        if old.has_hand_edit:
            path = self.control.layout.unit_path
            yield f"This undoes the hand edit to {path} on {self.name}. A copy of it is kept."
        for path in old.promotions:
            yield f"This undoes the promotion in {path} on {self.name}."

    def checked_again(self, deployment: Deployment) -> "Node":
        """Refused where a later look shows that the cards or the ports are no longer to be had."""
        if self.state.is_fresh:
            return self
        node = self.looked_at_again()
        cards, ports = node.state.vacancies(self.site, self.options.gpus)
        for port in deployment.manifest.ports:
            ports.choose(port)
        lost = [gpu.index for gpu in deployment.plan.gpus if gpu.index in cards.taken]
        if lost or self.state.passed != node.state.passed:
            what = f"GPU {lost[0]}: {cards.taken[lost[0]]}" if lost else "the service's state"
            raise Refused(
                f"The host changed meanwhile ({what}).", "Nothing was changed. Try again."
            )
        return node


def on_nodes(nodes: Sequence[Node], work: Callable[[Node], T]) -> list[T]:
    """An error names its host only where there are several."""
    return on_all(nodes, work) if nodes[1:] else [work(nodes[0])]


def look_at_node(site: Site, options: ServeOptions, rank: int, progress: Progress) -> Node:
    listed = find_listed(site, options.name, "Choose another --name.")
    options = options.having(name=listed.name)
    control, state, windows = _look(site, options, listed, progress)
    _require_all_its_hosts(site, options, state.passed)
    secrets = control.secrets_file(options, state.existing)
    return Node(rank, site, options, listed, control, state, windows, secrets, progress)


def unrestored_windows(windows: Windows, listed: Listed) -> list[Window]:
    return [w for w in windows.all if w.unrestored and _is_of(w, listed)]


def dismiss(site: Site, windows: list[Window], progress: Progress) -> None:
    """For the windows of a model that has been removed or served anew, which hold its host."""
    for window in windows:
        try:
            act(site.host, window, "dismissed")
        except FleetError as error:
            progress.warn(f"Window {window.summary.run_id} still holds the host. {error}")


def _look(
    site: Site, options: ServeOptions, listed: Listed, progress: Progress
) -> tuple[ServiceControl, HostState, Windows]:
    progress.step(f"Looking at {', '.join(options.hosts) or site.name}")
    account, windows = survey(site.host)
    if not options.dry and _repair_launches(site, windows, progress):
        account, windows = survey(site.host)
    # While a window is open, production's GPUs look free. A good launch is the cure for a failed
    # restore of this same service.
    others = (w for w in windows.all if w.running or w.abandoned or not _is_of(w, listed))
    replace(windows, all=tuple(others)).refuse_if_taken(site.name)

    state = look(site, options.name)
    state.refuse_if_elsewhere(options.name, site.name, listed_only=True)
    if (old := state.existing) and old.verified and old.manifest is None:
        raise damaged(options.name)
    layout = ServiceLayout(options.name, _scope(site, options, account, old), account)
    layout.require_rights()
    control = ServiceControl(site.host, layout)
    control.check_name()
    return control, state, windows


def _repair_launches(site: Site, windows: Windows, progress: Progress) -> bool:
    """Does what `fleet restore` would for those that died with their guard. False for none."""
    cut = [w for w in windows.unrestored if w.abandoned and w.summary.job == "serve"]
    for window in () if windows.open else cut:
        mark_collected(site, follow_window(site, window, progress))
    return bool(cut)


def _is_of(window: Window, listed: Listed) -> bool:
    return window.summary.service in (listed.name, listed.key)


def _scope(
    site: Site, options: ServeOptions, account: Account, old: ExistingService | None
) -> Scope:
    """The system's manager where the account may use it, since it needs no lingering."""
    name, asked = options.name, options.scope
    old = old if old and (old.verified or old.running) else None
    if old and asked not in (None, old.scope):
        raise BadInput(
            f"{name} is a {old.scope} service, and cannot change its scope in place.",
            f"Run `fleet stop --host {site.name} --name {name}` first.",
        )
    if old:
        return old.scope
    return "system" if asked == "system" or (account.root and not asked) else "user"


def _require_all_its_hosts(site: Site, options: ServeOptions, old: ServedModel | None) -> None:
    """An old model is replaced on all of its hosts or on none, and keeps its first."""
    hosts = options.hosts or (site.name,)
    if old and old.hosts and not (old.hosts[0] == hosts[0] and set(old.hosts) <= set(hosts)):
        given = " ".join(f"--host {shlex.quote(host)}" for host in old.hosts)
        raise Refused(
            f"{options.name} spans {len(old.hosts)} hosts: {', '.join(old.hosts)}.",
            f"Nothing was changed. Give them all, in order ({given}), or `fleet stop` it first.",
        )
