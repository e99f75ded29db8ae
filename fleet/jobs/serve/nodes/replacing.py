"""Whether what the ranks replace could come back."""

import shlex
from collections.abc import Sequence

from fleet.checks import window as checks
from fleet.checks.ranks import check_worker
from fleet.errors import Refused
from fleet.host.together import on_all
from fleet.inventory.schema import Service
from fleet.jobs.serve.deployment import inventory_entry
from fleet.jobs.serve.nodes.node import Node
from fleet.jobs.serve.replace import check_old, serves
from fleet.progress import Progress
from fleet.service.containers.reloading import require_safe_reload
from fleet.service.ranks import worker_service


def require_whole(node: Node) -> None:
    """An old model is replaced on all of its hosts or on none, and keeps its first."""
    old, hosts = node.state.passed, node.options.hosts
    stop = shlex.join(["fleet", "stop", "--host", node.name, "--name", node.options.name])
    if old and old.hosts and not (old.hosts[0] == hosts[0] and set(old.hosts) <= set(hosts)):
        raise Refused(
            f"{node.options.name} runs on {', '.join(old.hosts)}.",
            f"Nothing was changed. Give all of those, {old.hosts[0]} first, or run `{stop}`.",
        )
    if node.state.existing and node.state.existing.promotions:
        raise Refused(
            f"{node.options.name} has a promotion, which ranks cannot keep.",
            f"Nothing was changed. Undo it with `fleet rollback`, or run `{stop}`.",
        )


def check_replaced(nodes: Sequence[Node], progress: Progress) -> list[Service | None]:
    """For each host, the old service if it answers requests there."""
    if any(node.state.passed for node in nodes):
        progress.step(f"Checking that the old {nodes[0].options.name} could start again")
    serving = on_all(nodes, _check_host)
    if serving[0] and serving[0].workers:
        head = serving[0]
        on_all(
            [node for node in nodes if node.name in head.workers],
            lambda node: checks.refuse(check_worker(node.site, worker_service(head))),
        )
    return serving


def _check_host(node: Node) -> Service | None:
    old, layout, listed = node.state.passed, node.control.layout, node.procedure.listed
    if old and layout.scope == "system":
        require_safe_reload(node.site.host, layout.account, layout.container)
    if not old or (old.hosts and node.rank):
        return None
    service = inventory_entry(old, old.plan, listed.entry)
    _, state = check_old(node.site, listed.key, service, node.procedure.progress)
    return service if serves(state) else None
