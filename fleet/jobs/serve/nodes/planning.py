"""A model over several hosts: one shape for all of them, and from it each one's deployment."""

from collections.abc import Sequence
from dataclasses import replace

from fleet.engines import LAUNCHABLE, Engine, engine_named
from fleet.engines.launcher import Build
from fleet.errors import BadInput, Refused
from fleet.host.access import Site
from fleet.host.gpus import Gpu
from fleet.host.together import on_all, results_of
from fleet.jobs.serve.deployment import Deployment
from fleet.jobs.serve.gate import EngineChecker
from fleet.jobs.serve.installed import InstalledEngine
from fleet.jobs.serve.node import Node, look_at_node
from fleet.jobs.serve.nodes import alike
from fleet.jobs.serve.nodes.network import connect
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.selection import Selection, select
from fleet.jobs.serve.source import find_model
from fleet.progress import SILENT, Progress
from fleet.values import updated


class _Warnings(Progress):
    """The steps are the same on every host, so the job tells of them once."""

    def __init__(self, host: str, progress: Progress) -> None:
        self._host, self._progress = host, progress

    def warn(self, text: str) -> None:
        self._progress.warn(f"{self._host}: {text}")


def look_at_ranks(
    sites: Sequence[Site], options: Sequence[ServeOptions], progress: Progress
) -> list[Node]:
    if any(site.entry.builtin for site in sites):
        raise BadInput("The lab is on loopback, so it cannot be one of several hosts.")
    names, engine = [site.name for site in sites], spanning_engine(options[0])
    progress.step(f"Looking at {', '.join(names)}")

    def look(site: Site) -> Node:
        rank = names.index(site.name)
        own = options[rank].having(engine=engine.name)
        own = _as_worker(own, engine) if rank else own
        return look_at_node(site, own, rank, _Warnings(site.name, progress))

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


class RankPlanner:
    def __init__(self, nodes: Sequence[Node], progress: Progress) -> None:
        progress.step("Checking the model, the engine and the network")
        results_of((self._find_model, self._find_engine, self._connect), lambda step: step(nodes))
        progress.step("Choosing, and having each host's engine check its command")

    def _find_model(self, nodes: Sequence[Node]) -> None:
        self.sources = on_all(nodes, lambda n: find_model(n.site, n.options, n.state, SILENT))
        alike.require_same_model(nodes, self.sources)

    def _find_engine(self, nodes: Sequence[Node]) -> None:
        self.engines = on_all(nodes, find_engine)

    def _connect(self, nodes: Sequence[Node]) -> None:
        self.specs, exposure = connect(nodes)
        self.warnings = (exposure,)

    def plan(
        self, nodes: Sequence[Node], before_download: Sequence[Deployment] = ()
    ) -> list[Deployment]:
        head, engine = nodes[0], spanning_engine(nodes[0].options)
        selections = self._select(nodes)
        ports = head.state.vacancies(head.site, ())[1].choose(head.options.port)

        def deploy(node: Node) -> Deployment:
            planner, rank = node.planner(self.sources[node.rank]), node.rank
            earlier = before_download[rank] if before_download else None
            return planner.deploy(node.state, selections[rank], ports, self.specs[rank], earlier)

        deployments = on_all(nodes, deploy)
        versions = {d.plan.host: d.plan.engine_version or "an unknown one" for d in deployments}
        alike.require_same(f"{engine.title}'s version", versions, "Install the same on all.")
        return deployments

    def _select(self, nodes: Sequence[Node]) -> list[Selection]:
        options, engines = nodes[0].options, self.engines
        build = engines[0][1]
        if all(own.runs_on for _, own in engines):
            targets = {n.name: min(engines[n.rank][1].runs_on or ()) for n in nodes}
            alike.require_same("what the engine was built for", targets, "Install the same on all.")
        found = on_all(nodes, lambda n: n.planner(self.sources[n.rank]).vacancies(n.state)[0])
        hosts = {node.name: each for node, each in zip(nodes, found, strict=True)}
        on_gpus = any(each.has_gpus for each in found) and not options.on_cpu
        cards: list[list[Gpu]] = alike.common_cards(hosts) if on_gpus else [[] for _ in nodes]
        try:
            chosen = select(
                options, self.sources[0].model, alike.least(hosts, cards), lambda _: build
            )
        except Refused as error:
            each = f"\n{alike.describe_cards(hosts)}" * on_gpus
            raise Refused(f"{error.message}{each}", error.fix) from None
        return [
            replace(
                chosen, installed=installed, build=own, gpus=_by_index(gpus[: len(chosen.gpus)])
            )
            for (installed, own), gpus in zip(engines, cards, strict=True)
        ]


def find_engine(node: Node) -> tuple[InstalledEngine, Build]:
    engine, state = spanning_engine(node.options), node.state
    installed = state.engines.get(engine.name, "it was not found")
    if isinstance(installed, str):
        raise Refused(
            f"{engine.title} is missing: {installed}.",
            "Install it, and say under `engines` in the inventory where it lives.",
        )
    operator = node.control.operator()
    free = state.vacancies(node.site, node.options.gpus)[0].free
    checker = EngineChecker(operator, node.options, state.gpus, free, None)
    return installed, checker.read_build(installed)


def _by_index(gpus: Sequence[Gpu]) -> tuple[Gpu, ...]:
    return tuple(sorted(gpus, key=lambda gpu: gpu.index))
