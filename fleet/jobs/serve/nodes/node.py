"""One host of several, as serve finds it."""

from dataclasses import dataclass, replace

from fleet.engines import LAUNCHABLE, Engine, engine_named
from fleet.errors import BadInput
from fleet.host.access import Site
from fleet.jobs.serve.control import ServiceControl
from fleet.jobs.serve.deployment import DeploymentPlanner
from fleet.jobs.serve.host_state import HostState
from fleet.jobs.serve.listing import find_listed
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.procedure import Procedure
from fleet.jobs.serve.source import ModelSource
from fleet.progress import Progress
from fleet.values import updated
from fleet.window.handle import Windows


@dataclass(frozen=True)
class Node:
    rank: int
    procedure: Procedure
    control: ServiceControl
    state: HostState
    windows: Windows
    secrets: str | None

    @property
    def site(self) -> Site:
        return self.procedure.site

    @property
    def name(self) -> str:
        return self.site.name

    @property
    def options(self) -> ServeOptions:
        return self.procedure.options

    def planner(self, source: ModelSource) -> DeploymentPlanner:
        progress = self.procedure.progress
        return DeploymentPlanner(
            self.site, self.options, self.control, source, self.secrets, progress
        )

    def looked_at_again(self) -> "Node":
        return replace(self, state=self.procedure.look()[1])


class _Warnings(Progress):
    """The steps are the same on every host, so the job tells of them once."""

    def __init__(self, host: str, progress: Progress) -> None:
        self._host, self._progress = host, progress

    def warn(self, text: str) -> None:
        self._progress.warn(f"{self._host}: {text}")


def look_at_node(site: Site, options: ServeOptions, dry: bool, progress: Progress) -> Node:
    rank, engine = options.hosts.index(site.name), spanning_engine(options)
    listed = find_listed(site, options.name, "Choose another --name.")
    options = options.having(name=listed.name, engine=engine.name)
    if rank:
        options = _as_worker(options, engine)
    procedure = Procedure(site, options, listed, dry, _Warnings(site.name, progress))
    control, state, windows = procedure.look()
    secrets = control.secrets_file(options, state.existing)
    return Node(rank, procedure, control, state, windows, secrets)


def spanning_engine(options: ServeOptions) -> Engine:
    able = [engine for engine in LAUNCHABLE if engine.launcher.managed_on_nodes]
    asked = engine_named(options.engine) if options.engine else able[0]
    if asked not in able:
        titles = " or ".join(engine.title for engine in able)
        raise BadInput(f"fleet cannot run {asked.title} over several hosts.", f"Use {titles}.")
    return asked


def _as_worker(options: ServeOptions, engine: Engine) -> ServeOptions:
    """It takes no requests, so it needs no key."""
    secrets = {n: v for n, v in options.secrets.items() if n != engine.launcher.key_variable}
    extras = updated(options.extras, api_key_file=None)
    return options.having(bind="127.0.0.1", secrets=secrets, extras=extras)
