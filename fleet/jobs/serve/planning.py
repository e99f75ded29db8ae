"""One engine and one shape for all of a model's hosts, and from them each host's deployment."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from fleet.engines import Engine
from fleet.engines.launcher import Build
from fleet.errors import Refused
from fleet.host.together import both
from fleet.jobs.serve.deployment import Deployment
from fleet.jobs.serve.node import Node, on_nodes
from fleet.jobs.serve.nodes import alike
from fleet.jobs.serve.nodes.network import connect
from fleet.jobs.serve.nodes.ranks import spanning_engine
from fleet.jobs.serve.selection import Selection, select
from fleet.jobs.serve.source import ModelSource, find_model


def find_sources(nodes: Sequence[Node]) -> list[ModelSource]:
    sources = on_nodes(nodes, lambda n: find_model(n.site, n.options, n.state, n.progress))
    alike.require_same_model(nodes, sources)
    return sources


def plan(
    nodes: Sequence[Node],
    sources: Sequence[ModelSource],
    before_download: Sequence[Deployment] = (),
) -> list[Deployment]:
    selections, network = both(
        lambda: choose(nodes, sources, downloaded=bool(before_download)), lambda: connect(nodes)
    )
    head = nodes[0]
    ports = head.state.vacancies(head.site, ())[1].choose(head.options.port)

    def deploy(node: Node) -> Deployment:
        rank, planner = node.rank, node.planner(sources[node.rank])
        earlier = before_download[rank] if before_download else None
        selection = selections[rank]
        selection = replace(selection, warnings=(*selection.warnings, *network.warnings))
        return planner.deploy(node.state, selection, ports, network.specs[rank], earlier)

    deployments = on_nodes(nodes, deploy)
    versions = {d.plan.host: d.plan.engine_version or "an unknown one" for d in deployments}
    alike.require_same(f"{selections[0].engine.title}'s version", versions, alike.INSTALL_SAME)
    return deployments


def choose(
    nodes: Sequence[Node], sources: Sequence[ModelSource], *, downloaded: bool = False
) -> list[Selection]:
    """By rank. The choice is made once, on what every host has."""
    options, planners = nodes[0].options, [node.planner(sources[node.rank]) for node in nodes]
    resources = on_nodes(nodes, lambda node: planners[node.rank].resources(node.state))
    hosts = {node.name: resources[node.rank] for node in nodes}

    @cache
    def builds_of(engine: Engine) -> list[Build]:
        def read(node: Node) -> Build:
            checker = planners[node.rank].checker(node.state, downloaded=downloaded)
            return checker.read_build(alike.installed_on(node, engine))

        return on_nodes(nodes, read)

    nodes[0].progress.step("Choosing")
    if nodes[1:]:
        builds = builds_of(spanning_engine(options))
        alike.require_same_target(dict(zip(hosts, builds, strict=True)))
    on_gpus = any(each.has_gpus for each in resources) and not options.on_cpu
    cards = alike.common_cards(hosts) if on_gpus else [[] for _ in nodes]
    least = alike.least(hosts, cards)
    try:
        chosen = select(options, sources[0].model, least, lambda own: builds_of(own.engine)[0])
    except Refused as error:
        if not (on_gpus and nodes[1:]):
            raise
        raise Refused(f"{error.message}\n{alike.describe_cards(hosts)}", error.fix) from None
    return [
        replace(
            chosen,
            installed=alike.installed_on(node, chosen.engine),
            build=builds_of(chosen.engine)[node.rank],
            gpus=alike.like(chosen.gpus, cards[0], cards[node.rank]),
        )
        for node in nodes
    ]
