"""Serve, step by step, on one host or several."""

from collections.abc import Sequence

from fleet.errors import FleetError, Refused
from fleet.host.access import Site
from fleet.inventory.editor import put_service, remove_service
from fleet.jobs.serve.deployment import Deployment, bookkeeping, inventory_entry, with_options
from fleet.jobs.serve.launch import launch
from fleet.jobs.serve.node import Node, dismiss, on_nodes, unrestored_windows
from fleet.jobs.serve.nodes.ranks import look_at_nodes
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.planning import find_sources, plan
from fleet.jobs.serve.source import bring_to_hosts
from fleet.jobs.serve.verdict import after_boot, after_death, with_open_paths
from fleet.progress import Progress
from fleet.records.serving import ServedModel, Serving
from fleet.service.http import is_loopback
from fleet.values import updated


def serve_on(sites: Sequence[Site], options: Sequence[ServeOptions], progress: Progress) -> Serving:
    """`options` are by rank, and differ only in the secrets that each host keeps."""
    nodes = look_at_nodes(sites, options, progress)
    if live := _one_launch([node.started_by_same_command() for node in nodes]):
        return _verify_unchanged(nodes, live, progress)

    sources = find_sources(nodes)
    deployments = plan(nodes, sources)
    if live := _one_launch([node.runs_same_unit(deployments[node.rank]) for node in nodes]):
        return _verify_unchanged(nodes, live, progress)
    _refuse_to_open(nodes[0], deployments[0].plan, progress)

    result = deployments[0].plan
    if options[0].dry:
        undone = (warning for node in nodes for warning in node.undone())
        result = updated(result, warnings=(*result.warnings, *undone))
    else:
        if bring_to_hosts(sources, progress):
            # A download can take hours, in which cards and ports change hands.
            nodes = on_nodes(nodes, Node.looked_at_again)
            deployments = plan(nodes, sources, deployments)
        for line in _diff(nodes, deployments):
            progress.note(line)
        result = launch(nodes, deployments, progress)
    manifests = [deployment.manifest for deployment in deployments]
    result = updated(_of_all(result, manifests), diff=_diff(nodes, deployments))
    return result if options[0].dry else _conclude(nodes, manifests[0], result, progress)


def _one_launch(found: Sequence[ServedModel | None]) -> list[ServedModel]:
    """All of them, if each host has one and they were started together."""
    live = [each for each in found if each]
    together = len(live) == len(found) and len({each.plan.master_port for each in live}) == 1
    return live if together else []


def _refuse_to_open(head: Node, new: Serving, progress: Progress) -> None:
    old = head.state.passed
    if not (old and old.plan.has_api_key) or new.has_api_key or head.options.drops_key:
        return
    loss = f"{new.name} has an API key, and would have none"
    if not is_loopback(new.bind):
        fix = "Give --api-key-file, or give it as '' if that is meant."
        raise Refused(f"{loss}, on {new.bind}.", f"Nothing was changed. {fix}")
    progress.warn(f"{loss}.")


def _verify_unchanged(
    nodes: Sequence[Node], live: Sequence[ServedModel], progress: Progress
) -> Serving:
    """It is production now, so it is tested and never taken away."""
    head, dry = nodes[0], nodes[0].options.dry
    result = live[0].plan if dry else _test(head, live[0], progress)
    result = updated(_of_all(result, live), outcome="unchanged", replaces=False, download_mib=None)
    if dry or result.failure:
        return result
    on_nodes(nodes, lambda node: _record_options(node, live[node.rank]))
    return _conclude(nodes, live[0], result, progress)


def _test(head: Node, live: ServedModel, progress: Progress) -> Serving:
    server, latency_s = head.control.server(live), head.options.latency_limit_s(live.plan)
    progress.step("Smoke test")
    failure, log, ending = server.await_boot()
    if failure:
        return after_death(live.plan, failure, log, ending)
    return after_boot(live.plan, log, server.smoke_test(latency_s), latency_s)


def _record_options(node: Node, live: ServedModel) -> None:
    if (recorded := with_options(live, node.options)) != live:
        digest = node.options.digest(node.site.entry.engines)
        recorded = updated(recorded, options_digest=digest)
        node.control.update_files(bookkeeping(node.control.layout, recorded))


def _diff(nodes: Sequence[Node], deployments: Sequence[Deployment]) -> tuple[str, ...]:
    return tuple(line for node in nodes for line in node.diff(deployments[node.rank]))


def _of_all(result: Serving, manifests: Sequence[ServedModel]) -> Serving:
    plans = [manifest.plan for manifest in manifests]
    sizes = [each.download_mib for each in plans if each.download_mib is not None]
    return updated(
        result,
        ranks=tuple(rank for each in plans for rank in each.ranks),
        replaces=any(each.replaces for each in plans),
        download_mib=round(sum(sizes), 2) if sizes else None,
    )


def _conclude(
    nodes: Sequence[Node], manifest: ServedModel, result: Serving, progress: Progress
) -> Serving:
    if result.failure:
        return result
    for node in nodes:
        dismiss(node.site, unrestored_windows(node.windows, node.listed), node.progress)
    result = _add_to_inventory(nodes, manifest, result, progress)
    if result.has_api_key:
        result = with_open_paths(result, nodes[0].control.server(manifest).open_paths())
    return result


def _add_to_inventory(
    nodes: Sequence[Node], manifest: ServedModel, result: Serving, progress: Progress
) -> Serving:
    """It is listed once, on its first host. An earlier launch may not have got this far."""
    site, listed, old = nodes[0].site, nodes[0].listed, nodes[0].listed.entry
    site.keep()
    if site.entry.builtin and result.outcome == "started":
        progress.note("The lab stays up for it, until `fleet lab --down`.")
    entry = inventory_entry(manifest, result, old)
    if old and result.outcome == "unchanged":
        entry = entry.model_copy(update={"boot_timeout_s": old.boot_timeout_s})
    try:
        if old is None or entry.model_dump() != old.model_dump():
            put_service(site.inventory_path, site.name, listed.key, entry)
        for worker in (node for node in nodes[1:] if node.listed.entry):
            remove_service(site.inventory_path, worker.name, worker.listed.key)
    except FleetError as error:
        unlisted = f"It serves, but audit and census will not find it. {error.message}"
        return updated(result, warnings=(*result.warnings, unlisted))
    return result
