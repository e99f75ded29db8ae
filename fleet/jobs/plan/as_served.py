"""What `serve` would find and choose on a host, so that a plan is for the same engine."""

from collections.abc import Collection

from fleet.capacity.choice import engines_for
from fleet.engines import Engine
from fleet.errors import FleetError
from fleet.host.access import Site
from fleet.jobs.plan.options import PlanOptions
from fleet.jobs.serve.host_state import look
from fleet.jobs.serve.node import look_at_node
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.planning import choose, find_sources
from fleet.models.description import Model
from fleet.progress import SILENT

_IN_SERVE = {"seq_len": "context_length", "batch_size": "slots"} | {
    name: name for name in ("model", "kv_type", "quant", "tensor_parallel")
}


def installed_engines(site: Site) -> tuple[str, ...]:
    found = look(site, "plan").engines
    return tuple(name for name, engine in found.items() if not isinstance(engine, str))


def served_engine(
    site: Site, model: Model, installed: Collection[str], options: PlanOptions
) -> Engine | None:
    """None where the host leaves no choice, or `serve` would refuse."""
    if sum(engine.name in installed for engine in engines_for(model)) < 2:
        return None
    given = {_IN_SERVE[name]: raw for name, raw in options.given.items() if name in _IN_SERVE}
    try:
        nodes = [look_at_node(site, ServeOptions(dry=True, **given), 0, SILENT)]
        return choose(nodes, find_sources(nodes))[0].engine
    except FleetError:
        return None
