"""One shape for all the hosts, and from it each one's deployment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleet.engines.launcher import Build, NodeSpec
from fleet.errors import Refused
from fleet.host.gpus import Gpu
from fleet.host.together import on_all
from fleet.jobs.serve.deployment import Deployment
from fleet.jobs.serve.gate import EngineChecker
from fleet.jobs.serve.installed import InstalledEngine
from fleet.jobs.serve.nodes import alike
from fleet.jobs.serve.nodes.node import Node, spanning_engine
from fleet.jobs.serve.selection import Selection, select
from fleet.jobs.serve.source import ModelSource


@dataclass(frozen=True)
class NodePlanner:
    sources: Sequence[ModelSource]
    specs: Sequence[NodeSpec]
    engines: Sequence[tuple[InstalledEngine, Build]]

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
    operator = node.control.target(as_operator=True)
    free = state.vacancies(node.site, node.options.gpus)[0].free
    checker = EngineChecker(operator, node.options, state.gpus, free, None)
    return installed, checker.read_build(installed)


def _by_index(gpus: Sequence[Gpu]) -> tuple[Gpu, ...]:
    return tuple(sorted(gpus, key=lambda gpu: gpu.index))
