"""Looking at a model's hosts, each in the part that it will play."""

from collections.abc import Sequence

from fleet.engines import LAUNCHABLE, Engine, engine_named
from fleet.errors import BadInput
from fleet.host.access import Site
from fleet.host.together import on_all
from fleet.jobs.serve.node import Node, look_at_node
from fleet.jobs.serve.nodes import alike
from fleet.jobs.serve.options import ServeOptions
from fleet.progress import Progress
from fleet.values import updated


class _RankProgress(Progress):
    """The steps are the same on every host, so only the first tells of them."""

    def __init__(self, rank: int, host: str, progress: Progress) -> None:
        self._rank, self._host, self._progress = rank, host, progress

    def step(self, text: str) -> None:
        if self._rank == 0:
            self._progress.step(text)

    def warn(self, text: str) -> None:
        self._progress.warn(f"{self._host}: {text}")


def look_at_nodes(
    sites: Sequence[Site], options: Sequence[ServeOptions], progress: Progress
) -> list[Node]:
    if not sites[1:]:
        return [look_at_node(sites[0], options[0], 0, progress)]
    if any(site.entry.builtin for site in sites):
        raise BadInput("The lab is on loopback, so it cannot be one of several hosts.")
    names, engine = [site.name for site in sites], spanning_engine(options[0])

    def look(site: Site) -> Node:
        rank = names.index(site.name)
        own = options[rank].having(engine=engine.name)
        own = _as_worker(own, engine) if rank else own
        return look_at_node(site, own, rank, _RankProgress(rank, site.name, progress))

    nodes = on_all(sites, look)
    scopes = {node.name: f"a {node.control.layout.scope} unit" for node in nodes}
    alike.require_same("scope", scopes, "Give --scope user, or allow sudo on all of them.")
    return nodes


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
