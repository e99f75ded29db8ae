"""Serve over several hosts, step by step."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from fleet.engines.launcher import NodeSpec
from fleet.errors import BadInput, FleetError, Refused
from fleet.host.access import Site
from fleet.host.together import on_all
from fleet.inventory.editor import remove_service
from fleet.jobs.serve.deployment import Deployment
from fleet.jobs.serve.leftovers import dismiss, own_windows
from fleet.jobs.serve.nodes import alike
from fleet.jobs.serve.nodes.control import RankControl
from fleet.jobs.serve.nodes.network import connect
from fleet.jobs.serve.nodes.node import Node, look_at_node
from fleet.jobs.serve.nodes.planning import NodePlanner, find_engine
from fleet.jobs.serve.nodes.replacing import check_replaced, require_whole
from fleet.jobs.serve.nodes.trial import launch
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.source import bring_to_hosts, find_model
from fleet.jobs.serve.start import verify
from fleet.progress import SILENT, Progress
from fleet.quantities import format_duration
from fleet.records.serving import ServedModel, Serving
from fleet.values import updated


def serve_on_nodes(
    sites: Sequence[Site], options: Mapping[str, ServeOptions], dry: bool, progress: Progress
) -> Serving:
    """`options` are by host, and differ only in the secrets that each keeps."""
    nodes = _look(sites, options, dry, progress)
    if live := _started_by_same_command(nodes):
        return _verify_unchanged(nodes, live, dry, progress)

    progress.step("Checking the model, the engine and the network")
    with ThreadPoolExecutor() as pool:
        engines, network = pool.submit(on_all, nodes, find_engine), pool.submit(connect, nodes)
        sources = on_all(nodes, lambda n: find_model(n.site, n.options, n.state, SILENT))
        alike.require_same_model(nodes, sources)
    specs, exposure = network.result()
    progress.step("Choosing, and having each host's engine check its command")
    planner = NodePlanner(sources, specs, engines.result())
    deployments = planner.plan(nodes)
    nodes[0].procedure.refuse_to_open(nodes[0].state, deployments[0].plan)
    result = deployments[0].plan
    if not dry:
        if bring_to_hosts(sources, progress):
            # A download can take hours, in which cards and ports change hands.
            nodes = on_all(nodes, Node.looked_at_again)
            deployments = planner.plan(nodes, deployments)
        result = _launch(nodes, specs, deployments, progress)
    manifests = [deployment.manifest for deployment in deployments]
    result = updated(
        _of_all(result, manifests),
        diff=_diff(nodes, deployments),
        warnings=(*result.warnings, exposure),
    )
    return result if dry else _conclude(nodes, manifests[0], result)


def _look(
    sites: Sequence[Site], options: Mapping[str, ServeOptions], dry: bool, progress: Progress
) -> list[Node]:
    if any(site.entry.builtin for site in sites):
        raise BadInput("The lab is on loopback, so it cannot be one of several hosts.")
    progress.step(f"Looking at {', '.join(site.name for site in sites)}")
    nodes = on_all(sites, lambda site: look_at_node(site, options[site.name], dry, progress))
    on_all(nodes, require_whole)
    scopes = {node.name: f"a {node.control.layout.scope} unit" for node in nodes}
    alike.require_same("scope", scopes, "Give --scope user, or allow sudo on all of them.")
    return nodes


def _started_by_same_command(nodes: Sequence[Node]) -> list[ServedModel]:
    live = [n.procedure.started_by_same_command(n.state, n.secrets) for n in nodes]
    same_launch = len({each.plan.master_port if each else None for each in live}) == 1
    return [each for each in live if each] if same_launch else []


def _verify_unchanged(
    nodes: Sequence[Node], live: Sequence[ServedModel], dry: bool, progress: Progress
) -> Serving:
    """It is production now, so it is tested and never taken away."""
    head, result = nodes[0], live[0].plan
    if not dry:
        latency_s = head.options.latency_limit_s(result)
        result = verify(head.control.server(live[0]), latency_s, progress)
    result = updated(
        _of_all(result, live), outcome="unchanged", replaces=False, boot_s=None, download_mib=None
    )
    return result if dry else _conclude(nodes, live[0], result)


def _launch(
    nodes: Sequence[Node],
    specs: Sequence[NodeSpec],
    deployments: Sequence[Deployment],
    progress: Progress,
) -> Serving:
    serving = check_replaced(nodes, progress)
    for line in _diff(nodes, deployments):
        progress.note(line)
    if any(node.state.live for node in nodes):
        old_s = max((old.boot_timeout_s for node in nodes if (old := node.state.live)), default=0)
        worst = format_duration(deployments[0].manifest.boot_timeout_s + old_s)
        progress.note(
            f"{nodes[0].options.name} is down until the ranks have booted: at worst {worst}."
        )
        if not progress.confirm("Stop production?"):
            raise Refused("Not confirmed.", "Nothing was stopped.")
    claims = on_all(nodes, lambda n: n.procedure.recheck(n.state, deployments[n.rank]).claims)
    edited = [n for n in nodes if n.state.existing and n.state.existing.has_hand_edit]
    for node, path in zip(edited, on_all(edited, lambda n: n.control.save_unit()), strict=True):
        progress.warn(f"The unit on {node.name} had been edited by hand. A copy is in {path}.")
    ranks = [
        RankControl(
            node.site.host,
            node.control.layout,
            deployment.manifest,
            node=node,
            spec=spec,
            deployment=deployment,
            serving=old,
        )
        for node, spec, deployment, old in zip(nodes, specs, deployments, serving, strict=True)
    ]
    return launch(ranks, claims, progress)


def _diff(nodes: Sequence[Node], deployments: Sequence[Deployment]) -> tuple[str, ...]:
    return tuple(
        f"{line} on {node.name}" if line.startswith("--- ") else line
        for node in nodes
        for line in node.procedure.diff(node.state, deployments[node.rank])
    )


def _of_all(result: Serving, manifests: Sequence[ServedModel]) -> Serving:
    plans = [manifest.plan for manifest in manifests]
    sizes = [plan.download_mib for plan in plans if plan.download_mib is not None]
    return updated(
        result,
        ranks=tuple(rank for plan in plans for rank in plan.ranks),
        replaces=any(plan.replaces for plan in plans),
        download_mib=round(sum(sizes), 2) if sizes else None,
    )


def _conclude(nodes: Sequence[Node], manifest: ServedModel, result: Serving) -> Serving:
    """The inventory lists it once, on its first host."""
    if result.failure:
        return result
    for node in nodes:
        listed, progress = node.procedure.listed, node.procedure.progress
        dismiss(node.site, own_windows(node.windows, listed), progress)
        if node.rank and listed.entry:
            try:
                remove_service(node.site.inventory_path, node.name, listed.key)
            except FleetError as error:
                progress.warn(f"Its old entry is still in the inventory. {error.message}")
    return nodes[0].procedure.conclude(nodes[0].control, manifest, result)
